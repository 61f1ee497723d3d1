"""Reduce groups of positions along one axis of an unread array, in one reading if that can be."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.layout.boxes import Shape
from distarray.streaming import passes, slabs
from distarray.streaming.arrays import formula_of, result_of
from distarray.streaming.formulas import Axes, Formula, Grain, Mapped
from distarray.streaming.lines import quietly
from distarray.streaming.rearranging import Joined, Taken

_MOST_SLABS = 16
"""How much a slab may have to read so as to hold whole groups and whole chunks."""


def reduce_groups_in_slabs(
    x: DistArray,
    axis: int,
    members: Sequence[Any],
    kernel: Callable[[Any, Sequence[Any]], Any],
    follow: Axes,
    shape: Shape,
    dtype: DType,
) -> DistArray | None:
    """The array of `shape` whose first axis has the groups, and whose others those of `x` `follow`.

    ``kernel(values, members)`` reduces whole groups. If a slab cannot hold one, the result is None,
    and the caller should reduce the groups one after another, each in a pass of its own.
    """
    whole, entire = formula_of(x), [k for k in range(len(shape)) if k not in follow]
    grain = whole.grains[axis]

    def fits(length: int) -> bool:
        unit = [x.shape[k] if own is None else whole.chunk[k] for k, own in enumerate(follow)]
        return prod(unit) // unit[axis] * length * x.itemsize <= _MOST_SLABS * slabs.SLAB_BYTES

    def reducing(part: Formula, groups: Sequence[Any]) -> Formula:
        own = partial(quietly, kernel, own=groups)
        formula = Mapped(own, [part], [follow], (len(groups), *shape[1:]), dtype, entire)
        formula.is_costly = True
        return formula

    interleaved = any([a[-1] > b[0] for a, b in pairwise(members)])
    share_reads = grain.chunk > 1 or grain.step < max([each.step for each in whole.grains])
    if interleaved and share_reads and fits(x.shape[axis]):
        return result_of(x._mesh, reducing(whole, members))
    if not fits(max(map(len, members))):
        passes.keep_what_fits(x._mesh, whole)
        return None
    parts = [reducing(Taken(whole, np.asarray(each), axis), [slice(None)]) for each in members]
    joined = Joined(parts, 0)
    in_a_chunk = max(grain.chunk * len(members) // x.shape[axis], 1)
    joined.grains = (Grain(in_a_chunk, grain.step, grain.sharded), *joined.grains[1:])
    return result_of(x._mesh, joined)
