"""Choose how to lay out an operation whose axes are labelled as in einsum."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product, repeat
from math import prod
from operator import attrgetter
from typing import Any

from distarray.layout.boxes import Shape, extents
from distarray.layout.caches import cached, charge
from distarray.layout.cuts import Cuts
from distarray.layout.grid import (
    Dims,
    GridLayout,
    Owners,
    PartialDims,
    Scheme,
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
    owners: Owners
    gathers: bool = False
    """Whether an axis that is needed whole had to be gathered, for want of another to shard."""
    _made: dict[tuple[Labels, Shape], GridLayout] = field(default_factory=dict, repr=False)

    def layout(self, labels: Labels, shape: Shape) -> GridLayout:
        """The layout of an operand or result whose axes have `labels`."""
        if (made := self._made.get(key := (labels, shape))) is None:
            splits = [self.splits.get(label) or unsplit(n) for label, n in zip(labels, shape)]
            made = self._made[key] = grid_layout(self.mesh_shape, shape, splits, self.owners)
        return made

    def layouts(
        self, operands: Sequence[GridLayout], labels: Sequence[Labels]
    ) -> tuple[GridLayout, ...]:
        """The boxes wanted of each operand."""
        return tuple(map(self.layout, labels, map(attrgetter("shape"), operands)))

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
    free = tuple(filter(lengths.__contains__, free))
    shape, contracts = tuple(map(lengths.__getitem__, free)), len(lengths) > len(free)

    def cost(alignment: Alignment) -> int:
        largest, splits = 1, alignment.splits
        for label in free:
            largest *= splits[label].cuts.longest if label in splits else lengths[label]
        return _MOVE_COST * elements_sent(alignment, layouts, labels, free, prod(shape)) + largest

    good = _candidates(layouts, labels, lengths, free, needed_whole, elementwise)
    if len(good) > 1:
        costs = list(map(cost, good))
        enough = min(costs) + min(costs) // 32
        good = [each for each, price in zip(good, costs) if price <= enough]
    best = min(good, key=partial(_eccentricity, free)) if elementwise and good[1:] else good[0]
    blocks = None if needed_whole else _in_blocks(layouts, free, shape, contracts)
    if blocks and (not contracts or cost(blocks) <= _WORTH_OF_BLOCKS * cost(best)):
        best = blocks
    return best, best.layouts(layouts, labels)


def elements_sent(
    alignment: Alignment,
    layouts: Sequence[GridLayout],
    labels: Sequence[Labels],
    free: Labels,
    size: int,
) -> int:
    """How many elements all ranks receive, to line operands up and to sum a result of `size`."""
    sent, parts = 0, 1
    for layout, own in zip(layouts, labels):
        if not layout.replicated:
            sent += elements_moved(layout, alignment.layout(own, layout.shape))
    for label, split in alignment.splits.items():
        parts *= 1 if label in free else len(split.cuts)
    return sent + 2 * (parts - 1) * size


def _in_blocks(
    layouts: Sequence[GridLayout], free: Labels, shape: Shape, contracts: bool
) -> Alignment | None:
    """On a lattice, the blocks of a new array, for a result that has no operand to take after.

    That is a product, or a field made of much smaller operands, as ``x[:, None] * y`` is.
    """
    if type(lattice := layouts[0].mesh_shape) is not Lattice or not shape:
        return None
    if not (spread := [x.size for x in layouts if not x.replicated]):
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
    axes: list[tuple[int, int]] = []
    lopsided = 0.0
    for label, (dims, cuts) in alignment.splits.items():
        axes += zip(dims, repeat(free.index(label)))
        first, last = extents((cuts[0], cuts[-1]))
        lopsided += abs(first - last - 0.5)
    return len(alignment.owners), sorted(axes), lopsided


def _with_midpoint(splits: list[Split], even: Callable[[], Split]) -> list[Split]:
    """`splits`, and the one halfway between the first two; or if there is none, the `even` one."""
    if len(splits) < 2:
        return splits
    if not (splits[0].cuts.ascending and splits[1].cuts.ascending):
        return list(dict.fromkeys([*splits, even()]))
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
) -> list[Alignment]:
    mesh_shape, found = layouts[0].mesh_shape, []
    most, schemes = max(mesh_shape, default=1), tuple(map(attrgetter("scheme"), layouts))
    spare = {k: min(lengths[k], most) for k in free if k not in needed_whole and lengths[k] > 1}
    # A few long rows that are combined with each other are better cut along their length.
    contracts, points = len(lengths) > len(free), prod(lengths.values())
    long = tuple([k for k in spare if lengths[k] ** 2 >= _LONG * points]) if contracts else ()
    choices = _choices(schemes, labels, free, needed_whole, tuple(spare.items()), long)
    for cutting, owners, gathers in choices:
        ways = []
        for label, (dims, axes) in cutting.items():
            splits = list(dict.fromkeys([layouts[k].splits[axis] for k, axis in axes]))
            even = partial(even_split, lengths[label], dims, mesh_shape)
            splits = splits or [even()]
            ways.append(_with_midpoint(splits, even) if midpoints else splits)
        for chosen in product(*ways):
            found.append(Alignment(mesh_shape, dict(zip(cutting, chosen)), owners, gathers))
    return found


@cached
def _choices(
    schemes: tuple[Scheme, ...],
    labels: tuple[Labels, ...],
    free: Labels,
    needed_whole: frozenset[Label],
    spare: tuple[tuple[Label, int], ...],
    long: Labels,
) -> list[tuple[dict[Label, tuple[Dims, list[tuple[int, int]]]], Owners, bool]]:
    """The ways to use the mesh: the labels to split, and an alignment's `owners` and `gathers`.

    With a label come its mesh dimensions, and each (operand, axis) that they split already.
    `spare` has the labels that could be split instead, and among how many ranks; `long` has
    those of them that are always worth trying.
    """
    choices: list[list[Label | Owner]] = []
    gathers = False
    for dim, count in enumerate(schemes[0].mesh_shape):
        sharded, owners = [], []
        for scheme, own in zip(schemes, labels):
            placement = scheme.placements[dim]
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
            options += [label for label, _ in sorted(spare, key=lambda each: each[1] < count)]
        gathers |= not options and not needed_whole.isdisjoint(sharded)
        choices.append(list(dict.fromkeys(options)) or [None])

    existing = defaultdict(list)
    for k, scheme in enumerate(schemes):
        for axis, pair in enumerate(zip(labels[k], scheme.cutting)):
            existing[pair].append((k, axis))
    found = []
    for choice in product(*choices):
        dims: dict[Label, Dims] = {}
        for dim, option in enumerate(choice):
            if option is not None and not isinstance(option, Owner):
                dims[option] = (*dims.get(option, ()), dim)
        held = tuple([(d, o.coordinate) for d, o in enumerate(choice) if isinstance(o, Owner)])
        found.append(({k: (over, existing[k, over]) for k, over in dims.items()}, held, gathers))
    charge(512 * len(found))
    return found


@cached
def broadcast_labels(shape: Shape, full: Shape) -> tuple[int | None, ...]:
    """Label the axes of `shape` by the axis of `full` that they line up with."""
    lead = len(full) - len(shape)
    return tuple([axis if n == full[axis] else None for axis, n in enumerate(shape, lead)])
