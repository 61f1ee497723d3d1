"""xarray's three kinds of indexing, on a distributed array."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.streaming.arrays import as_unread
from distarray.xarray.internals import PointwiseIndexing


def is_basic(item: Any) -> bool:
    """Whether one axis of a key is indexed without an array."""
    return isinstance(item, (slice, int, np.integer))


def get_outer(x: DistArray, key: tuple[Any, ...]) -> Any:
    """`x` with each axis indexed on its own."""
    view, arrays = _basic_part(x, key)
    # What shrinks the array most comes first.
    for axis in sorted(arrays, key=lambda k: len(arrays[k]) / max(view.shape[k], 1)):
        view = _before_repeating(view, len(arrays[axis]), axis)
        view = view[(*[slice(None)] * axis, arrays[axis])]
    return view


def _before_repeating(x: DistArray, count: int, axis: int) -> DistArray:
    """A climatology that is taken once for each step is as large as the variable that it is of."""
    grows = count >= 2 * x.shape[axis] > 0 and not x._layout.replicated
    return as_unread(x, x.nbytes // x.shape[axis] * count) if grows else x


def set_outer(x: DistArray, key: tuple[Any, ...], value: Any) -> None:
    """Assign to all combinations of the indices. `value` has all the axes of the selection."""
    view, arrays = _basic_part(x, key)
    axes, front = list(arrays), range(len(arrays))
    crossed = [
        index[(..., *[None] * (len(axes) - 1 - k))] for k, index in enumerate(arrays.values())
    ]
    np.moveaxis(view, axes, front)[(*crossed, ...)] = np.moveaxis(value, axes, front)


def _basic_part(x: DistArray, key: tuple[Any, ...]) -> tuple[Any, dict[int, Any]]:
    """The view that the integers and slices select, and the index arrays by its axes."""
    key = tuple([item if is_basic(item) or item.ndim else int(item) for item in key])
    view = x[tuple([item if is_basic(item) else slice(None) for item in key])]
    kept = [item for item in key if not isinstance(item, (int, np.integer))]
    return view, {axis: item for axis, item in enumerate(kept) if not is_basic(item)}


def get_points(x: DistArray, key: tuple[Any, ...]) -> Any:
    """The points that index arrays name together; their axes come first."""
    return PointwiseIndexing(x)[key]


def set_points(x: DistArray, key: tuple[Any, ...], value: Any) -> None:
    """Assign to what `get_points` gives."""
    PointwiseIndexing(x)[key] = value
