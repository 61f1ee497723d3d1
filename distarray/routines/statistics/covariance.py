"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import grid_of
from distarray.graph.unread import unread_among
from distarray.layout.grid import SMALL_BLOCK
from distarray.layout.plans.growth import spread_along
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import at_least
from distarray.supervision.callers import warn

_LONG = 256
"""With so many samples for each variable, those are shared out instead of the variables."""


def _weights(value: Any, name: str, count: int, mesh: DeviceMesh) -> Any:
    weights: Any = as_array(value, mesh).astype(float)
    if name == "fweights" and (weights != weights.round()).any():
        raise TypeError("fweights must be integer")
    if weights.shape != (count,):
        raise RuntimeError(f"{name} of shape {weights.shape} do not fit {count} samples")
    if (weights < 0).any():
        raise ValueError(f"{name} cannot be negative")
    return weights


@routine(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = (0 if bias else 1) if ddof is None else ddof
    mesh = mesh_of(m, y, fweights, aweights)
    given = [gridded(as_array(value, mesh)) for value in (m, y) if value is not None]
    if any([x.ndim > 2 for x in given]):
        raise ValueError("m and y may have at most 2 dimensions")
    dtype = dtype or np.result_type(*[x.dtype for x in given], np.float64)
    rows = [at_least(x, 2).astype(dtype, copy=False) for x in given]
    # NumPy leaves a `y` of one row as it is, but not such an `m`.
    turned = [given[0].ndim != 1, len(rows[-1]) != 1]
    rows = [x.T if turn and not rowvar else x for x, turn in zip(rows, turned)]
    if not len(rows[0]):
        return as_array(np.empty((0, 0)), mesh)
    data: Any = rows[0] if y is None else np.concatenate(rows)
    count = data.shape[1]
    is_wide = count >= max(_LONG * len(data), SMALL_BLOCK) and not unread_among([data])
    if is_wide and (dims := grid_of(data).dims_of([0])):
        # The product would need each variable on every rank. Its samples need move only once.
        layout = grid_of(data).with_axis(0, len(data))
        data = arranged(data, spread_along(layout, 1, dims))

    frequency, reliability = (
        None if value is None else _weights(value, name, count, mesh)
        for name, value in (("fweights", fweights), ("aweights", aweights))
    )
    weights = frequency if reliability is None else reliability
    if frequency is not None and reliability is not None:
        weights = frequency * reliability
    total = count if weights is None else float(weights.sum())
    centre = np.average(data, 1, weights, keepdims=True)
    lost = ddof if reliability is None else ddof * float((weights * reliability).sum()) / total
    if total <= lost:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)

    data = (data - centre).astype(dtype, copy=False)
    result = data @ (data if weights is None else data * weights).T.conj()
    result *= np.true_divide(1, max(total - lost, 0))
    return result.squeeze()


@routine(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    result = cov(x, y, rowvar, dtype=dtype)
    if not result.ndim:
        return result / result
    deviations: Any = np.sqrt(views.diagonal(gridded(result)).real)
    result = result / deviations[:, None] / deviations
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        np.clip(part, -1, 1, out=part)  # Rounding may have gone past the bounds.
    return result
