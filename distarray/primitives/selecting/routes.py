"""Routes: carry each item to a rank of its own, in rounds that bound what any rank holds.

However many items are bound for one rank, it takes only a fraction of a block at a time. Items
that are at their rank already are used where they lie, so the cost follows what has to travel.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import isqrt, prod
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block
from distarray.comm.runs import Runs
from distarray.comm.transport import Transport
from distarray.layout.boxes import split_evenly

_MOST_BATCHES = 6
_INDEX_BYTES = 8
_WIDE_BYTES = 16 * _INDEX_BYTES
"""Beside an item of this size, its indices hardly count."""
_REPEAT_BYTES = 1 << 12
"""Less than this is not worth a search for repeats."""
_FEW = 16
"""If fewer than one item in so many leave, the others are handled in long runs."""


def batch_count(items: int, item_bytes: int, backend: Backend) -> int:
    """In how many batches to work through a block, so that temporaries stay small beside it."""
    working = max(item_bytes, _INDEX_BYTES)  # Each item has indices among its temporaries.
    most = _MOST_BATCHES * working // max(item_bytes, 1)
    return max(min(items * working // backend.batch_bytes, most), 1)


def batches(length: int, count: int) -> list[slice]:
    """``range(length)`` in `count` even parts."""
    return [slice(*cut) for cut in split_evenly((0, length), count)]


def tiles(columns: Sequence[Block], backend: Backend) -> list[slice]:
    """Parts of the rows of `columns` for which temporaries stay in cache, and small beside them."""
    count, widest = len(columns[0]), max(*map(row_bytes, columns), _INDEX_BYTES)
    batch = -(-count // batch_count(count, widest, backend))
    step = max(min(backend.tile_elements * min(widest, 4 * _INDEX_BYTES) // widest, batch), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def room_for(items: int, item_bytes: int, backend: Backend) -> int:
    """How many items a rank takes in a round, if the largest block has so many."""
    return max(items // 4 + items // 32, backend.batch_bytes // max(item_bytes, 1), 1)


def row_bytes(block: Block) -> int:
    """The bytes of one entry along the first axis."""
    return int(prod(block.shape[1:]) * block.itemsize)


def entries(block: Block, key: Sequence[Block], out: Block = None) -> Block:
    """``block[*key]``, in `out` if that is given. The indices are in range, and not negative."""
    # `take` is the faster, but would first copy all of a block that is not contiguous.
    takes = len(key) == 1 and block.flags.c_contiguous
    if takes and type(block) is np.ndarray:
        if out is None:
            out = HOST.empty((*key[0].shape, *block.shape[1:]), block.dtype)
        return block.take(key[0], 0, out, "wrap")  # Its default mode would write to a copy first.
    found = block.take(key[0], axis=0) if takes else block[tuple(key)]
    if out is None:
        return found
    out[...] = found
    return out


class Route:
    """Carries each of a rank's items to the member of `group` that `peers` names for it.

    Items arrive sender by sender, in the order of `senders`, and each sender's keep their order.
    A round brings at most `room` from others, which is equal on all members, and one more for each
    item that stays. Of the items for others, only those at the positions `leaving` go, if that is
    given. Making a route is collective, and so is its one use.
    """

    def __init__(
        self,
        group: Transport,
        backend: Backend,
        peers: Block,
        room: int,
        senders: Any = slice(None),
        leaving: Block = None,
    ) -> None:
        self._group, self._backend, self._peers = group, backend, peers
        leaving = backend.xp.flatnonzero(peers != group.rank) if leaving is None else leaving
        self._order, self._sent = _by_peer(leaving, peers, group, backend)
        self._received = received = group.transposed(self._sent)
        most = np.array([len(leaving), received.sum(), len(peers)])
        group.all_reduce(most, "max", HOST)
        most_sent, most_received, most_items = most.tolist()
        self._busiest = max(most_sent, most_received)
        self._rounds = -(-most_received // (room + most_items - most_sent))
        self._window = -(-most_received // self._rounds) if self._rounds else 1
        self._outgoing = _starts(self._sent, slice(None))
        self._incoming = _starts(received, senders)
        self._queued = group.transposed(self._incoming) if self._rounds > 1 else 0 * received
        """How many items each member receives from other ranks before this rank's arrive."""

    def _schedule(self) -> Iterator[tuple[Block, Block]]:
        """For each round: which sorted items go to each member, and where each member's land.

        Each is a row of starts and a row of stops.
        """
        if self._rounds == 1:
            going = self._outgoing, self._outgoing + self._sent
            yield going, (self._incoming, self._incoming + self._received)
            return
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
        self._group.all_to_all(sends, receives, self._backend, self._busiest * row_bytes(source))

    def deliver(
        self, columns: Sequence[Block], take: Callable[..., object], own: Any = None
    ) -> None:
        """Call `take` on the arrivals from `columns`, in parts. The first column holds indices.

        A function `own` is called, when it is their turn, in place of taking the items that stay.
        """
        order, backend = self._order, self._backend
        own = own or partial(take_own, self._peers, self._group.rank, columns, take, backend)
        ordered = [order, *[entries(column, (order,)) for column in columns[1:]]]
        for part in tiles([order], backend):
            order[part] = entries(columns[0], (order[part],))  # In its place, which saves a block.
        before = int(self._incoming[self._group.rank])  # The arrivals that precede its own items.
        for going, coming in self._schedule():
            arrived = [self._arrivals(column, going, coming) for column in ordered]
            count = len(arrived[0])
            if 0 <= before < count:
                _in_tiles([column[:before] for column in arrived], take, backend)
                own()
                arrived = [column[before:] for column in arrived]
            _in_tiles(arrived, take, backend)
            before -= count
            del arrived
        if before >= 0:
            own()

    def ask(self, columns: Sequence[Block], answer: Callable[..., Block], out: Block) -> None:
        """Fill `out` with what `answer` makes of each item of `columns`, where that arrives."""
        for part in tiles([*columns, out], self._backend):
            items = [column[part] for column in columns]
            stays = self._peers[part] == self._group.rank
            answer_where(stays, items, answer, out[part], self._backend)
        self.ask_others(columns, answer, out)

    def ask_others(
        self, columns: Sequence[Block], answer: Callable[..., Block], out: Block
    ) -> None:
        """As `ask`, for the items that leave."""
        if not self._rounds:
            return
        ordered = [entries(column, (self._order,)) for column in columns]
        returned: Block = None
        for going, coming in self._schedule():
            asked = [self._arrivals(column, going, coming) for column in ordered]
            answers = answer(*asked) if len(asked[0]) else out[:0]
            del asked
            if returned is None:  # Made this late, it takes the place of the questions.
                returned = self._backend.empty((len(self._order), *out.shape[1:]), out.dtype)
            self._swap(answers, coming, returned, going)
            del answers
        out[self._order] = returned


