"""Choose the all-to-all that makes sharded axes whole, for work that goes axis by axis."""

from itertools import product
from math import prod

from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, default_layout, even_split
from distarray.layout.lattice import Lattice

_FAIR = 1.25
"""The imbalance that is worth accepting to save an all-to-all."""
_LOPSIDED = 2
"""The imbalance at which an axis had better stay sharded."""


def is_whole(layout: GridLayout, axis: int) -> bool:
    """Whether every block spans `axis`."""
    return len(layout.splits[axis].cuts) == 1


def moved_dims(layout: GridLayout, targets: dict[int, int]) -> GridLayout:
    """`layout` with each mesh dimension in `targets` sharding the axis given for it instead."""
    splits = list(layout.splits)
    for axis, split in enumerate(splits):
        kept = [dim for dim in split.dims if dim not in targets]
        dims = tuple(sorted(kept + [dim for dim, target in targets.items() if target == axis]))
        if dims != split.dims:
            splits[axis] = even_split(layout.shape[axis], dims, layout.mesh_shape)
    return layout.replace(splits=splits)


@cached
def plan_transpose(
    layout: GridLayout, ready: tuple[int, ...], remaining: tuple[int, ...]
) -> GridLayout | None:
    """A layout in which one of the `ready` axes is whole, and as many `remaining` ones as can be.

    Where the other axes are long enough to take all mesh dimensions that is a slab, and the last
    all-to-all; otherwise a pencil. None if every choice would leave half of the ranks idle.

    On a lattice, a transform and its inverse end in the pencils that they started from.
    """
    last: set[int] = set()
    if type(layout.mesh_shape) is Lattice and not layout.owners:
        pencils = default_layout(layout.mesh_shape, layout.shape)
        last = set(remaining) - set(pencils.sharded_axes)
        if last == set(remaining):
            return pencils
    parts = prod([len(split.cuts) for split in layout.splits])

    def imbalance(option: GridLayout) -> float:
        return option.largest * parts / max(layout.size, 1)

    options = []
    for vacated in (remaining, *[(axis,) for axis in ready]):
        dims = layout.dims_of(vacated)
        others = [axis for axis in range(len(layout.shape)) if axis not in vacated]
        for targets in product(others, repeat=len(dims)):
            options.append(moved_dims(layout, dict(zip(dims, targets))))
    best = min(map(imbalance, options), default=_LOPSIDED)
    if best >= _LOPSIDED:
        return None
    return min(
        [option for option in options if imbalance(option) <= best * _FAIR],
        key=lambda option: (
            sum([is_whole(option, axis) for axis in last]),
            sum([not is_whole(option, axis) for axis in remaining]),
            -len(option.sharded_axes),
        ),
    )
