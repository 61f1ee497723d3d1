"""Losses."""

from typing import Any

import numpy as np

from distarray.nn.activations import log_softmax
from distarray.nn.kernels import as_array, beside, float_type, on_one_mesh, widened


def cross_entropy(
    input: Any,
    target: Any,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The negative log-likelihood of the classes `target` under the logits `input`. Collective.

    Classes lie along axis 1 of `input`, or its only axis. Logits that are sharded by class stay so:
    only a few numbers for each target are sent. Targets equal to `ignore_index` count for nothing.
    `reduction` is "mean", "sum" or "none".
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
    classes: Any = np.arange(count).reshape(count, *[1] * (logits.ndim - axis - 1))
    given = logits, target, classes
    logits, target, classes = on_one_mesh(given) or [beside(x, logits) for x in given]
    counted = target != ignore_index
    if (counted & ((target < 0) | (target >= count))).any():
        raise IndexError(f"cross_entropy: a target is outside the classes 0 to {count - 1}")

    scores = log_softmax(widened(logits), axis)
    losses = -np.where(classes == np.expand_dims(target, axis), scores, 0).sum(axis=axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * scores.mean(axis=axis)
    losses = np.where(counted, losses, 0)
    if reduction != "none":
        losses = losses.sum() if reduction == "sum" else losses.sum() / int(counted.sum())
    return losses.astype(float_type(logits), copy=False)