def answer_where(
    chosen: Block,
    items: list[Block],
    answer: Callable[..., Block],
    out: Block,
    backend: Backend,
) -> None:
    """Answer the `items` that the mask has `chosen`. The rest of `out` may be overwritten."""
    xp = backend.xp
    others = len(chosen) - int(xp.count_nonzero(chosen))
    if others * _FEW > len(chosen):
        if len(positions := xp.flatnonzero(chosen)):
            out[positions] = answer(*[entries(item, (positions,)) for item in items])
        return
    if others:  # A chosen item stands in for them, which is quicker than closing the gaps.
        gaps, stand_in = xp.flatnonzero(~chosen), int(chosen.argmax())
        items = [item.copy() for item in items]
        for item in items:
            item[gaps] = item[stand_in].copy()
    out[...] = answer(*items)


def take_own(
    peers: Block, rank: int, columns: Sequence[Block], take: Callable[..., object], backend: Backend
) -> None:
    """Call `take` on the items of `columns` whose peer is this `rank`, in order and in parts."""
    for part in tiles(columns, backend):
        mask, items = peers[part] == rank, [column[part] for column in columns]
        others = len(mask) - int(backend.xp.count_nonzero(mask))
        if not others:
            take(*items)
        elif others * _FEW <= len(mask):
            take(*[item[mask] for item in items])
        elif others < len(mask):
            positions = backend.xp.flatnonzero(mask)
            take(*[entries(item, (positions,)) for item in items])


def _in_tiles(columns: Sequence[Block], take: Callable[..., object], backend: Backend) -> None:
    for part in tiles(columns, backend):
        take(*[column[part] for column in columns])


def _by_peer(
    positions: Block, peers: Block, group: Transport, backend: Backend
) -> tuple[Block, Any]:
    """`positions` in the order of the others that `peers` names there, and how many each gets."""
    xp, members, counts = backend.xp, group.size, np.zeros(group.size, np.int64)
    if not len(positions):
        return positions, counts
    peers = entries(peers, (positions[:1] if members == 2 else positions,))
    if (least := int(peers.min())) == int(peers.max()):
        counts[least] = len(positions)
        return positions, counts
    counts[:] = backend.to_host(xp.bincount(peers, minlength=members))
    # NumPy sorts narrow integers by radix.
    order = xp.argsort(peers.astype(np.min_scalar_type(members), copy=False), kind="stable")
    for part in tiles([order], backend):
        order[part] = positions.take(order[part])
    positions[...] = order  # The caller may hold on to them, and one copy is enough.
    return positions, counts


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
    peers = backend.empty((len(out),), np.min_scalar_type(group.size))
    for part in tiles([*columns, out], backend):
        items = [column[part] for column in columns]
        peers[part] = peers_of(*items)
        answer_where(peers[part] == group.rank, items, answer, out[part], backend)
    ask_others(group, backend, columns, peers, answer, out, largest)


