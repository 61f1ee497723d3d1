"""End a loop in a reduction: its last output goes to a window, which NumPy's own loop reduces.

The loop's last operand is the partials, and for an inner product so is the one before. Its
*strides* lead from one tile's partials to the next's. After the others, `geometry` has the same for
the window, and then the fields of a `Gathering`.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.folds import SEGMENT, WINDOW, Fold
from distarray.backends.insides import data_address, inner_loop

_TERM_BYTES = WINDOW * np.dtype(float).itemsize
_memory = np.empty(2 * _TERM_BYTES + 64, np.uint8)
_window = _memory[-data_address(_memory) % 64 :][:-64]
"""All loops share it, since they run under the queue's lock. Two real terms have half each."""


class Gathering(NamedTuple):
    """When NumPy's loop is called, and on what."""

    period: int
    """How many tiles make up a segment."""
    by_rows: bool
    """Whether each row of a tile has partials of its own."""
    row_step: int
    step: int
    """The strides of the partials within a tile."""


class Folding(NamedTuple):
    """How a loop goes through the values of a fold."""

    tile: list[int]
    partial_steps: list[int]
    window_steps: list[int]
    gathering: Gathering


def reducing_loop(ufunc: Any, dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """NumPy's loop on two operands of `dtype`, as `inner_loop` gives it."""
    return inner_loop(ufunc, f"{dtype.char}{dtype.char}->{dtype.char}")


def stand_ins(fold: Fold, strides: tuple[int, ...]) -> list[Any]:
    """Two operands that keep axes from merging across the edge of a segment.

    The first has the `strides` of the partials, outside a segment. The second is dense inside one.
    """
    outside, inside, step = list(strides), [0] * len(strides), fold.dtype.itemsize
    for axis in [axis for axis in reversed(fold.order) if axis in fold.axes]:
        outside[axis], inside[axis] = 0, 0 if fold.in_turn else step
        step *= fold.shape[axis]
    return [(fold.dtype, fold.shape, tuple(own)) for own in (outside, inside)]


def plan_folding(
    fold: Fold, strides: tuple[int, ...], shape: list[int], merged: list[list[int]], tile: list[int]
) -> Folding | None:
    """`shape` has merged axes, and `merged` the strides of the `stand_ins`. `tile` is the usual."""
    outside, inside = merged
    depth = len([step for step in inside if step])
    if fold.terms > 1 and not depth:
        return None
    if not reducing_loop(fold.ufunc, fold.dtype) or not (depth or outside[-1]):
        return None  # NumPy's loop would add up a lone column in pairs, and not in turn.
    height, width = tile[-2:]
    cut = [axis for axis in fold.axes if 1 < fold.segment[axis] < fold.shape[axis]]
    if cut and depth > 2:
        return None
    if cut:  # Each tile is a segment.
        length = prod(fold.segment)
        height, width = (1, length) if depth == 1 else (length // shape[-1], shape[-1])
    elif depth:
        width = min(shape[-1], SEGMENT)
        height = min(SEGMENT // width, height)
    tile = [*tile[:-2], height, width]
    partial_steps = [step * n for step, n in zip(outside, tile)]
    window_steps = [0 if cut else step * n for step, n in zip(inside, tile)]
    period = prod([-(-n // k) for n, k, step in zip(shape, tile, window_steps) if step])
    if cut:
        partial_steps[-depth] = strides[cut[0]]
    return Folding(tile, partial_steps, window_steps, Gathering(period, depth < 2, *outside[-2:]))


def window_address(term: int) -> int:
    """Where the window of a term begins."""
    return data_address(_window) + term * _TERM_BYTES


def window_at(term: int, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """The part of a term's window that begins `offset` bytes into it."""
    return np.ndarray(shape, dtype, _window, term * _TERM_BYTES + offset)
