"""Ghosts: the scattered entries of a sharded axis that a rank needs again and again.

Which they are is worked out once. After that each use is one message to and from each neighbour.
"""

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.comm.transport import Transport
from distarray.layout.grid import Split


class Ghosts:
    """A plan for the first axis of host blocks that `split` cuts among `group`, in rank order.

    A rank's *extended* block has its own entries and the ghosts, all in the order of the axis.
    Making the plan, and each use of it, is collective.
    """

    def __init__(self, group: Transport, split: Split, needed: Block) -> None:
        self._group, (self._start, self._stop) = group, split.cuts[group.rank]
        # With many distinct values, a sort is far quicker than the hash table of np.unique.
        remote = np.sort(needed[(needed < self._start) | (needed >= self._stop)])
        self._remote = remote[np.diff(remote, prepend=-1) > 0]
        edges = self._remote.searchsorted(np.append(0, split.cuts.stops))
        below, count = int(edges[group.rank]), self._stop - self._start
        self._own, self.length = slice(below, below + count), count + len(self._remote)

        asking = np.diff(edges)
        asked = group.transposed(asking)
        spans = {k: (int(edges[k]), int(edges[k + 1])) for k in asking.nonzero()[0].tolist()}
        self._lent = {k: np.empty(asked[k], np.int64) for k in asked.nonzero()[0].tolist()}
        """For each peer, which of this rank's own entries it needs."""
        self._swap(
            {
                k: self._remote[a:b].astype(np.int64) - split.cuts[k][0]
                for k, (a, b) in spans.items()
            },
            self._lent,
        )
        shifts = {k: count * (k > group.rank) for k in spans}
        self._places = {k: slice(a + shifts[k], b + shifts[k]) for k, (a, b) in spans.items()}
        """For each peer, where its entries lie in the extended block."""

    def _swap(self, sends: dict[int, Block], receives: dict[int, Block]) -> None:
        if self._group.size > 1:
            mail = [{k: [x] for k, x in side.items() if x.size} for side in (sends, receives)]
            self._group.send_receive(mail[0], mail[1], HOST)

    def renumbered(self, indices: Block) -> Block:
        """Where `indices`, all of which were needed, lie in the extended block. Local."""
        places = indices + (self._own.start - self._start)
        remote = np.flatnonzero((indices < self._start) | (indices >= self._stop))
        above = (indices[remote] >= self._stop) * (self._stop - self._start)
        places[remote] = self._remote.searchsorted(indices[remote]) + above
        return places

    def extend(self, block: Block) -> Block:
        """The extended block, for reading."""
        extended = block
        if self._places:
            extended = HOST.empty((self.length, *block.shape[1:]), block.dtype)
            extended[self._own] = block
        sends = {k: block[entries] for k, entries in self._lent.items()}
        self._swap(sends, {k: extended[place] for k, place in self._places.items()})
        return extended

    def extend_ragged(self, lengths: Block, *packed: Block) -> list[Block]:
        """As `extend`, but entry k is a run of ``lengths[k]`` items in each array of `packed`.

        Returns the extended lengths, and then the extended arrays.
        """
        starts, results = np.append(0, lengths.cumsum()), [self.extend(lengths)]
        edges = np.append(0, results[0].cumsum())
        lent = {k: runs(starts[entries], lengths[entries]) for k, entries in self._lent.items()}
        for items in packed:
            results.append(extended := np.empty(edges[-1], items.dtype))
            extended[edges[self._own.start] : edges[self._own.stop]] = items
            receives = {
                k: extended[edges[p.start] : edges[p.stop]] for k, p in self._places.items()
            }
            self._swap({k: items[chosen] for k, chosen in lent.items()}, receives)
        return results

    def accumulate(self, extended: Block) -> Block:
        """The adjoint of `extend`: each ghost is added to its owner's entry, in `extended`."""
        block, rest = extended[self._own], extended.shape[1:]
        receives = {k: np.empty((len(e), *rest), block.dtype) for k, e in self._lent.items()}
        self._swap({k: extended[place] for k, place in self._places.items()}, receives)
        for k, terms in receives.items():
            block[self._lent[k]] += terms
        return HOST.copy(block) if self._places else block


def runs(starts: Block, lengths: Block) -> Block:
    """The ranges of `lengths` that begin at `starts`, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
