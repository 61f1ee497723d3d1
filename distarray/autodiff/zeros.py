"""Terms of a cotangent in which a factor of zero wins over infinity and NaN.

A branch that ``where`` did not choose has the cotangent zero, whatever its slope is. The square of
a distance of zero has the slope zero, whatever the square root has passed back. In a traced term,
only elements that came out as NaN are replaced, so second derivatives at zero stay right.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.tape import Variable, innermost
from distarray.primitives.contracting.zeros import without_zero_terms, zero_wins
from distarray.primitives.reducing.reduction import keep_partial
from distarray.settings import mode


def mended(g: Any, term: Any, axes: tuple[int, ...] = ()) -> Any:
    """`term`, which is `g` times a slope, with zero where that was zero times infinity or NaN.

    If the function mixes elements along some `axes`, all of `g` along them must be zero.
    """
    if type(term) is np.ndarray and not np.isnan(term).any():
        return term
    idle = (g == 0).all(axes, keepdims=True) if axes else g + g == g  # Only 0 and infinity are so.
    return np.where(np.isnan(term) & idle, 0, term)


def times(g: Any, slope: Any) -> Any:
    """``g * slope``, which is zero if either of them is."""
    term = g * slope
    if type(term) is np.ndarray and not np.isnan(term).any():
        return term
    counts = np.logical_and(g, slope)
    is_traced = isinstance(term, Variable)
    return np.where(counts | ~np.isnan(term) if is_traced else counts, term, 0)


def mending(pullback: Any, axes: tuple[int, ...] = ()) -> Any:
    """`pullback`, to whose term its cotangent broadcasts, with that term `mended`."""
    if len(inspect.signature(pullback).parameters) == 1:
        return pullback

    @wraps(pullback)
    def mend(g: Any, **values: Any) -> Any:
        term = pullback(g, **values)
        return None if term is None else mended(g, term, axes)

    return mend


def cotangent_product(product: Callable[..., Any], *factors: Any) -> Any:
    """A dense `product` with a cotangent. Its sums over ranks are left partial."""
    if not any([is_sharded(innermost(x)) for x in factors]):
        return without_zero_terms(product, *factors)
    with keep_partial(), mode(zero_wins, True):
        return product(*factors)


def sparse_product(matrix: Any, g: Any) -> Any:
    """``matrix @ g``, for a sparse matrix of SciPy's or of ours."""
    with mode(zero_wins, True):
        term = matrix @ g
    if hasattr(matrix, "_stored") or not np.isnan(term).any():  # Ours mend their own blocks.
        return term
    listed = matrix.tocoo()

    def product(values: Any, x: Any) -> Any:
        return type(listed)((values, listed.coords), listed.shape) @ x

    return without_zero_terms(product, listed.data, g)
