"""Products of a traced array with a constant sparse matrix, SciPy's or distarray's."""

from types import FrameType
from typing import Any

import numpy as np

from distarray.autodiff.recording import opened, record
from distarray.autodiff.tape import refuse


def scipy_is_asking(caller: FrameType) -> bool:
    """Whether SciPy converts the operand of a product. Given an object, it lets that multiply."""
    module = caller.f_globals.get("__name__", "")
    return caller.f_code.co_name.endswith("matmul_dispatch") and module.startswith("scipy.sparse")


def product(ufunc: np.ufunc, x: Any, matrix: Any, on_left: bool) -> Any:
    """The operator of `ufunc` between the traced `x` and the sparse `matrix`."""
    by_star = ufunc is np.multiply and hasattr(matrix, "getrow") and x.ndim  # The older classes.
    if ufunc is not np.matmul and not by_star:
        refuse("of sparse matrices, only the matrix product with a traced array has a derivative")
    tape, (value,), (wanted,) = opened([x])
    tape.observe(matrix)
    made = matrix @ value if on_left else value @ matrix
    if not wanted:
        return record(made, [x], tape, list, on_left)
    kept = tape.keep_sparse(matrix)

    def pullback(g: Any) -> list[Any]:
        return [kept.get().T @ g if on_left else g @ kept.get().T]

    return record(made, [x], tape, pullback, on_left)
