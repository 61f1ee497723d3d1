"""What the engine works on: this rank's blocks, with the layout and mesh that place them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph import backlog, queue
from distarray.graph.storage import DEFERRED, UNSHARED, Storage, settle, storage_of
from distarray.graph.tokens import Token, anchor, token_for
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, extents
from distarray.layout.caches import Cache
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.strides import Strides, compact, memory_order

_WRITEABLE = 0x0400
"""NPY_ARRAY_WRITEABLE."""
_new = object.__new__

NO_HISTORY = [0]
"""The history of all arrays whose lineage is not known. It is never changed."""


class BlockList(list[Block]):
    """A rank's blocks under a box layout. It knows the dtype even if there are none."""

    def __init__(self, blocks: Iterable[Block], dtype: DType) -> None:
        super().__init__(blocks)
        self.dtype = dtype


class Form:
    """All of an array's metadata as one object, by which plans are found. Build with `form_of`."""

    __slots__ = ("dtype", "layout", "mesh", "strides", "subscripts")

    def __init__(self, mesh: DeviceMesh, layout: Layout, strides: Strides, dtype: DType) -> None:
        self.mesh, self.layout, self.strides, self.dtype = mesh, layout, strides, dtype
        self.subscripts: Any = None
        """The cached plans for indexing such an array."""


_forms: Cache[Any, Form] = Cache()


def form_of(mesh: DeviceMesh, layout: Layout, strides: Strides, dtype: DType) -> Form:
    """The form with these contents: nearly always the same object as last time."""
    form = _forms.get(key := (id(mesh), layout, strides, dtype))
    return form or _forms.keep(key, Form(mesh, layout, strides, dtype))


class Sharded:
    """The base of `DistArray`. Only `_held` and `_storage` differ between ranks."""

    __slots__ = (
        *("_mesh", "_layout", "_held", "_storage", "_form", "_base", "_writeable", "_scalar"),
        *("_token", "_history", "_path", "__dict__", "__weakref__"),
    )
    _mesh: DeviceMesh
    _layout: Layout
    _held: Any
    """The block as it is now, or the `Node` that stands for it. Read `_block` instead."""
    _storage: Storage
    _form: Form | None
    """Made when it is first needed, or at once if the strides are not in C order."""
    _base: "Self | None"
    """For a view, the array that owns the blocks."""
    _writeable: bool
    _scalar: bool
    """Whether this 0-d array stands for a NumPy scalar."""
    _token: Token | None
    """None until the queue has used the array, or the array that it is a view of."""
    _history: list[int]
    _path: int
    """With `_history`, how the array was made; see `lineage`."""
    _is_moved_view = False
    """Whether it is a reshape that had to move data. It has no `_base`, so that can be freed."""
    _walk: Any = None
    """Which single elements were read last, so that a loop can fetch ahead. Few arrays have it."""

    @classmethod
    def _make(cls, mesh: DeviceMesh, layout: Layout, block: Block, form: Any = None) -> Self:
        array = _new(cls)
        array._mesh, array._layout, array._held = mesh, layout, block
        array._storage, array._form, array._base = UNSHARED, form, None
        array._writeable, array._scalar, array._token = True, False, None
        array._history, array._path = NO_HISTORY, 0
        return array

    @property
    def _block(self) -> Block:
        """The one way to read: the block, once all that it waits for is done.

        Under a grid layout it is empty if another rank owns all; else it is a `BlockList`.
        """
        if self._storage.pending or queue.written or backlog.changed:
            settle(self)
        return self._held

    def _describe(self, strides: Strides = None) -> Form:
        form = form_of(self._mesh, self._layout, strides, self._held.dtype)
        if form is not self._form:
            self._form, self._token = form, None
        return form

    @property
    def _strides(self) -> Strides:
        return None if self._form is None else self._form.strides

    @_strides.setter
    def _strides(self, strides: Strides) -> None:
        if strides or self._form:
            self._describe(strides)

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The global number of elements."""
        return self._layout.size

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = self._held.dtype
        return dtype


A = TypeVar("A", bound=Sharded)


def token_of(x: Sharded, is_fixed: bool = False) -> Token | None:
    """Work out the token of a grid whose block has elements, and remember it.

    A view counts as one that moves, unless it starts with its storage or `is_fixed` in its place.
    It has no token if its storage is known by another block, as happens under a box layout.
    """
    form, backend = x._form or x._describe(), x._mesh._backend
    if x._storage is DEFERRED:
        x._token = token_for(form, None, x._held.slot)
        return x._token
    storage, owner = storage_of(x), x if x._base is None else x._base
    root, address = backend.locate(x._held)
    if not storage.root:
        owns = type(owner._held) is type(x._held) and id(backend.root(owner._held)) == root
        anchor(storage, (owner if owns else x)._held, backend, owner)
    if storage.root != root:
        return None
    offset = address - storage.address
    x._token = token_for(form, x._held.strides, offset if is_fixed or not offset else None)
    return x._token


def blocks_of(x: Sharded) -> list[Block]:
    """This rank's blocks, one for each of its boxes."""
    return _listed(x, x._block)


