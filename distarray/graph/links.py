"""Keep arrays that NumPy would let share memory in step, even where their blocks do not.

A reshape that has to move data gets blocks of its own, and is *linked* to its source. So is a view
that partial arrays do not have. Linked storage forms a tree with one version number, which each
write raises. Storage that is behind catches up when it is next used. Doing so at the write instead
would make communication depend on what is still alive, which ranks may see differently.

A write through ``to_local()`` is one that other ranks know nothing of, so it cannot be followed.
The rank that made it finds it by a checksum, and refuses to use the storage that has missed it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeVar
from weakref import WeakSet
from zlib import crc32

from distarray.errors import StaleViewError
from distarray.graph.loans import is_on_loan
from distarray.graph.sharded import Sharded, blocks_of, map_local
from distarray.graph.storage import Pending, as_view, storage_of
from distarray.layout.strides import reshaped_strides

T = TypeVar("T")
Resync = Callable[[Any, Any], None]
"""Copies its second argument into its first."""

_UNSEEN = (
    "this array shares its elements with another through a reshape that had to move data, and that "
    "one's block was written to directly, as through to_local(), which other ranks cannot see. "
    "After such a write to x, run `x[...] = x` on all ranks; or reshape a copy()"
)


@dataclass(eq=False)
class _Node:
    """One storage's place in the tree. It refers to its parent, but not to its children."""

    whole: Sharded
    """All of the storage's blocks."""
    version: int
    unseen: int = 0
    """How many of the tree's unseen writes it has."""
    parent: "_Node | None" = None
    source: Any = None
    """The parent's side of the link."""
    resync: Any = None
    children: WeakSet["_Node"] = field(default_factory=WeakSet)
    in_use: bool = True
    """Whether any array still has the storage."""
    reshaped: Any = None
    """For a reshape that moved data: its shape and strides."""
    is_repeat: bool = False
    """Whether it is a reshape of the whole of its parent, which is a reshape too."""

    def path_to_root(self) -> list["_Node"]:
        path = [self]
        while (parent := path[-1].parent) is not None:
            path.append(parent)
        return path

    def checksum(self) -> list[int]:
        to_host = self.whole._mesh._backend.to_host
        return [crc32(to_host(block).tobytes()) for block in blocks_of(self.whole)]

    def is_on_loan(self) -> bool:
        root = self.whole._mesh._backend.root
        return any([is_on_loan(id(root(block))) for block in blocks_of(self.whole)])


class _Tree:
    def __init__(self, root: _Node) -> None:
        self.root = root
        self.latest = root
        """Where the last write went."""
        self.in_use = 0
        """How many of its nodes are."""
        self.unseen = 0
        """How many times this rank has found blocks that the program wrote to directly."""
        self.watched: dict[_Node, list[int]] = {}
        """The checksums of the nodes that the program could write to directly."""

    def catch_up(self, node: _Node) -> None:
        """Pass the latest write along the tree to `node`. Collective."""
        version = self.latest.version
        down, up = node.path_to_root(), self.latest.path_to_root()
        path = {*down} ^ {*up}
        while down and up and down[-1] is up[-1]:
            turn = down.pop()
            up.pop()
        path.add(turn)
        unseen = min([each.unseen for each in path if each.version == version])
        for each in up:
            if each.parent and each.parent.version != version:
                each.resync(each.source, each.whole)
                each.parent.version, each.parent.unseen = version, unseen
        for each in reversed(down):
            if each.version != version:
                each.resync(each.whole, each.source)
                each.version, each.unseen = version, unseen
        for each in path:
            self.watch_if_on_loan(each)
        self.prune()

    def watch_if_on_loan(self, node: _Node) -> None:
        if node.is_on_loan():
            self.watched[node] = node.checksum()
        else:
            self.watched.pop(node, None)

    def find_unseen_writes(self, besides: _Node | None = None) -> None:
        for node in [each for each in self.watched if each is not besides]:
            if (now := node.checksum()) != self.watched[node]:
                if node.version == self.latest.version and node.unseen == self.unseen:
                    node.unseen += 1
                self.unseen += 1
                self.watched[node] = now
            if not node.is_on_loan():
                del self.watched[node]

    def prune(self) -> None:
        """Free the roots that no write can pass through any more. This changes no message."""
        while not self.root.in_use and len(children := list(self.root.children)) == 1:
            (child,) = children
            if child.version < self.root.version or (child.is_repeat and child.in_use):
                return
            if self.latest is self.root:
                self.latest = child
            child.parent = child.source = None
            self.root = child


