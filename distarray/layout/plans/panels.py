"""Cut work into panels, so that no rank has to hold much more than its own blocks."""

from distarray.layout.box_layout import Layout, box_layout
from distarray.layout.boxes import Box, Interval, extents, split_evenly
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, Split
from distarray.layout.plans.alignment import Label, Labels

MIN_ELEMENTS = 1 << 16
"""A smaller panel saves no memory worth a message."""
MIN_WIDTH = 64
"""A narrower panel would slow the matrix product down."""


@cached
def plan_panels(
    held: tuple[GridLayout, ...],
    wanted: tuple[GridLayout, ...],
    labels: tuple[Labels, ...],
    free: Labels,
) -> tuple[Label, list[Interval]] | None:
    """A label, and intervals of it in which to fetch the operands; None to fetch them at once.

    Panels are as few as keep what is fetched to the size of an operand's own blocks, unless it is
    small beside another's. A `free` label is preferred, since its panels need no adding up.
    """
    least = max(2 * MIN_ELEMENTS, max([have.largest for have in held]) // 4)
    swollen = [
        (min(round(want.largest / have.largest), want.largest // MIN_ELEMENTS), want, own)
        for have, want, own in zip(held, wanted, labels)
        if want.largest >= max(1.5 * have.largest, least)
    ]
    if not swollen:
        return None
    count, want, own = max(swollen, key=lambda entry: entry[0])
    counts = {
        (label, length): min(count, length // MIN_WIDTH)
        for label, length, split in zip(own, want.shape, want.splits)
        if label is not None and not split.dims and all([label in other for *_, other in swollen])
    }
    best = max(counts, key=lambda axis: (counts[axis], axis[0] in free), default=None)
    if best is None or counts[best] < 2:
        return None
    return best[0], split_evenly((0, best[1]), counts[best])


@cached
def shares_of(layout: Layout, count: int) -> list[Layout]:
    """`count` layouts of wanted boxes, which between them cut up each box of `layout`."""
    if count <= 1 or not layout.shape:
        return [layout]

    def axis_of(lengths: list[int]) -> int:
        return max(range(len(lengths)), key=lambda axis: min(lengths[axis], count))

    if isinstance(layout, GridLayout):
        axis = axis_of([cuts.longest for _, cuts in layout.splits])
        dims, parts = layout.splits[axis].dims, layout.splits[axis].cuts.divided(count)
        shares = [Split(dims, parts[k::count]) for k in range(count)]
        return [layout.with_axis(axis, layout.shape[axis], own) for own in shares]

    def share(box: Box, k: int) -> Box:
        axis = axis_of(list(extents(box)))
        return (*box[:axis], split_evenly(box[axis], count)[k], *box[axis + 1 :])

    held = [[[share(box, k) for box in boxes] for boxes in layout.held] for k in range(count)]
    return [box_layout(layout.mesh_shape, layout.shape, boxes) for boxes in held]
