"""Losses."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.zeros import mended
from distarray.layout.boxes import Box
from distarray.layout.plans.cells import Cells
from distarray.layout.plans.views import projected_layout
from distarray.nn.kernels import (
    Backward,
    as_array,
    beside,
    float_type,
    on_one_mesh,
    run,
    untraced,
    wide_type,
)


def _plan(logits: DistArray, target: DistArray, *_: DistArray) -> Cells:
    """A cell is a box of the logits."""
    rows = projected_layout(logits._layout, target.shape)
    return Cells(logits._layout, (logits._layout, rows, rows, rows), rows)


def _losses(logits: Any, target: Any, axis: int, smoothing: float) -> Any:
    """The loss of each target. The targets, and the result, keep the axis of classes."""
    count, dtype = logits.shape[axis], wide_type(float_type(logits))
    values = untraced(logits).astype(dtype, copy=False)
    peak = values.max(axis=axis, keepdims=True)
    log_total = np.log(np.exp(values - peak).sum(axis=axis, keepdims=True))

    def located(cell: Box | None, x: Any, target: Any) -> tuple[tuple[Any, ...], Any]:
        """The index in `x` of each target, and whether it is there."""
        local = target.astype(np.intp) - (cell[axis][0] if cell else 0)
        held = (local >= 0) & (local < x.shape[axis])
        grids = [beside(grid, x) for grid in np.indices(target.shape, sparse=True)]
        return (*grids[:axis], local * held, *grids[axis + 1 :]), held

    def kernel(cell: Box | None, x: Any, target: Any, peak: Any, log_total: Any) -> Any:
        if not x.size:
            return np.zeros_like(peak)
        (index, held), x = located(cell, x, target), x.astype(dtype, copy=False)
        losses = np.where(held, log_total + (1 - smoothing) * (peak - x[index]), 0)
        if smoothing:
            losses += (peak - x).sum(axis=axis, keepdims=True) * (smoothing / count)
        return losses

    def backward(
        cell: Box | None, _: Any, g: Any, x: Any, target: Any, peak: Any, log_total: Any
    ) -> list[Any]:
        term = x.astype(dtype, copy=False) - peak
        np.exp(term, out=term)
        term *= g * np.exp(-log_total)
        if smoothing:
            term -= g * (smoothing / count)
        if x.size:
            index, held = located(cell, x, target)
            term[index] -= held * g * (1 - smoothing)
        return [mended(g, term), None, None, None]

    derivative = Backward(backward, settings=("cross entropy", smoothing))
    return run(_plan, kernel, [logits, target, peak, log_total], dtype, derivative)


def cross_entropy(
    input: Any,
    target: Any,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The negative log-likelihood of the classes `target` under the logits `input`. Collective.

    Logits that are sharded by class stay so: only a few numbers for each target are sent.

    Parameters
    ----------
    input : array
        Classes lie along its axis 1, or its only axis.
    target : array of int
        The right classes.
    ignore_index : int
        Targets equal to this count for nothing.
    reduction : str
        "mean", "sum" or "none".
    label_smoothing : float
        The share of each target that is spread evenly over all classes.

    Examples
    --------
    >>> round(float(da.nn.cross_entropy(da.zeros((4, 2)), da.array([0, 1, 1, 0]))), 3)
    0.693
    """
    logits, target = as_array(input), as_array(target)
    axis = min(logits.ndim - 1, 1)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if target.dtype.kind not in "iu":
        raise TypeError(f"cross_entropy needs class indices as its target, not {target.dtype}")
    if axis < 0 or target.shape != logits.shape[:axis] + logits.shape[axis + 1 :]:
        raise ValueError(
            "cross_entropy needs logits of shape (N, classes, ...) and a target of shape (N, ...), "
            f"not {logits.shape} and {target.shape}"
        )
    count = logits.shape[axis]
    if ready := on_one_mesh([untraced(logits), target]):
        target = ready[1]
    else:
        target = beside(target, untraced(logits))
    counted = target != ignore_index
    if (counted & ((target < 0) | (target >= count))).any():
        raise IndexError(f"cross_entropy: a target is outside the classes 0 to {count - 1}")

    losses = _losses(logits, np.expand_dims(target, axis), axis, float(label_smoothing))
    losses = np.where(counted, np.squeeze(losses, axis), 0)
    if reduction != "none":
        losses = losses.sum() if reduction == "sum" else losses.sum() / int(counted.sum())
    return losses.astype(float_type(logits), copy=False)
