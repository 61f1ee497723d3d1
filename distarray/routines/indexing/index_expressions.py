"""``r_`` and ``c_``, which join what they are indexed with. NumPy's own would gather it."""

from typing import Any

import numpy as np

from distarray.arrays.checking import numbered
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import arrays
from distarray.arrays.registry import CREATORS, routine_for
from distarray.errors import UnsupportedError
from distarray.primitives.viewing import views
from distarray.routines.creation.basics import asarray
from distarray.routines.creation.ranges import arange, linspace
from distarray.supervision.solo import solo


def _values(key: slice) -> Any:
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if np.iscomplexobj(step):
        return linspace(start, key.stop, int(abs(step)))
    return arange(start, key.stop, step)


class _Joiner:
    """Joins along an axis, after giving each part some least number of axes.

    A leading string "axis, axes, position" overrides these; the third says where a part's own axes
    go among the new ones.
    """

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings

    @numbered
    def __getitem__(self, key: Any) -> Any:
        if running := solo.get():
            return getattr(running.xp, self._name)[key]
        items = list(key) if isinstance(key, tuple) else [key]
        given: list[int] = []
        if items and isinstance(items[0], str):
            directive = items.pop(0)
            if directive in ("r", "c"):
                raise UnsupportedError("np.matrix is not distributed; use '0,2' or '0,2,0'")
            given = list(map(int, directive.split(",")))
        if any([isinstance(item, str) for item in items]):
            raise ValueError("special directives must be the first entry.")
        axis, ndim, position = *given, *self._settings[len(given) :]
        items = [_values(item) if isinstance(item, slice) else item for item in items]
        parts = arrays(*items)
        weak: Any = [v if np.isscalar(v) else x.dtype for v, x in zip(items, parts)]
        dtype = np.result_type(*weak)
        for k, x in enumerate(parts):
            added = max(ndim - x.ndim, 0)
            before = position if position >= 0 else position + added + 1
            new = [*range(before), *range(before + x.ndim, added + x.ndim)] if added else []
            parts[k] = views.with_new_axes(x, new)
        joining: Any = routine_for(np.concatenate)  # Its chapter is imported only when needed.
        joined = joining.function(parts, axis, dtype=dtype, casting="unsafe")
        return joined if find_arrays(items, []) else asarray(np.asarray(joined))


CREATORS.update(r_=_Joiner("r_", 0, 1, -1), c_=_Joiner("c_", -1, 2, 0))
