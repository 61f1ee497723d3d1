"""Rules for differences along one axis of an unread array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.operands import proxy
from distarray.io.sources import Region, as_slices
from distarray.streaming.arrays import COMPOSED, formula_of, is_unread, result_of, rule
from distarray.streaming.formulas import Formula, Need
from distarray.streaming.rearranging import place_in

_REACH = 2
"""How many neighbours a difference at the edge uses, at most."""


COMPOSED.update([np.diff, np.ediff1d, np.trapezoid])


class _Gradient(Formula):
    """NumPy's own, of a slab with a margin. `spacing` is a number, or the coordinates."""

    def __init__(self, x: Formula, spacing: Any, axis: int, edge_order: Any) -> None:
        line = np.broadcast_to(proxy(x, small=True).flat[0], x.shape[axis])
        dtype = np.gradient(line, spacing, edge_order=edge_order).dtype
        super().__init__(x.shape, dtype, x.grains, [x])
        self._spacing, self._axis, self._edge_order = spacing, axis, edge_order

    def _widened(self, region: Region) -> Region:
        axis, own = self._axis, region[self._axis]
        wide = range(max(own[0] - _REACH, 0), min(own[-1] + 1 + _REACH, self.shape[axis]))
        return (*region[:axis], wide, *region[axis + 1 :])

    def needs(self, region: Region) -> Sequence[Need]:
        return [(self.operands[0], self._widened(region))]

    def compute(self, region: Region, *values: Any) -> Any:
        wide, spacing = self._widened(region), self._spacing
        spacing = spacing[as_slices(wide)[self._axis]] if np.ndim(spacing) else spacing
        found = np.gradient(values[0], spacing, axis=self._axis, edge_order=self._edge_order)
        return found[place_in(wide, region)]


@rule(np.gradient)
def _gradient(f: Any, spacing: Any = 1.0, *more: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    axis = 0 if axis is None and np.ndim(f) == 1 else axis
    if more or not isinstance(axis, int) or not is_unread(f):
        return NotImplemented
    spacing = spacing if np.isscalar(spacing) else np.array(spacing)
    formula = _Gradient(formula_of(f), spacing, normalize_axis_index(axis, f.ndim), edge_order)
    return result_of(f._mesh, formula)
