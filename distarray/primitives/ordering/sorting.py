"""Sample sort: choose splitters from a sample, deal each rank one range of values, sort that.

Equal values are shared out like any others, so ranks get equal work whatever the keys. The order
is NumPy's own for every dtype, with NaN and NaT last. Operands are balanced lines (see
`lines`), and results are new lines with the default split.
"""

from math import isqrt
from typing import Any

import numpy as np

from distarray.backends import masking, searching
from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import A, Sharded, grid_of, map_local
from distarray.layout.cuts import Integers
from distarray.layout.grid import SMALL_BLOCK, GridLayout
from distarray.layout.lattice import FEW_RANKS
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.ordering.lines import (
    cuts_of,
    deal,
    deal_evenly,
    even_line,
    items,
    line_of,
    positions_of,
)
from distarray.primitives.ordering.stable import stable_order
from distarray.primitives.selecting.routing import look_up

_MOST_SAMPLES = 1024
"""The size of each rank's sample. It keeps their shares within a few percent of each other."""
_MOST_IN_ALL, _ENOUGH_SAMPLES = 1 << 19, 128
"""Every rank sorts all samples. So many ranks take fewer each, and shares differ by a third."""

_MOST_BRACKETS = 4
"""Each takes a few passes over the block; more would cost as much as sorting it."""
_DOMINANT = 8
"""A value fills much of the data if one element in so many has it."""


def in_order(line: Sharded) -> bool:
    """Whether a long line is ascending already, as times and labels often are. Collective."""
    mesh, is_long = line._mesh, cuts_of(line).sizes.min() >= SMALL_BLOCK
    if not (is_long and line.dtype.kind in "biufmM" and mesh._backend is HOST):
        return False
    block = line._block
    ascends = _ascends(block[:: isqrt(len(block))]) and _ascends(block)
    mesh._transport.all_reduce(all_ascend := np.array(ascends), "min", HOST)
    return bool(all_ascend) and _ascends(_share(line, block[[0, -1]], np.full(mesh.size, 2)))


def _ascends(values: Any) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _copied(line: A) -> A:
    return even_line(map_local(line, line._mesh._backend.copy))


def sort(line: A, kth: Any = None, *, ascends: bool | None = None) -> A:
    """`line` in ascending order. Elements that compare equal, as 0.0 and -0.0 do, may swap.

    Given an array of positions `kth`, it need only be partitioned about those. Here and below,
    `ascends` is the answer of `in_order`, if the caller has it already.
    """
    mesh, backend = line._mesh, line._mesh._backend
    if line.dtype.kind not in "biuf":
        return sort_together(line, ascends=ascends)[0]
    if in_order(line) if ascends is None else ascends:
        return _copied(line)

    def arrange(part: Block, start: int) -> None:
        if kth is None or backend is not HOST:  # On a GPU, a partition is a sort anyway.
            searching.sort(part)
        elif len(own := kth[(start <= kth) & (kth < start + len(part))]):
            part.partition((own - start).tolist())

    block = backend.copy(line._block)
    if mesh.size == 1 or not line.size:
        arrange(block, 0)
        return even_line(line_of(line, block))
    if mesh.size <= FEW_RANKS and _suits_partition(sample := _random_sample(line)):
        # Partitioning first leaves one sort to do, where sorting first would leave a merge as well.
        counts = _partition(block, sample, mesh.size, backend.xp)
    else:
        searching.sort(block)
        counts, kth = _split_sorted(line._make(mesh, line._layout, block)), None
    return deal_evenly(line, block, counts, arrange)


def _suits_partition(sample: Any) -> bool:
    """NumPy's partition is slower than a sort on bytes, and if one value fills much of the data."""
    run = len(sample) // _DOMINANT + 1
    return sample.itemsize > 1 and not (sample[:-run] == sample[run:]).any()


