"""Choose how to lay out an operation whose axes are labelled as in einsum."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

from distarray.layout.boxes import Shape, extents
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts
from distarray.layout.grid import (
    Dims,
    GridLayout,
    PartialDims,
    Split,
    block_layout,
    default_layout,
    even_split,
    grid_layout,
    unsplit,
)
from distarray.layout.lattice import Lattice
from distarray.layout.placements import Owner, Shard
from distarray.layout.plans.transfers import elements_moved

Label = Hashable
"""Names an axis. None marks an axis that is broadcast, or in a result one that is new."""
Labels = tuple[Label, ...]

_MOVE_COST = 2
"""What sending an element costs, relative to computing one."""
_WORTH_OF_BLOCKS = 2
"""How many times dearer a product may be, if it then lies as the arrays that it will meet."""
_LONG = 256
"""A label is long if it has so many times more entries than all others together."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """How each label is split, and which mesh dimensions one coordinate holds."""

    mesh_shape: Shape
    splits: dict[Label, Split]
    owners: tuple[tuple[int, int], ...]
    gathers: bool = False
    """Whether an axis that is needed whole had to be gathered, for want of another to shard."""

    def layout(self, labels: Labels, shape: Shape) -> GridLayout:
        """The layout of an operand or result whose axes have `labels`."""
        splits = [self.splits.get(label) or unsplit(n) for label, n in zip(labels, shape)]
        return grid_layout(self.mesh_shape, shape, splits, self.owners)

    def layouts(
        self, operands: Sequence[GridLayout], labels: Sequence[Labels]
    ) -> tuple[GridLayout, ...]:
        """The boxes wanted of each operand."""
        return tuple([self.layout(own, each.shape) for each, own in zip(operands, labels)])

    def result_layout(self, labels: Labels, shape: Shape, free: Labels, op: str) -> GridLayout:
        """The layout of a result, which owes `op` where a label that is not `free` is cut."""
        return _result_layout(self, labels, shape, free, op)

    def contracted_dims(self, free: Labels) -> Dims:
        """The mesh dimensions that split a label which the result lacks."""
        splits = [split for label, split in self.splits.items() if label not in free]
        return tuple(sorted([dim for split in splits for dim in split.dims]))


@cached
def _result_layout(
    alignment: Alignment, labels: Labels, shape: Shape, free: Labels, op: str
) -> GridLayout:
    layout, dims = alignment.layout(labels, shape), alignment.contracted_dims(free)
    return layout.replace(partial=PartialDims(op, dims)) if dims else layout


@cached
def plan_alignment(
    layouts: tuple[GridLayout, ...],
    labels: tuple[Labels, ...],
    free: Labels,
    needed_whole: frozenset[Label] = frozenset(),
    elementwise: bool = False,
) -> tuple[Alignment, tuple[GridLayout, ...]]:
    """The alignment that moves least, and the boxes that it wants of each operand.

    `free` labels reach the result, `needed_whole` ones may not be split, and the rest are
    contracted. Among equals, `elementwise` work takes the one that later work is likeliest to want.
    """
    lengths = {
        label: n for layout, own in zip(layouts, labels) for label, n in zip(own, layout.shape)
    }
    lengths.pop(None, None)
    free = tuple([label for label in free if label in lengths])

    shape = tuple([lengths[label] for label in free])

    def cost(alignment: Alignment) -> int:
        sent = elements_sent(alignment, layouts, labels, free)
        return _MOVE_COST * sent + alignment.layout(free, shape).largest

    candidates = list(_candidates(layouts, labels, lengths, free, needed_whole, elementwise))
    best = candidates[0]
    if len(candidates) > 1:
        costs = list(map(cost, candidates))
        enough = min(costs) + min(costs) // 32
        good = [each for each, price in zip(candidates, costs) if price <= enough]
        best = min(good, key=partial(_eccentricity, free)) if elementwise else good[0]
    contracts = len(lengths) > len(free)
    blocks = None if needed_whole else _in_blocks(layouts, free, shape, contracts)
    if blocks and (not contracts or cost(blocks) <= _WORTH_OF_BLOCKS * cost(best)):
        best = blocks
    return best, best.layouts(layouts, labels)


def elements_sent(
    alignment: Alignment, layouts: Sequence[GridLayout], labels: Sequence[Labels], free: Labels
) -> int:
    """How many elements all ranks together receive, to line operands up and to sum the parts."""
    lengths = {k: n for each, own in zip(layouts, labels) for k, n in zip(own, each.shape)}
    size = prod([lengths.get(label, 1) for label in free if label is not None])
    parts = prod([alignment.mesh_shape[dim] for dim in alignment.contracted_dims(free)])
    moved = sum(map(elements_moved, layouts, alignment.layouts(layouts, labels)))
    return moved + 2 * (parts - 1) * size


def _in_blocks(
    layouts: Sequence[GridLayout], free: Labels, shape: Shape, contracts: bool
) -> Alignment | None:
    """On a lattice, the blocks of a new array, for a result that has no operand to take after.

    That is a product, or a field made of much smaller operands, as ``x[:, None] * y`` is.
    """
    lattice, spread = layouts[0].mesh_shape, [x.size for x in layouts if not x.replicated]
    if type(lattice) is not Lattice or not (spread and shape):
        return None
    if len(spread) < 2 if contracts else 4 * max(spread) > prod(shape):
        return None
    layout = block_layout(lattice, shape) if contracts else default_layout(lattice, shape)
    splits = {free[axis]: layout.splits[axis] for axis in layout.sharded_axes}
    return (
        Alignment(lattice, splits, ())
        if len(splits) > 1 or (not contracts and len(spread) > 1)
        else None
    )


def _eccentricity(free: Labels, alignment: Alignment) -> tuple[Any, ...]:
    """How unlike a default layout it is: those cut leading axes, and their end blocks alike.

    Shifted views differ in which end block is shorter. Whatever order a stencil's terms come in,
    their sum so lands on the cuts of the unshifted view, to which it is then assigned.
    """
    axes = sorted([(dim, free.index(k)) for k, own in alignment.splits.items() for dim in own.dims])
    ends = [extents((cuts[0], cuts[-1])) for _, cuts in alignment.splits.values()]
    return len(alignment.owners), axes, sum([abs(first - last - 0.5) for first, last in ends])


def _with_midpoint(splits: list[Split]) -> list[Split]:
    """`splits`, and the one halfway between the first two."""
    if len(splits) < 2 or not (splits[0].cuts.ascending and splits[1].cuts.ascending):
        return splits
    (dims, a), (_, b) = splits[:2]
    halfway = Cuts(*a.mapped(lambda _, __, p, q, r, s: ((p + r) // 2, (q + s) // 2), b))
    return list(dict.fromkeys([*splits, Split(dims, halfway)]))


def _candidates(
    layouts: Sequence[GridLayout],
    labels: Sequence[Labels],
    lengths: dict[Label, int],
    free: Labels,
    needed_whole: frozenset[Label],
    midpoints: bool,
) -> Iterator[Alignment]:
    mesh_shape = layouts[0].mesh_shape
    spare = [label for label in free if label not in needed_whole and lengths[label] > 1]
    # A few long rows that are combined with each other are better cut along their length.
    contracts, points = len(lengths) > len(free), prod(lengths.values())
    long = [label for label in spare if contracts and lengths[label] ** 2 >= _LONG * points]
    choices: list[list[Label | Owner]] = []
    gathers = False
    for dim, count in enumerate(mesh_shape):
        sharded, owners = [], []
        for layout, own in zip(layouts, labels):
            placement = layout.placements[dim]
            if isinstance(placement, Shard):
                sharded.append(own[placement.axis])
            elif isinstance(placement, Owner):
                owners.append(placement)
        usable = [label for label in sharded if label is not None and label not in needed_whole]
        options: list[Label | Owner] = [*usable, *owners]
        if not set(usable).isdisjoint(free):  # Otherwise the product is summed where it lies.
            options += long
        if not usable and (sharded or owners):
            # Among equals the first wins, so put the labels that all ranks get some of first.
            options += sorted(spare, key=lambda label: lengths[label] < count)
        gathers |= not options and not needed_whole.isdisjoint(sharded)
        choices.append(list(dict.fromkeys(options)) or [None])

    for choice in product(*choices):
        dims: dict[Label, Dims] = {}
        for dim, option in enumerate(choice):
            if option is not None and not isinstance(option, Owner):
                dims[option] = (*dims.get(option, ()), dim)
        held = tuple([(d, o.coordinate) for d, o in enumerate(choice) if isinstance(o, Owner)])
        ways = [
            _existing_splits(layouts, labels, label, over)
            or [even_split(lengths[label], over, mesh_shape)]
            for label, over in dims.items()
        ]
        for splits in product(*map(_with_midpoint, ways) if midpoints else ways):
            yield Alignment(mesh_shape, dict(zip(dims, splits)), held, gathers)


def _existing_splits(
    layouts: Sequence[GridLayout], labels: Sequence[Labels], label: Label, dims: Dims
) -> list[Split]:
    found = (
        split
        for layout, own in zip(layouts, labels)
        for split, other in zip(layout.splits, own)
        if other == label and split.dims == dims
    )
    return list(dict.fromkeys(found))


@cached
def broadcast_labels(shape: Shape, full: Shape) -> Labels:
    """Label the axes of `shape` by the axis of `full` that they line up with."""
    lead = len(full) - len(shape)
    return tuple([axis if n == full[axis] else None for axis, n in enumerate(shape, lead)])
