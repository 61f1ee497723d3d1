"""Keep arrays that NumPy would let share memory in step, even where their blocks do not.

A reshape that has to move data gets blocks of its own, and is *linked* to its source. So is a view
that partial arrays do not have. Linked storage forms a tree with one version number, which each
write raises. Storage that is behind catches up when it is next used. Doing so at the write instead
would make communication depend on what is still alive, which ranks may see differently.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import finalize, ref

from distarray.graph.sharded import Sharded
from distarray.graph.storage import Pending, as_view, storage_of

T = TypeVar("T")
Resync = Callable[[Any, Any], None]
"""Copies its second argument into its first."""


@dataclass(eq=False)
class _Node:
    """One storage's place in the tree. It holds its way to the root, and nothing holds its own."""

    version: int
    parent: "_Node | None" = None
    ends: Any = None
    """The blocks on the parent's side of the link, and those on this side."""
    resync: Any = None
    children: int = 0


@dataclass(eq=False)
class _Tree:
    latest: _Node
    """Where the last write went."""


class Link(Pending):
    """The storage is one of a tree."""

    def __init__(self, tree: _Tree, node: _Node) -> None:
        self.tree, self.node = tree, node

    def delay(self) -> str | None:
        behind = self.node.version != self.tree.latest.version
        return "out of date: a reshape of it has been written to" if behind else None

    def complete(self, x: Any) -> None:
        latest = self.tree.latest
        if self.node.version == latest.version:
            return
        down, up = _path_to_root(self.node), _path_to_root(latest)
        while down and up and down[-1] is up[-1]:
            del down[-1], up[-1]
        for node in up:
            if node.parent and node.parent.version != latest.version:
                node.resync(*node.ends)
                node.parent.version = latest.version
        for node in reversed(down):
            if node.version != latest.version:
                node.resync(*reversed(node.ends))
                node.version = latest.version

    def note_write(self) -> None:
        self.node.version, self.tree.latest = self.tree.latest.version + 1, self.node


def _path_to_root(node: _Node | None) -> list[_Node]:
    return [] if node is None else [node, *_path_to_root(node.parent)]


def link(source: Sharded, copy: Sharded, resync: Resync) -> None:
    """Make the fresh array `copy` behave as a view of `source`."""
    ends = [x._make(x._mesh, x._layout, x._block) for x in (source, copy)]
    storage = storage_of(source)
    first = not isinstance(storage.pending, Link)
    if not isinstance(storage.pending, Link):
        storage.pending = Link(_Tree(root := _Node(0)), root)
    tree, parent = storage.pending.tree, storage.pending.node
    node = _Node(parent.version, parent, ends, resync)
    parent.children += 1
    if first:
        finalize(storage, _free_root, ref(node)).atexit = False
    storage_of(copy).pending, copy._writeable = Link(tree, node), source._writeable


def _free_root(only_child: Callable[[], _Node | None]) -> None:
    """Nothing can reach the root's blocks any more, unless the way to a sibling leads through."""
    node = only_child()
    if node and node.parent and node.parent.children == 1 and node.version >= node.parent.version:
        node.parent = node.ends = None


def tree_of(x: Sharded) -> object | None:
    """What all storage that is linked with that of `x` has in common; None if there is none."""
    pending = x._storage.pending
    return pending.tree if isinstance(pending, Link) else None


def catch_up(arrays: Iterable[Sharded]) -> None:
    """Bring `arrays` up to date now. A rank with empty blocks might never touch them."""
    for x in arrays:
        if type(pending := x._storage.pending) is Link:
            pending.complete(x)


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
        if x._storage.pending and backend.to_host(block).tobytes() != old:
            x._storage.pending.note_write()
    return result
