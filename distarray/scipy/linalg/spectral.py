"""Eigenvalues, singular values, QR and norms, which are NumPy's under other conventions."""

from typing import Any

import numpy as np
from scipy import linalg

from distarray.routines.linalg.large import IF_SMALL
from distarray.scipy import blocks
from distarray.scipy.calls import version
from distarray.scipy.linalg.direct import check_system, dense


@dense(linalg.eigh, "a", gathers=f"{IF_SMALL}; a generalised problem")
def _eigh(a: Any, b: Any, lower: bool, eigvals_only: bool, **options: Any) -> Any:
    check_system(a)
    indices, interval = options["subset_by_index"], options["subset_by_value"]
    if b is not None or (indices is not None and interval is not None):
        return NotImplemented
    first, last = (0, len(a) - 1) if indices is None else map(int, indices)
    if not 0 <= first <= last < len(a):
        raise ValueError(
            f"Requested eigenvalue indices are not valid: not within [0, {len(a) - 1}]"
        )
    half: Any = "L" if lower else "U"
    parts: Any = [np.linalg.eigvalsh(a, half)] if eigvals_only else np.linalg.eigh(a, half)
    if interval is not None:
        first, last = blocks.plain(parts[0]).searchsorted(interval, "right") - [0, 1]
    chosen = [x[..., first : last + 1] for x in parts]
    return chosen[0] if eigvals_only else tuple(chosen)


@dense(linalg.eigvalsh, "a", gathers=f"{IF_SMALL}; a generalised problem")
def _eigvalsh(a: Any, **options: Any) -> Any:
    return _eigh(a, eigvals_only=True, **options)


@dense(linalg.svd, "a", gathers=IF_SMALL)
def _svd(a: Any, full_matrices: bool, compute_uv: bool, lapack_driver: str) -> Any:
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@dense(linalg.svdvals, "a", gathers=IF_SMALL)
def _svdvals(a: Any) -> Any:
    return np.linalg.svdvals(a)


@dense(linalg.qr, "a", gathers=f'{IF_SMALL}; `pivoting`; the modes "r" and "raw"')
def _qr(a: Any, mode: str, pivoting: bool, lwork: Any) -> Any:
    if pivoting or mode not in ("full", "economic"):
        return NotImplemented
    return tuple(np.linalg.qr(a, "complete" if mode == "full" else "reduced"))


@version(linalg.norm, on_host=False)
def _norm(a: Any, ord: Any, axis: Any, keepdims: bool, check_finite: bool) -> Any:
    if check_finite:
        blocks.check_finite(a)
    is_length = a.ndim == 1 and ord in (None, 2) and axis is None and not keepdims
    if is_length and a.size and a.dtype.char in "fdFD":
        return blocks.careful_norm(a)
    result = np.linalg.norm(a, ord, axis, keepdims)
    is_pythons = type(linalg.norm(blocks.miniature(a), ord, axis, keepdims)) is float
    return float(result) if is_pythons else result
