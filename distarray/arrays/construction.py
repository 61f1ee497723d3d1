"""Ways in and out: from whole arrays and from generated blocks, and back to NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.checking import checked
from distarray.arrays.operands import operand
from distarray.arrays.specs import ShardingSpec, is_sharding, resolve_layout
from distarray.arrays.tracing import traceable
from distarray.backends.host import Block, DType, is_device_array
from distarray.backends.reducers import check_reducible
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh, check_rank, resolve_mesh, unpinned
from distarray.graph.sharded import allocate, assemble, blocks_of
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, volume
from distarray.layout.grid import owned_layout
from distarray.layout.placements import Replicate
from distarray.primitives.movement.redistribution import assign, keep_one_copy


@partial(traceable, creates=True)
@checked
def distribute(
    array: Any, mesh: DeviceMesh | None = None, placements: Any = None, *, root: int | None = None
) -> DistArray:
    """A distributed copy of `array`.

    With ``root=None`` every rank has the same array and copies its own part; nothing is sent. With
    ``root=k`` only rank k needs the array, and scatters it; that is collective.

    Parameters
    ----------
    array : array_like
        The whole array.
    mesh : DeviceMesh, optional
        The ranks that hold the result; by default `default_mesh`.
    placements : sequence of placements, or a spec, optional
        One for each mesh dimension. By default the array is cut as suits its shape.
    root : int, optional
        The one rank that has `array`.

    Examples
    --------
    >>> da.distribute(np.eye(4), placements=[da.Shard(1)]).shape
    (4, 4)
    """
    if not isinstance(placements, ShardingSpec) or is_sharding(placements):
        return place(array, mesh, placements, root)
    result: DistArray = placements.shard(array, mesh, root=root)
    return result


def place(array: Any, mesh: DeviceMesh | None, placements: Any, root: int | None) -> DistArray:
    """`distribute`, whatever the spec's own `shard` does."""
    if isinstance(array, DistArray):
        return array.redistribute(placements, mesh=mesh)
    mesh = resolve_mesh(mesh) if mesh is not None else unpinned(resolve_mesh(None))
    if root is not None:
        return _held_by(array, mesh, check_rank(root, mesh, "root")).redistribute(placements)
    whole = _whole(array, mesh)
    result = empty(mesh, resolve_layout(placements, whole.shape, mesh), whole.dtype)
    assign(result, whole)
    return result


def _whole(array: Any, mesh: DeviceMesh) -> Any:
    if array is None:
        raise ValueError("got None to distribute; with root=k, only rank k needs the array")
    whole = operand(array.A if isinstance(array, np.matrix) else array, mesh)
    whole = whole if isinstance(whole, DistArray) else np.asarray(whole)
    mesh._backend.check_dtype(whole.dtype)
    return whole


def _held_by(array: Any, mesh: DeviceMesh, root: int) -> DistArray:
    blocks = []

    def describe() -> tuple[tuple[int, ...], DType]:
        blocks.append(mesh._backend.adopt(_whole(array, mesh)))
        return blocks[0].shape, blocks[0].dtype

    shape, dtype = from_root(mesh._transport, describe, root)
    return assemble(DistArray, mesh, owned_layout(mesh._shape, shape, root), blocks, dtype)


def broadcast_from_worker0(array: Any, mesh: DeviceMesh | None = None) -> DistArray:
    """Rank 0's array, replicated. Collective; other ranks pass None.

    Parameters
    ----------
    array : array_like or None
        Only rank 0's is read.
    mesh : DeviceMesh, optional
        The ranks that hold the result; by default `default_mesh`.

    Examples
    --------
    >>> values = np.arange(3) if da.default_mesh().rank == 0 else None
    >>> da.broadcast_from_worker0(values).tolist()
    [0, 1, 2]
    """
    mesh = resolve_mesh(mesh)
    return place(array, mesh, [Replicate()] * mesh.ndim, 0)


def empty(mesh: DeviceMesh, layout: Layout, dtype: DType) -> DistArray:
    """An uninitialised array."""
    if layout.partial:
        check_reducible(layout.partial.op, dtype)
    return allocate(DistArray, mesh._arranged(layout.mesh_shape), layout, dtype)


def generate(
    mesh: DeviceMesh, layout: Layout, dtype: DType, fill: Callable[[Block, Box], object]
) -> DistArray:
    """The array of which ``fill(block, box)`` writes each non-empty block. Sends nothing."""
    result = empty(mesh, layout, dtype)
    for box, block in zip(layout.boxes(mesh._rank), blocks_of(result)):
        if volume(box):
            fill(block, box)
    if layout.partial:
        keep_one_copy(result, layout.partial, blocks_of(result))
    return result


@traceable
def to_numpy(value: Any, root: int | None = None) -> Any:
    """`value` as a NumPy array on every rank, or on `root` and None elsewhere.

    Collective if it is a sharded array. Other values are taken to be the same on all ranks.

    Parameters
    ----------
    value : DistArray or array_like
        What to convert.
    root : int, optional
        The one rank that gets the array.

    Examples
    --------
    >>> da.to_numpy(da.arange(3))
    array([0, 1, 2])
    """
    if isinstance(value, (list, tuple)):
        value = operand(value, resolve_mesh(None))
    if isinstance(value, DistArray):
        return value.to_numpy(root)
    if root is not None:
        mesh = resolve_mesh(None)
        if check_rank(root, mesh, "root") != mesh.rank:
            return None
    if is_device_array(value):  # NumPy takes no bfloat16 through DLPack, so CuPy copies its own.
        is_cupys = hasattr(value, "get")
        return value.get(order="A") if is_cupys else np.from_dlpack(value, device="cpu", copy=True)
    return np.asarray(value)