def sort_together(
    key: A, rider: A | None = None, *, keep_key: bool = True, ascends: bool | None = None
) -> list[A]:
    """The line `key` in stable order, then `rider`, if there is one, in that same order."""
    if in_order(key) if ascends is None else ascends:
        return [_copied(x) for x in (key if keep_key else None, rider) if x is not None]
    kind, mesh, layout = type(key), key._mesh, grid_of(key)
    order = stable_order(key._block, mesh._backend)
    blocks = [key._block[order]]
    del key  # Here and below, a block that only this call still holds is freed at once.
    blocks += [] if rider is None else [rider._block[order]]
    del rider, order
    return _merged(kind, mesh, layout, blocks, keep_key)


def sort_with_positions(line: A, *, keep_key: bool = True, ascends: bool | None = None) -> list[A]:
    """`line` in stable order, and where each of those elements came from."""
    if in_order(line) if ascends is None else ascends:
        return [*([_copied(line)] if keep_key else []), even_line(positions_of(line))]
    blocks = [stable_order(line._block, line._mesh._backend)]
    blocks.insert(0, line._block[blocks[0]])
    blocks[1] += cuts_of(line)[line._mesh._rank][0]
    return _merged(type(line), line._mesh, grid_of(line), blocks, keep_key)


def argsort(*keys: A) -> A:
    """The stable order of lines of `keys`, of which the last counts most.

    Only the order is carried from pass to pass, so more keys take no more memory.
    """
    order = sort_with_positions(keys[0], keep_key=False)
    for key in keys[1:]:
        order = sort_together(look_up(key, order), order.pop(), keep_key=False)
    return order[0]


def select(line: Sharded, positions: Any) -> Any:
    """``sort(line)[positions]`` on all ranks' hosts.

    For a few positions among real numbers, a sample brackets each, and only what lies within the
    brackets is sorted.
    """
    distinct, inverse = np.unique(positions, return_inverse=True)
    if line.dtype.kind in "iuf" and line._layout.largest >= SMALL_BLOCK:
        sample = _random_sample(line)
        stride = line.size / len(sample)
        groups = np.split(distinct, np.flatnonzero(np.diff(distinct) > stride) + 1)
        if len(groups) <= _MOST_BRACKETS:
            found = [_within_bracket(line, group, sample) for group in groups]
            if all([values is not None for values in found]):
                return np.concatenate(found)[inverse, ...]
    return items(sort(line), positions)


def _within_bracket(line: Sharded, positions: Any, sample: Any) -> Any:
    """The order statistics at ascending `positions`, or None if the bracket is of no use."""
    margin = 2 * isqrt(len(sample))  # At least four standard deviations.
    first, last = positions[[0, -1]] * len(sample) // line.size + [-margin, margin]
    low, high = sample[max(first, 0)], sample[min(last, len(sample) - 1)]
    if np.count_nonzero((low <= sample) & (sample <= high)) > last - first + len(sample) // 2:
        return None  # The copies of its ends would be most of the line.
    mesh, block, xp = line._mesh, line._block, line._mesh._backend.xp
    below = block < sample[first] if first > 0 else xp.zeros(len(block), bool)
    has_top = last < len(sample) and sample[last] == sample[last]
    inside = block <= sample[last] if has_top else block == block
    skipped = np.array([int(xp.count_nonzero(below))])
    mesh._transport.all_reduce(skipped, "sum", HOST)
    between = line_of(line, masking.compress(block, inside > below))  # Inside, and not below.
    positions = positions - skipped
    if positions[0] < 0 or positions[-1] >= between.size:
        return None
    return items(sort(even_line(between)), positions)


