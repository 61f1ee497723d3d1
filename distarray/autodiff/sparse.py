"""Where a traced array meets a constant sparse matrix, or SciPy's own functions."""

from importlib import import_module
from types import FrameType
from typing import Any

import numpy as np

from distarray.autodiff.recording import opened, record
from distarray.autodiff.tape import refuse
from distarray.autodiff.zeros import sparse_product

_OPERATORS: dict[tuple[np.ufunc, bool], str] = {
    (np.add, True): "__add__",
    (np.add, False): "__radd__",
    (np.subtract, True): "__sub__",
    (np.subtract, False): "__rsub__",
    (np.multiply, True): "multiply",
    (np.multiply, False): "multiply",
    (np.true_divide, True): "__truediv__",
}
"""A traced sparse matrix's method for each operator, by whether the matrix is on its left."""


def advice_from(frame: FrameType | None) -> str | None:
    """What to say if it is a function of SciPy's that asks for a traced array's values."""
    name, owner = None, ""
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.partition(".")[0] not in ("scipy", "numpy", "distarray"):
            break
        if module == "distarray.scipy.calls" and function == "call":
            name = f"scipy's {getattr(frame.f_locals['function'], '__name__', 'function')}"
            return f"{name} has no derivative rule here. Give it one with custom_vjp"
        if module.startswith("scipy.") and "<locals>" not in frame.f_code.co_qualname:
            name, owner = frame.f_code.co_qualname.partition(".")[0], module
        frame = frame.f_back
    if owner.startswith("scipy.sparse._"):
        return (
            "SciPy's own sparse matrices cannot hold traced values, nor can the LIL and DOK forms. "
            "Build the matrix with distarray.scipy's diags_array, or its csr_array of triplets"
        )
    return name and (
        f"SciPy's own {name} has no derivative rule. Import it from distarray.scipy, or if that "
        "has none either, give it one with custom_vjp"
    )


def product(ufunc: np.ufunc, x: Any, matrix: Any, on_left: bool) -> Any:
    """The operator of `ufunc` between the traced `x` and the sparse `matrix`."""
    by_star = ufunc is np.multiply and hasattr(matrix, "getrow") and x.ndim  # The older classes.
    if ufunc is not np.matmul and not by_star:
        if (name := _OPERATORS.get((ufunc, on_left))) is None:
            refuse(f"{ufunc.__name__} of a sparse matrix has no derivative rule; see custom_vjp")
        return getattr(import_module("distarray.autodiff.rules.scipy").traced_form(matrix), name)(x)
    tape, (value,), (wanted,) = opened([x])
    tape.observe(matrix)
    made = matrix @ value if on_left else value @ matrix
    if not wanted:
        return record(made, [x], tape, list, on_left)
    kept = tape.keep_sparse(matrix)

    def pullback(g: Any) -> list[Any]:
        return [sparse_product(kept.get().T, g) if on_left else sparse_product(kept.get(), g.T).T]

    return record(made, [x], tape, pullback, on_left)
