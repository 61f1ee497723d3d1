"""Routes: carry each item to a rank of its own, in rounds that bound what any rank holds.

However many items are bound for one rank, it takes only a fraction of a block at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from math import isqrt, prod
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block
from distarray.comm.runs import Runs
from distarray.comm.transport import Transport
from distarray.layout.boxes import split_evenly

_BATCH_BYTES = 1 << 16
"""Less than this is not worth a round of its own."""
_MOST_BATCHES = 6
_INDEX_BYTES = 8
_REPEAT_BYTES = 1 << 12
"""Less than this is not worth a search for repeats."""


def batch_count(items: int, item_bytes: int) -> int:
    """In how many batches to work through a block, so that temporaries stay small beside it."""
    working = max(item_bytes, _INDEX_BYTES)  # Each item has indices among its temporaries.
    most = _MOST_BATCHES * working // max(item_bytes, 1)
    return max(min(items * working // _BATCH_BYTES, most), 1)


def batches(length: int, count: int) -> list[slice]:
    """``range(length)`` in `count` even parts."""
    return [slice(*cut) for cut in split_evenly((0, length), count)]


def room_for(items: int, item_bytes: int) -> int:
    """How many items a rank takes in a round, if the largest block has so many."""
    return max(items // 4 + items // 32, _BATCH_BYTES // max(item_bytes, 1), 1)


def row_bytes(block: Block) -> int:
    """The bytes of one entry along the first axis."""
    return int(prod(block.shape[1:]) * block.itemsize)


def entries(block: Block, key: Sequence[Block]) -> Block:
    """``block[*key]``."""
    # `take` is the faster, but would first copy all of a block that is not contiguous.
    if len(key) == 1 and block.flags.c_contiguous:
        return block.take(key[0], axis=0)
    return block[tuple(key)]


class Route:
    """Carries each of a rank's items to the member of `group` that `peers` names for it.

    Items arrive sender by sender, in the order of `senders`, and each sender's keep their order.
    At most `room`, which is equal on all members, arrive in a round. Making a route is collective,
    and so is its one use.
    """

    def __init__(
        self,
        group: Transport,
        backend: Backend,
        peers: Block,
        room: int,
        senders: Any = slice(None),
    ) -> None:
        self._group, self._backend = group, backend
        xp = backend.xp
        sent = np.zeros(group.size, np.int64)
        if peers.size:
            sent[:] = backend.to_host(xp.bincount(peers, minlength=group.size))
        received = group.transposed(sent)
        leaving = sent.sum() - sent[group.rank]
        most = np.array([leaving, received.sum() - received[group.rank], received.sum()])
        group.all_reduce(most, "max", HOST)
        self._busiest, self._sent, self._received = int(most[:2].max()), sent, received
        if not self._busiest:
            return
        self._rounds = -(-int(most[2]) // room)
        self._window = -(-int(most[2]) // self._rounds)
        self._outgoing = _starts(sent, slice(None))
        self._incoming = _starts(received, senders)
        self._queued = group.transposed(self._incoming) if self._rounds > 1 else 0 * sent
        """How many items each member receives from other ranks before this rank's arrive."""
        # NumPy sorts narrow integers by radix.
        narrow = peers.astype(np.min_scalar_type(group.size), copy=False)
        self._order = xp.argsort(narrow, kind="stable")

    def _schedule(self) -> Iterator[tuple[Block, Block]]:
        """For each round: which sorted items go to each member, and where each member's land.

        Each is a row of starts and a row of stops.
        """
        for first in range(0, self._rounds * self._window, self._window):
            window = np.array([[first], [first + self._window]])
            going = self._outgoing + (window - self._queued).clip(0, self._sent)
            coming = (self._incoming + self._received * [[0], [1]] - first).clip(0, self._window)
            yield going, coming

    def _arrivals(self, items: Block, going: Block, coming: Block) -> Block:
        count = int((coming[1] - coming[0]).sum())
        arrived = self._backend.empty((count, *items.shape[1:]), items.dtype)
        self._swap(items, going, arrived, coming)
        return arrived

    def _swap(self, source: Block, parts: Block, target: Block, places: Block) -> None:
        sends = Runs(source, parts[1] - parts[0], parts[0])
        receives = Runs(target, places[1] - places[0], places[0])
        self._group.swap_runs(sends, receives, self._backend, self._busiest * row_bytes(source))

    def deliver(self, columns: Sequence[Block], take: Callable[..., object]) -> None:
        """Call `take` on each round's arrivals from `columns`, of which the first holds indices."""
        if not self._busiest:
            take(*columns)
            return
        order = self._order
        ordered = [order, *[entries(column, (order,)) for column in columns[1:]]]
        for part in batches(len(order), batch_count(len(order), order.itemsize)):
            order[part] = columns[0][order[part]]  # In the order's place, which saves a block.
        for going, coming in self._schedule():
            take(*[self._arrivals(column, going, coming) for column in ordered])

    def ask(self, columns: Sequence[Block], answer: Callable[..., Block], out: Block) -> None:
        """Fill `out` with what `answer` makes of each item of `columns`, where that arrives."""
        if not self._busiest:
            if len(out):
                out[...] = answer(*columns)
            return
        ordered = [entries(column, (self._order,)) for column in columns]
        returned = self._backend.empty(out.shape, out.dtype)
        for going, coming in self._schedule():
            asked = [self._arrivals(column, going, coming) for column in ordered]
            self._swap(answer(*asked) if len(asked[0]) else returned[:0], coming, returned, going)
        out[self._order] = returned