def _merged(
    kind: type[A], mesh: DeviceMesh, layout: GridLayout, blocks: list[Block], keep_key: bool
) -> list[A]:
    """Lines from `blocks` in `layout`, of which the first is sorted. It empties the list."""
    if mesh.size > 1 and layout.size:
        sizes = deal(mesh, blocks, _split_sorted(kind._make(mesh, layout, blocks[0])))
        # Sorted runs have arrived in the order of their positions, and a stable sort merges them.
        order = mesh._backend.xp.argsort(blocks[0], kind="stable")
        layout = grid_of(line_of(kind._make(mesh, layout, blocks[0]), order, sizes))
        del blocks[: not keep_key]
        for k in range(len(blocks)):
            blocks[k] = blocks[k][order]
        del order
    else:
        del blocks[: not keep_key]
    return [even_line(kind._make(mesh, layout, blocks.pop(0))) for _ in range(len(blocks))]


def _sample_counts(line: Sharded) -> Integers:
    most = min(max(_MOST_IN_ALL // line._mesh.size, _ENOUGH_SAMPLES), _MOST_SAMPLES)
    counts: Integers = np.minimum(np.sqrt(cuts_of(line).sizes).astype(np.int64), most)
    return counts


def _share(line: Sharded, sample: Block, counts: Integers) -> Any:
    """All ranks' samples, on the host."""
    return line._mesh._backend.to_host(replicated(line_of(line, sample, counts))._block)


def _random_sample(line: Sharded) -> Any:
    """Some elements of `line`, sorted, on all ranks' hosts."""
    rank, counts = line._mesh._rank, _sample_counts(line)
    picks = np.random.default_rng(rank).integers(len(line._block), size=counts[rank])
    return np.sort(_share(line, line._block[line._mesh._backend.adopt(picks)], counts))


def _split_sorted(line: Sharded) -> Any:
    """How many elements of this rank's block, which is sorted, go to each rank.

    A splitter is a (value, rank, index): elements of equal value fall before it if they come from
    a lower rank, or from a lower index of its own.
    """
    mesh, backend, counts = line._mesh, line._mesh._backend, _sample_counts(line)
    ordered, lengths = line._block, cuts_of(line).sizes

    def picked(rank: Any, number: Any) -> Any:
        """The index in a rank's block of the sample with that number.

        The ranks are staggered. If all took the same quantiles, their samples would come in
        clumps, and what lies between two clumps would go to one rank.
        """
        phase = (2 * rank + 1) * lengths[rank] // (2 * mesh.size)
        return (number * lengths[rank] + phase) // np.maximum(counts[rank], 1)

    picks = picked(mesh._rank, np.arange(counts[mesh._rank]))
    sample = _share(line, ordered[backend.adopt(picks)], counts)
    chosen = np.argsort(sample, kind="stable")[np.arange(1, mesh.size) * len(sample) // mesh.size]
    ends = counts.cumsum()
    ranks = ends.searchsorted(chosen, "right")
    indices = picked(ranks, chosen - (ends - counts)[ranks])
    left, right = (
        backend.to_host(backend.xp.searchsorted(ordered, backend.adopt(sample[chosen]), side))
        for side in ("left", "right")
    )
    edges = np.select([mesh._rank < ranks, mesh._rank > ranks], [right, left], indices)
    return np.diff(edges, prepend=0, append=len(ordered))


def _partition(block: Block, sample: Any, parts: int, xp: Any) -> list[int]:
    """Rearrange real numbers into `parts` ascending ranges, as a sorted `sample` divides.

    Returns the ranges' sizes. Copies of a splitter divide as its copies in the sample do.
    """
    if parts == 1 or not len(sample):
        return [len(block), *[0] * (parts - 1)]
    middle = len(sample) * (parts // 2) // parts
    splitter = sample[middle]
    first, last = (int(sample.searchsorted(splitter, side)) for side in ("left", "right"))
    is_nan = splitter != splitter
    edge = int(xp.count_nonzero(block == block if is_nan else block < splitter))
    if middle > first:
        ties = len(block) - edge if is_nan else int(xp.count_nonzero(block == splitter))
        edge += ties * (middle - first) // (last - first)
    if 0 < edge < len(block):
        block.partition(edge)
    return [
        *_partition(block[:edge], sample[:middle], parts // 2, xp),
        *_partition(block[edge:], sample[middle:], parts - parts // 2, xp),
    ]
