"""What the engine works on: this rank's blocks, with the layout and mesh that place them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Self, TypeVar

from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, extents
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.strides import Strides, compact

_WRITEABLE = 0x0400
"""NPY_ARRAY_WRITEABLE."""


class BlockList(list[Block]):
    """A rank's blocks under a box layout. It knows the dtype even if there are none."""

    def __init__(self, blocks: Iterable[Block], dtype: DType) -> None:
        super().__init__(blocks)
        self.dtype = dtype


class Sharded:
    """The base of `DistArray`. Only `_block` differs between ranks, unless noted."""

    _mesh: DeviceMesh
    _layout: Layout
    _block: Block
    """Under a grid layout the block (empty if another rank owns all); else a `BlockList`."""
    _strides: Strides = None
    _base: "Self | None" = None
    """For a view, the array that owns the blocks."""
    _storage: Any = None
    """For an array that has views or moved reshapes, the `aliasing.Storage` that lists them."""
    _writeable = True
    _scalar = False
    """Whether this 0-d array stands for a NumPy scalar."""
    _destiny: Any = None
    """For the result of an operator, the next operator, if that is all it will ever meet."""
    _spare = False
    """Whether the running operator may overwrite this operand. This may differ between ranks."""
    _chain: Any = None
    """Under `fuse`, the `fusion.Draft` or `chains.Step` that is yet to compute the block."""
    _exposed = False
    """Whether the program has had the blocks themselves. This may differ between ranks."""

    @classmethod
    def _make(cls, mesh: DeviceMesh, layout: Layout, block: Block) -> Self:
        array = object.__new__(cls)
        array._mesh, array._layout, array._block = mesh, layout, block
        return array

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
        dtype: DType = self._block.dtype
        return dtype


A = TypeVar("A", bound=Sharded)


def blocks_of(x: Sharded) -> list[Block]:
    """This rank's blocks, one for each of its boxes."""
    block = x._block
    if type(block) is BlockList:
        return block
    return [] if x._layout.owners and not x._layout.boxes(x._mesh._rank) else [block]


def placed_blocks(x: Sharded) -> list[tuple[Box, Block]]:
    """Each of this rank's boxes, with its block."""
    return list(zip(x._layout.boxes(x._mesh._rank), blocks_of(x)))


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


def allocate(kind: type[A], mesh: DeviceMesh, layout: Layout, dtype: DType) -> A:
    """An uninitialised array."""
    mesh._backend.check_dtype(dtype)
    blocks = [mesh._backend.empty(extents(box), dtype) for box in layout.boxes(mesh._rank)]
    return assemble(kind, mesh, layout, blocks, dtype)


def map_local(x: A, kernel: Callable[[Block], Block]) -> A:
    """`x` with a shape-preserving `kernel` applied to each block, pending parts included."""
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


class Deferred(Sharded):
    """An array whose blocks are not ready, and get ready on first use.

    An array joins and leaves this class as need be, so that ready ones pay for no check.
    """

    _ready_class: type[Self]
    _task: Callable[[], None]
    _reason: str

    @property
    def _block(self) -> Block:
        self._task()
        undefer(self)
        return vars(self)["_block"]

    @_block.setter
    def _block(self, block: Block) -> None:
        vars(self)["_block"] = block

    @property
    def dtype(self) -> DType:
        dtype: DType = vars(self)["_block"].dtype
        return dtype

    @classmethod
    def _make(cls, mesh: DeviceMesh, layout: Layout, block: Block) -> Self:
        return cls._ready_class._make(mesh, layout, block)


@cache
def _deferred_class(cls: type) -> type:
    return type(cls.__name__, (Deferred, cls), {"_ready_class": cls})


def defer(x: Sharded, task: Callable[[], None], reason: str) -> None:
    """Run `task` before the blocks of `x` are next touched."""
    if not isinstance(x, Deferred):
        kind: type = type(x)
        x.__class__ = _deferred_class(kind)
    vars(x).update(_task=task, _reason=reason)


def undefer(x: Sharded) -> None:
    """Declare the blocks of `x` ready."""
    if isinstance(x, Deferred):
        del x._task, x._reason
        x.__class__ = x._ready_class