def _starts(counts: Block, order: Any) -> Block:
    """Where each member's items begin, if they are laid end to end in `order`."""
    starts = np.empty_like(counts)
    starts[order] = counts[order].cumsum() - counts[order]
    return starts


def ask(
    group: Transport,
    backend: Backend,
    columns: Sequence[Block],
    peers_of: Callable[..., Block],
    answer: Callable[..., Block],
    out: Block,
    largest: int,
) -> None:
    """Fill `out` with answers to the items of `columns`, from the members that `peers_of` names.

    No member has more than `largest` items. One that is repeated in a batch is mostly asked once.
    """
    item_bytes = max(map(row_bytes, (*columns, out)))
    room = room_for(largest, item_bytes)

    def ask_all(items: Sequence[Block], target: Block) -> Block:
        Route(group, backend, peers_of(*items), room).ask(items, answer, target)
        return target

    for part in batches(len(out), batch_count(largest, item_bytes)):
        items, target = [column[part] for column in columns], out[part]
        twins = last_twins(items, item_bytes, backend)
        if twins is None:
            ask_all(items, target)
            continue
        kept = backend.xp.flatnonzero(twins == backend.xp.arange(len(twins)))
        answers = backend.empty((len(kept), *out.shape[1:]), out.dtype)
        target[kept] = ask_all([item[kept] for item in items], answers)
        target[...] = entries(target, (twins,))


def last_twins(columns: Sequence[Block], item_bytes: int, backend: Backend) -> Block | None:
    """For each item, the position of the last equal one, or its own; None if repeats are rare.

    Several columns must be indices into one table. Items meet in a hash table, which takes a few
    passes where a sort would take many; one that loses its slot to another stays by itself.
    """
    xp, first = backend.xp, columns[0]
    count = len(first)
    if count * item_bytes < _REPEAT_BYTES or first.dtype.kind not in "biufmM" or first.itemsize > 8:
        return None
    keys = first.view(f"u{first.itemsize}") if len(columns) == 1 else first
    for column in columns[1:]:
        keys = keys * (int(column.max()) + 1) + column
    # As with birthdays, a sample of some sqrt(count) shows whether half are repeats.
    taken = 8 * isqrt(count)
    sample = xp.sort(xp.concatenate([keys[:taken], keys[taken :: count // taken | 1]]))
    if int(xp.count_nonzero(sample[1:] == sample[:-1])) <= min(count // 8, 128):
        return None
    size, own = 2 * count + 1, xp.arange(count)
    slots = (keys.astype(np.uint64, copy=False) % size).view(np.intp)
    table = backend.empty((size,), own.dtype)
    table[slots] = own
    twins = table[slots]
    xp.copyto(twins, own, where=keys[twins] != keys)
    return twins