def ask_others(
    group: Transport,
    backend: Backend,
    columns: Sequence[Block],
    peers: Block,
    answer: Callable[..., Block],
    out: Block,
    largest: int,
    held_bytes: int = 0,
) -> None:
    """As `ask`, for the items whose `peers` are other members.

    If the answers come from blocks of up to `held_bytes`, temporaries need only be small beside
    those.
    """
    xp, item_bytes = backend.xp, max(map(row_bytes, (*columns, out)))
    scale = max(largest, held_bytes // max(item_bytes, _INDEX_BYTES))
    count, room = batch_count(scale, item_bytes, backend), room_for(scale, item_bytes, backend)
    if item_bytes >= _WIDE_BYTES:  # Only the answers take room, so half a block may travel.
        count, room = min(count, 2), 2 * room
    limit = scale // count * 9 // 8  # So that two halves mostly fit.
    away = xp.not_equal(peers, group.rank, out=backend.empty(peers.shape, np.dtype(bool)))
    for part in _joined_batches(group, away, -(-largest // max(limit, 1)), limit, backend):
        items, target = [column[part] for column in columns], out[part]
        leaving = xp.flatnonzero(away[part])
        twins = last_twins(items, leaving, item_bytes, backend)
        asking = leaving if twins is None else leaving[twins == leaving]
        Route(group, backend, peers[part], room, leaving=asking).ask_others(items, answer, target)
        if twins is not None:
            repeats = xp.flatnonzero(twins != leaving)
            for some in tiles([target[: len(repeats)]], backend):
                target[leaving[repeats[some]]] = entries(target, (twins[repeats[some]],))


def _joined_batches(
    group: Transport, away: Block, count: int, limit: int, backend: Backend
) -> list[slice]:
    """`count` batches, joined while no member sends more than `limit` items. Collective."""
    if count <= 1:
        return [slice(None)]
    parts = batches(len(away), count)
    loads = np.array([int(backend.xp.count_nonzero(away[part])) for part in parts])
    group.all_reduce(loads, "max", HOST)
    joined: list[slice] = []
    room = 0
    for part, load in zip(parts, loads.tolist()):
        if load > room:
            joined.append(part)
            room = limit
        elif load:
            joined[-1] = slice(joined[-1].start, part.stop)
        room -= load
    return joined


def last_twins(
    columns: Sequence[Block], positions: Block, item_bytes: int, backend: Backend
) -> Block | None:
    """For each of `positions`, the last of them with an equal item; None if repeats are rare.

    Several columns must be indices into one table. Items meet in a hash table, which takes a few
    passes where a sort would take many; one that loses its slot to another stays by itself.
    """
    xp, first, count = backend.xp, columns[0], len(positions)
    if count * item_bytes < _REPEAT_BYTES or first.dtype.kind not in "biufmM" or first.itemsize > 8:
        return None

    def keys_at(chosen: Block) -> Block:
        keys, *others = [entries(column, (chosen,)) for column in columns]
        for column in others:
            keys = keys * (int(column.max()) + 1) + column
        return keys.view(f"u{keys.itemsize}")

    def repeats(chosen: Block) -> int:
        sample = xp.sort(keys_at(chosen))
        return int(xp.count_nonzero(sample[1:] == sample[:-1]))

    # The search costs about as much as sending 32 bytes, so narrow items must recur more often.
    times, taken = 1 + 32 // max(item_bytes, _INDEX_BYTES), min(8 * isqrt(count), count)
    # As with birthdays, a sample of some sqrt(count) shows that, unless repeats lie side by side.
    scattered = repeats(positions[:: count // taken | 1]) > min(32 * times, taken // 2)
    if not (scattered or (taken - repeats(positions[:taken])) * (times + 1) < taken):
        return None
    keys, size = keys_at(positions), 2 * count + 1
    own = xp.arange(count, dtype=np.min_scalar_type(-count))
    slots = (keys.astype(np.uint64, copy=False) % size).view(np.intp)
    table = backend.empty((size,), own.dtype)
    table[slots] = own
    twins = table[slots]
    del table, slots
    xp.copyto(twins, own, where=keys[twins] != keys)
    return positions.take(twins)
