"""Reverse-mode derivatives of NumPy code, on plain and distributed arrays alike."""

from distarray.autodiff import rules as _rules  # noqa: F401
from distarray.autodiff.custom import custom_vjp
from distarray.autodiff.recomputing import checkpoint
from distarray.autodiff.transforms import grad, stop_gradient, value_and_grad, vjp

__all__ = ["checkpoint", "custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"]