def blocks_to_view(x: Sharded) -> list[Block]:
    """The same, but perhaps with writes still queued. Their elements must not be read."""
    if pending := x._storage.pending:
        pending.complete(x)
    return _listed(x, x._held)


def _listed(x: Sharded, block: Block) -> list[Block]:
    if type(block) is BlockList:
        return block
    return [] if x._layout.owners and not x._layout.boxes(x._mesh._rank) else [block]


def placed_blocks(x: Sharded) -> list[tuple[Box, Block]]:
    """Each of this rank's boxes, with its block."""
    return list(zip(x._layout.boxes(x._mesh._rank), blocks_of(x)))


def all_replicated(arrays: Iterable[Sharded]) -> bool:
    """Whether every rank has the whole of each of `arrays`."""
    for x in arrays:  # noqa: SIM110
        if not x._layout.replicated:
            return False
    return True


def is_ready_grid(x: Sharded) -> bool:
    """Whether `x` is a grid that owes no reduction, and is not still in its files."""
    pending = x._storage.pending
    is_grid = type(x._layout) is GridLayout and not x._layout.partial
    return is_grid and not (pending and pending.is_unread)


def grid_of(x: Sharded) -> GridLayout:
    """The layout of an array that is known to form a grid."""
    assert isinstance(x._layout, GridLayout)
    return x._layout


def assemble(
    kind: type[A], mesh: DeviceMesh, layout: Layout, blocks: Sequence[Block], dtype: DType
) -> A:
    """An array from the blocks that fill this rank's boxes. An empty block may be left out."""
    if not isinstance(layout, GridLayout):
        return kind._make(mesh, layout, BlockList(blocks, dtype))
    block = blocks[0] if blocks else mesh._backend.empty(layout.local_shape(mesh._rank), dtype)
    return kind._make(mesh, layout, block)


def allocate(
    kind: type[A], mesh: DeviceMesh, layout: Layout, dtype: DType, strides: Strides = None
) -> A:
    """An uninitialised array."""
    mesh._backend.check_dtype(dtype)
    order, empty = strides and memory_order(layout.shape, strides), mesh._backend.empty_in_order
    blocks = [empty(extents(box), dtype, order) for box in layout.boxes(mesh._rank)]
    result = assemble(kind, mesh, layout, blocks, dtype)
    result._strides = strides
    return result


def with_strides(fresh: A, strides: Strides) -> A:
    """`fresh`, which from now on counts as having `strides`.

    Only a replicated block is made to lie so, since NumPy's own functions will be called on it.
    """
    if strides != fresh._strides:
        queue.store(fresh)
        fresh._strides = strides
    if fresh._layout.replicated and fresh.ndim > 1:
        block, order = fresh._block, memory_order(fresh.shape, strides)
        if not block.transpose(order).flags.c_contiguous:
            fresh._held = fresh._mesh._backend.empty_in_order(block.shape, block.dtype, order)
            fresh._held[...], fresh._storage, fresh._base = block, UNSHARED, None
    return fresh


def map_local(x: A, kernel: Callable[[Block], Block]) -> A:
    """`x` with a shape-preserving `kernel` applied to each block, even if it is partial."""
    if isinstance(x._block, BlockList):
        dtype = kernel(x._mesh._backend.empty((0,) * x.ndim, x.dtype)).dtype
        return x._make(x._mesh, x._layout, BlockList(map(kernel, x._block), dtype))
    return x._make(x._mesh, x._layout, x._mesh._backend.adopt(kernel(x._block)))


def is_writeable(block: Block) -> bool:
    """Whether `block` takes writes."""
    # Asking a result of broadcast_arrays for `flags.writeable` would warn.
    flags = block.flags
    return bool(flags.num & _WRITEABLE if hasattr(flags, "num") else flags.writeable)


def replicate(kind: type[A], mesh: DeviceMesh, array: Any) -> A:
    """A plain array that is the same on all ranks, as a replicated one that shares its memory."""
    block = mesh._backend.adopt(array)
    mesh._backend.check_dtype(block.dtype)
    result = kind._make(mesh, replicated_layout(mesh._shape, block.shape), block)
    if not block.flags.c_contiguous:
        result._strides = compact(block.shape, [step // block.itemsize for step in block.strides])
    if not is_writeable(block):
        result._writeable = False
    return result