class Link(Pending):
    """The storage is one of a tree."""

    def __init__(self, tree: _Tree, node: _Node) -> None:
        self.tree, self.node = tree, node
        tree.in_use += 1

    def __del__(self) -> None:
        self.node.in_use = False
        self.tree.in_use -= 1
        self.tree.prune()

    def delay(self) -> str | None:
        behind = self.node.version != self.tree.latest.version
        return "out of date: a reshape of it has been written to" if behind else None

    def complete(self, x: Any) -> None:
        tree, node = self.tree, self.node
        if node.version != tree.latest.version:
            tree.find_unseen_writes()
            tree.catch_up(node)
        elif tree.watched:
            tree.find_unseen_writes(besides=node)
        if node.unseen != tree.unseen:
            raise StaleViewError(_UNSEEN)
        # Calls on linked storage are not replayed, so the last in use leaves the tree. A reshape
        # stays, since its place decides how later reshapes catch up, and ranks must agree on that.
        if tree.in_use == 1 and node is tree.root and not (node.reshaped or x._layout.replicated):
            x._storage.pending, x._storage.version = None, node.version

    def note_write(self) -> None:
        self.node.version, self.tree.latest = self.tree.latest.version + 1, self.node
        self.tree.watched.pop(self.node, None)  # The others will copy whatever it holds.

    def note_loan(self) -> None:
        if self.tree.in_use > 1 and self.node not in self.tree.watched:
            self.tree.watched[self.node] = self.node.checksum()


def _unlinked(x: Sharded) -> Sharded:
    """The blocks of `x`, as an array that does not keep its storage in use, or freeze with it."""
    return map_local(x, itemgetter(...))


def link(source: Sharded, copy: Sharded, resync: Resync, *, reshaped: bool = False) -> None:
    """Make the fresh array `copy` behave as a view of `source`.

    `reshaped` says that it is a reshape which moved data. In ``u = u.reshape(...)`` each of those
    is linked to the first, and not to the one before it, so that those between can be freed.
    """
    near, storage = _unlinked(source), storage_of(source)
    if not isinstance(storage.pending, Link):
        base = source._base
        whole = _unlinked(base) if base is not None and base._storage is storage else near
        root = _Node(whole, storage.version)
        storage.pending = Link(_Tree(root), root)
    tree, parent = storage.pending.tree, storage.pending.node
    tree.find_unseen_writes()
    tree.watch_if_on_loan(parent)
    node = _Node(_unlinked(copy), parent.version, parent.unseen, parent, near, resync)
    if reshaped:
        node.reshaped, node.is_repeat = (copy.shape, copy._strides), _is_all_of(source, parent)
    if node.is_repeat and parent.is_repeat:
        assert parent.parent is not None
        parent = node.parent = parent.parent
        node.source = parent.whole
    parent.children.add(node)
    storage_of(copy).pending, copy._writeable = Link(tree, node), source._writeable
    tree.prune()


def _is_all_of(x: Sharded, node: _Node) -> bool:
    """Whether `node` is a reshape that moved data, and `x` has all its elements in their order."""
    whole = node.whole
    if not node.reshaped or (x._mesh, x.size, x.dtype) != (whole._mesh, whole.size, whole.dtype):
        return False
    shape, strides = node.reshaped
    return reshaped_strides(shape, strides, x.shape) == (True, x._strides)


def version_of(x: Sharded) -> int:
    """A number that changes, on all ranks alike, with each write that reaches `x`."""
    storage = storage_of(x)
    link = storage.pending
    return link.tree.latest.version if isinstance(link, Link) else storage.version


def tree_of(x: Sharded) -> object | None:
    """The tree of storage that `x` is linked with, or None if it has no links."""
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
