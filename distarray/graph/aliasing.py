"""Keep arrays that NumPy would let share memory in step, even where their blocks do not.

A reshape that has to move data gets blocks of its own, and is *linked* to its source. So is a view
that pending parts do not have. A write to either only marks the other stale; that one catches up
when it is next used. Doing so at the write instead would make communication depend on whether the
other is still alive, which ranks may see differently.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet, ref

from distarray.errors import StaleViewError
from distarray.graph.sharded import A, Deferred, Sharded, blocks_of, defer, undefer
from distarray.layout.strides import Strides

STALE = "out of date: a reshape of it has been written to"

T = TypeVar("T")
Resync = Callable[[Any, Any], None]
"""Copies its second argument into its first."""

linked_ever: set[bool] = set()
"""Empty until an array is first linked, and so until any can be out of date."""

write_hooks: list[Callable[[Sharded], None]] = []
"""While work is being put off: what gets it done before an array that it reads is written to."""


class Storage:
    """One set of blocks: the arrays that view it, and its links to others."""

    def __init__(self, owner: Sharded) -> None:
        self._members = [ref(owner)]
        self._prune_at = 16
        self.links: WeakKeyDictionary[Storage, tuple[Sharded, Resync]] | None = None
        """For each neighbour, our end of the link. It dies with us, and so frees the blocks."""
        self.family: WeakSet[Storage] | None = None
        self._stale = False
        self._source: Storage | None = None

    def add(self, view: Sharded) -> None:
        """List one more array that uses these blocks."""
        self._members.append(ref(view))
        if len(self._members) > self._prune_at:
            self._members = list(map(ref, self._live_members()))
            self._prune_at = 2 * len(self._members) + 16

    def _live_members(self) -> list[Sharded]:
        return [member for weak in self._members if (member := weak()) is not None]

    def outdate_family(self) -> None:
        """Mark all linked storage stale, each with the neighbour to catch up from."""
        sources: dict[Storage, Storage] = {}
        frontier = [self]
        for storage in frontier:
            for neighbour in storage.links or ():
                if neighbour is not self and neighbour not in sources:
                    sources[neighbour] = storage
                    frontier.append(neighbour)
        for storage in self.family or ():
            if storage is not self:
                storage._source, storage._stale = sources.get(storage), True
                for member in storage._live_members():
                    defer(member, storage._catch_up, STALE)

    def _catch_up(self) -> None:
        if not self._stale:
            return
        source = self._source
        if source is None:
            raise StaleViewError(
                "NumPy would show here a write made through another reshape of this array, but "
                "the reshape between the two had to move data and is gone. Keep it in a "
                "variable, or .copy() the reshape if the arrays are meant to be independent"
            )
        source._catch_up()
        assert self.links is not None and source.links is not None
        ours, resync = self.links[source]
        resync(ours, source.links[self][0])
        self._stale, self._source = False, None
        for member in self._live_members():
            undefer(member)


def owner_of(x: Sharded) -> Sharded:
    """The array whose blocks `x` uses."""
    return x if x._base is None else x._base


def _storage_of(x: Sharded) -> Storage:
    owner = owner_of(x)
    if owner._storage is None:
        owner._storage = Storage(owner)
    storage: Storage = owner._storage
    return storage


def as_view(view: A, source: A, strides: Strides) -> A:
    """Record that `view` uses the blocks of `source`."""
    view._base = source if source._base is None else source._base
    view._strides, view._writeable = strides, source._writeable
    _storage_of(source).add(view)
    return view


def link(source: Sharded, copy: Sharded, resync: Resync) -> None:
    """Make the fresh array `copy` behave as a view of `source`."""
    ends = _storage_of(source), _storage_of(copy)
    family = ends[0].family or WeakSet()
    linked_ever.add(True)
    for array, storage, other in zip((source, copy), ends, ends[::-1]):
        if storage.links is None:
            storage.links = WeakKeyDictionary()
        storage.links[other] = array._make(array._mesh, array._layout, array._block), resync
        storage.family = family
        family.add(storage)
    copy._writeable = source._writeable


def catch_up(arrays: Sequence[Sharded]) -> None:
    """Bring `arrays` up to date now. A rank with empty blocks might never touch them."""
    for x in arrays:
        if isinstance(x, Deferred) and x._reason == STALE:
            blocks_of(x)


def become(x: A, other: A) -> None:
    """Turn `x` into `other`, which is not used again. Views of `x` stay views of its old blocks."""
    if _storage_of(other) is not _storage_of(x):
        old = x._make(x._mesh, x._layout, x._block)
        old._writeable, old._exposed = x._writeable, x._exposed
        _replace(x, old)
        _replace(other, x)
    x._layout, x._block, x._strides, x._scalar = other._layout, other._block, other._strides, False


def _replace(leaver: A, heir: A) -> None:
    """Give `heir` the place of `leaver` among the arrays that use its blocks."""
    storage = _storage_of(leaver)
    members = [member for member in storage._live_members() if member is not leaver]
    for member in members:
        if member._base is leaver:
            member._base = heir
    storage._members = [ref(heir), *map(ref, members)]
    heir._base, heir._storage = leaver._base, leaver._storage


def prepare_write(x: Sharded) -> None:
    """Every write to an array's blocks starts with this call. It refuses as NumPy would."""
    if not x._writeable:
        raise ValueError("assignment destination is read-only")
    if write_hooks:
        write_hooks[-1](x)


def expose(x: A) -> A:
    """Note that the program gets the blocks of `x`, and may write to them whenever it likes."""
    owner = owner_of(x)
    if write_hooks and not owner._exposed:
        write_hooks[-1](owner)
    owner._exposed = x._exposed = True
    return x


def written(x: Sharded) -> None:
    """Every write to an array's blocks ends with this call, on all ranks."""
    storage = (x if x._base is None else x._base)._storage
    if storage is not None and storage.family is not None:
        storage.outdate_family()


def is_linked(x: Sharded) -> bool:
    """Whether other blocks have to follow writes to those of `x`."""
    storage = owner_of(x)._storage
    return storage is not None and storage.family is not None


def keep_links(linked: Sequence[Sharded], run: Callable[[], T], made: Sequence[Sharded]) -> T:
    """``run()``, which may write to the blocks of replicated arrays, or add views to `made`.

    NumPy reports neither, so writes are told by the bytes, and views by their addresses.
    """
    backend = linked[0]._mesh._backend
    blocks = [x._block for x in linked]
    before = [backend.to_host(block).tobytes() for block in blocks]
    result = run()
    for x, block, old in zip(linked, blocks, before):
        for view in made:
            if view._base is None and backend.may_overlap(view._block, block):
                writeable = view._writeable and x._writeable
                as_view(view, x, view._strides)._writeable = writeable
        if backend.to_host(block).tobytes() != old:
            written(x)
    return result
