"""What an array and its views share, and the one way to write to them."""

from collections.abc import Callable
from typing import Any, TypeVar

from distarray.backends.host import Block
from distarray.graph import backlog, queue
from distarray.graph.tokens import Storage as Storage
from distarray.layout.strides import Strides
from distarray.supervision.solo import refuse_sharded, solo

T = TypeVar("T")


class Pending:
    """The reason why blocks may not be ready, and the way to make them ready."""

    is_unread = False
    """Whether this is an `unread.Unread`."""

    def delay(self) -> str | None:
        """What the blocks are waiting for, in words, if that involves other ranks."""
        return None

    def complete(self, x: Any) -> None:
        """Make the blocks of `x` ready."""
        queue.store(x)

    def note_write(self) -> None:
        """The blocks have been written to."""

    def note_loan(self) -> None:
        """The program can write to the blocks unseen from now on."""


UNSHARED = Storage()
"""The storage of all arrays that are ready and have never had a view."""
DEFERRED = Storage(Pending())
"""The storage of all arrays that are not computed yet. Taking a view computes them."""


class InFlight(Pending):
    """The blocks are being received."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish

    def delay(self) -> str:
        return "pending: an asynchronous redistribution is in flight"

    def complete(self, x: Any) -> None:
        self._finish()
        x._storage.pending = None


def _held_blocks(x: Any) -> list[Block]:
    return x._held if isinstance(x._held, list) else [x._held]


def _roots(x: Any) -> list[int]:
    if x._token is not None:
        return [x._storage.root]
    return list(map(id, map(x._mesh._backend.root, _held_blocks(x))))


def is_written(x: Any) -> bool:
    """Whether a queued write may change the blocks of `x`."""
    if x._token is not None:
        return x._storage.root in queue.written
    return not queue.written.isdisjoint(_roots(x))


def settle(x: Any, index: Any = None) -> None:
    """Do whatever the blocks of `x` wait for. It is collective only if they are out of date.

    With an `index`, only that part of this rank's one block is sure to be ready.
    """
    if pending := x._storage.pending:
        pending.complete(x)
    if queue.written and is_written(x):
        queue.run()
    if backlog.changed:
        queue.catch_up(_held_blocks(x) if index is None else [x._held[index]])


def release(x: Any) -> None:
    """Make the blocks of `x` ready, and run all deferred work that has yet to read them."""
    if pending := x._storage.pending:
        pending.complete(x)
    if queue.ops:
        queue.free(_roots(x))
    if backlog.passes:
        queue.catch_up((), _held_blocks(x))


def check_writeable(x: Any) -> None:
    """Refuse as NumPy would."""
    if not x._writeable:
        raise ValueError("assignment destination is read-only")


class writing:
    """The one way to write: all ranks do it to the blocks of `x` inside ``with writing(x):``.

    What is read in there must not be deferred until after it.
    """

    __slots__ = ("_array",)

    def __init__(self, x: Any) -> None:
        self._array = x

    def __enter__(self) -> None:
        check_writeable(self._array)
        if solo.get():
            refuse_sharded(self._array)
        release(self._array)

    def __exit__(self, *_: object) -> None:
        note_write(self._array._storage)


def note_write(storage: Storage) -> None:
    """Count a write, which may be a deferred one."""
    storage.version += 1
    if storage.pending:
        storage.pending.note_write()


def write(x: Any, index: Any, value: Any, stand_in: Any = None) -> None:
    """Assign to this rank's block, inside `writing` if that has anything to do.

    A rank that lacks the element assigns to a `stand_in`, and so raises if the others do.
    """
    if x._storage.pending or queue.ops or backlog.passes or not x._writeable or solo.get():
        with writing(x):
            (x._held if stand_in is None else stand_in)[index] = value
    else:
        (x._held if stand_in is None else stand_in)[index] = value
        x._storage.version += 1


def storage_of(x: Any) -> Storage:
    """The storage of `x`, made its own so that it can be shared."""
    if x._storage is DEFERRED:
        queue.store(x)
    if x._storage is UNSHARED:
        x._storage = Storage()
    storage: Storage = x._storage
    return storage


def as_view(view: Any, source: T, strides: Strides) -> T:
    """Record that `view` uses the blocks of `source`."""
    owner: Any = source
    view._storage, view._base = storage_of(owner), owner if owner._base is None else owner._base
    view._strides, view._writeable = strides, owner._writeable
    made: T = view
    return made


def become(x: Any, other: Any) -> None:
    """Turn `x` into `other`, which is not used again. Views of `x` stay views of its old blocks."""
    storage_of(x)  # No queued work may be left to fill it.
    x._storage = storage_of(other)
    x._layout, x._held, x._form, x._scalar = other._layout, other._held, other._form, False
    x._token = x._walk = None
