"""A rank's part of an array whose first axes are indexed, and who holds the other parts.

Indices come as *columns*: a vector for each indexed axis. They are surveyed a tile at a time. Its
extremes show that a tile is all local, and so in bounds too. Only other tiles need a closer look.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.graph.sharded import Sharded
from distarray.layout.cuts import Integers
from distarray.layout.plans.routes import Directory
from distarray.primitives.selecting.bounds import check_index, from_start, greatest
from distarray.primitives.selecting.routes import answer_where, entries, tiles

_FEW_EDGES = 16
"""Up to here, comparing indices with every edge beats a binary search, which cannot vectorise."""


class Table:
    """The block of `x`, for indices into the axes that messages call `axes`. All is local."""

    def __init__(self, x: Sharded, axes: Sequence[int], holders: Directory) -> None:
        self.group = x._mesh._group(holders.dims)
        """The ranks among which the entries are to be found."""
        self._block, self._backend, self._holders = x._block, x._mesh._backend, holders
        self._axes, self._lengths = axes, x.shape[: len(axes)]
        (box,) = x._layout.boxes(x._mesh._rank) or [((0, 0),) * len(axes)]
        self._cuts = box[: len(axes)]
        self._copies: dict[int, Block] = {}
        """The columns that are not the caller's any more, and so may be written to."""

    def locate(self, key: Sequence[Block]) -> tuple[Block, tuple[Block, ...]]:
        """The block, and `key` as an index into it: one array if it can be, which is faster."""
        return self._merged([self._shifted(k, index) for k, index in enumerate(key)])

    def _shifted(self, k: int, index: Block) -> Block:
        start = self._cuts[k][0]  # Strided indices are packed too, which speeds up later passes.
        return index - start if start or not index.flags.c_contiguous else index

    def _merged(self, local: Sequence[Block]) -> tuple[Block, tuple[Block, ...]]:
        block, depth = self._block, len(local)
        if depth == 1 or not block.flags.c_contiguous:
            return block, tuple(local)
        flat = local[0]
        for index, length in zip(local[1:], block.shape[1:]):
            flat = flat * length
            flat += index
        return block.reshape(prod(block.shape[:depth]), *block.shape[depth:]), (flat,)

    def checked(self, key: Sequence[Block]) -> list[Block]:
        """`key`, whose arrays may have any shapes, counted from the start; or `IndexError`."""
        whole = list(key)
        if all([index.size for index in key]):
            self._is_local(whole, slice(None))
        return whole

    def peers(self, columns: list[Block]) -> Block:
        """The member of `group` that holds each entry, or `IndexError`.

        A column with negative indices is replaced, in the list, by one that counts from the start.
        """
        peers = self._new_peers(columns)
        for _ in self._survey(columns, peers):
            pass
        return peers

    def read(self, columns: list[Block], out: Block) -> Block:
        """As `peers`, and put this rank's entries in `out`. The rest of that gets any values."""
        peers = self._new_peers(columns)
        for part, is_local in self._survey(columns, peers):
            local = [self._shifted(k, column[part]) for k, column in enumerate(columns)]
            target, stays = out[part], peers[part] == self.group.rank
            if not self._block.flags.c_contiguous:
                for some in tiles([target], self._backend):
                    key = [index[some] for index in local]
                    answer_where(stays[some], key, self._entries, target[some], self._backend)
            elif is_local or stays.any():
                # The others' entries are quicker read in vain, at the block's edge, than skipped.
                block, (flat,) = self._merged(local)
                entries(block, [flat if is_local else flat.clip(0, len(block) - 1)], target)
        return peers

    def _entries(self, *local: Block) -> Block:
        return entries(self._block, local)

    def _new_peers(self, columns: Sequence[Block]) -> Block:
        return self._backend.empty((len(columns[0]),), np.min_scalar_type(self.group.size))

    def _survey(self, columns: list[Block], peers: Block) -> Iterator[tuple[slice, bool]]:
        """Fill in `peers`. Yields each part while it is in cache, and whether it `_is_local`."""
        for part in tiles(columns[: len(self._axes)], self._backend):
            is_local = self._is_local(columns, part)
            peers[part] = self.group.rank if is_local else self._holders.base
            for axis, edges, steps in () if is_local else self._holders.axes:
                _add_steps(peers[part], columns[axis][part], edges, steps, self._backend.xp)
            yield part, is_local

    def _is_local(self, columns: list[Block], part: slice) -> bool:
        """Whether a `part` of the columns names only the block's entries, from the start."""
        is_local = True
        for k, (start, stop) in enumerate(self._cuts):
            top = greatest(index := self._backend.xp.ascontiguousarray(columns[k][part]))
            if top >= self._lengths[k]:
                self._count_from_start(columns, k, part)
            is_local = is_local and top < stop and not (start and int(index.min()) < start)
        return is_local

    def _count_from_start(self, columns: list[Block], k: int, part: slice) -> None:
        """Replace the negative indices in a `part` of column `k`, or raise `IndexError`."""
        index, length = columns[k][part], self._lengths[k]
        for extreme in (index.max(), index.min()):
            check_index(int(extreme), self._axes[k], length)
        if columns[k] is not self._copies.get(k):
            columns[k] = self._copies[k] = self._backend.copy(columns[k])
        columns[k][part] = from_start(index, length)


def _add_steps(peers: Block, index: Block, edges: Integers, steps: Integers, xp: Any) -> None:
    """Add to each of `peers` the step of the cut that its `index` falls in."""
    if len(edges) > 1:  # Neighbouring indices lie between a few edges, however many there are.
        first, last = edges.searchsorted([int(index.min()), int(index.max())], "right")
        edges, steps = edges[first:last], steps[first : last + 1]
    if len(edges) > _FEW_EDGES:
        cuts = xp.searchsorted(xp.asarray(edges, np.intp), index, "right")
        peers += xp.asarray(steps, peers.dtype).take(cuts)
        return
    if steps[0]:
        peers += int(steps[0])
    for edge, (before, after) in zip(edges.tolist(), pairwise(steps.tolist())):
        beyond = (index >= edge).view(np.uint8)
        # Unsigned sums wrap round, so a step down is a long step up.
        rise = (after - before) % (1 << 8 * peers.itemsize)
        peers += beyond if rise == 1 else beyond * peers.dtype.type(rise)
