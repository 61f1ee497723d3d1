"""Hand arrays to PyTorch's `DTensor`, and take them back.

PyTorch cuts 7 rows over three ranks as 3, 3, 1, where distarray cuts 3, 2, 2. So one library's
blocks under the other's placements are another array.
"""

from collections.abc import Sequence
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import torch
from torch.distributed import tensor as dtensors

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh, default_mesh
from distarray.errors import LayoutError, MeshError
from distarray.graph.sharded import is_writeable
from distarray.layout.box_layout import Layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Shape, extents, volume, whole
from distarray.layout.grid import GridLayout, PartialDims, coordinates
from distarray.layout.placements import Partial, Replicate, Shard
from distarray.layout.strides import memory_order
from distarray.primitives.movement.meshes import onto
from distarray.primitives.movement.redistribution import redistribute

__all__ = ["from_dtensor", "to_dtensor"]

_SHARED_REDUCTIONS = ("sum", "max", "min")


def _torch_coordinates(device_mesh: Any, mesh: DeviceMesh) -> tuple[tuple[int, ...], ...]:
    """Where each rank of `mesh` is in PyTorch's mesh. The two need not number processes alike."""
    own = tuple(device_mesh.get_coordinate() or ())
    found = tuple(mesh.collective.all_gather_objects(own))
    if sorted(found) != list(coordinates(tuple(device_mesh.shape))):
        raise MeshError(
            f"{mesh!r} and PyTorch's mesh of shape {tuple(device_mesh.shape)} must have the same "
            f"processes, but the former's are at {list(found)} in the latter"
        )
    return found


def _chunk(shape: Shape, placements: Sequence[Any], counts: Shape, at: Sequence[int]) -> Box:
    box = list(whole(shape))
    for placement, count, k in zip(placements, counts, at):
        if type(placement) is dtensors.Shard:
            start, stop = box[placement.dim]
            size = -(-(stop - start) // count)
            box[placement.dim] = min(start + k * size, stop), min(start + (k + 1) * size, stop)
    return tuple(box)


def _layout(
    shape: Shape, placements: Sequence[Any], device_mesh: Any, mesh: DeviceMesh, found: Any
) -> Layout:
    """What PyTorch means by `placements`, as a layout on `mesh`."""
    boxes = [[_chunk(shape, placements, tuple(device_mesh.shape), at)] for at in found]
    layout = simplest_layout(mesh.shape, shape, boxes)
    if dims := tuple([dim for dim, each in enumerate(placements) if each.is_partial()]):
        assert isinstance(layout, GridLayout)
        return layout.replace(partial=PartialDims(placements[dims[0]].reduce_op, dims))
    return layout


def _torch_placements(x: DistArray, ndim: int, aligned: bool) -> list[Any]:
    if x._layout.replicated or not x.ndim:
        cut = dtensors.Replicate()
    else:
        cut = dtensors.Shard(next((p.axis for p in x.placements or () if isinstance(p, Shard)), 0))

    def twin(placement: Any) -> Any:
        if isinstance(placement, Shard):
            return dtensors.Shard(placement.axis)
        if isinstance(placement, Partial) and aligned and placement.op in _SHARED_REDUCTIONS:
            return dtensors.Partial(placement.op)
        return dtensors.Replicate() if isinstance(placement, (Replicate, Partial)) else cut

    return list(map(twin, x.placements)) if x.placements and x.mesh.ndim == ndim else [cut] * ndim


def _filled(layout: Layout) -> list[list[Box]]:
    return [list(filter(volume, boxes)) for boxes in held_boxes(layout)]


def _as_tensor(block: Block) -> Any:
    if not is_writeable(block) or min(block.strides, default=0) < 0:
        block = block.copy()
    if block.dtype.name == "bfloat16":  # NumPy exports none but its own dtypes.
        return torch.from_dlpack(block.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(block)


def to_dtensor(x: Any, device_mesh: Any) -> Any:
    """`x` as a `DTensor`. Collective.

    It shares the memory of `x` if PyTorch would make the same cuts; otherwise the elements that
    lie elsewhere move, into a copy. It keeps the placements if the meshes have as many dimensions.

    Parameters
    ----------
    x : DistArray
        In any layout. A plain array counts as replicated.
    device_mesh : torch.distributed.DeviceMesh
        Of the processes that the mesh of `x`, or the one which that was taken from, has.

    Examples
    --------
    >>> from distarray.torch import to_dtensor
    >>> t = to_dtensor(da.arange(7.0), init_device_mesh("cpu", (3,)))  # doctest: +SKIP
    """
    x, counts = as_array(x, mesh_of(x)), tuple(device_mesh.shape)
    if x.mesh.parent is not None and x.mesh.size < prod(counts):
        x = onto(x, x.mesh.parent)
    mesh, found = x.mesh, _torch_coordinates(device_mesh, x.mesh)
    placements = _torch_placements(x, len(counts), found == coordinates(mesh.shape))
    layout = _layout(x.shape, placements, device_mesh, mesh, found)
    if (_filled(layout), layout.partial) != (_filled(x._layout), x._layout.partial):
        x = redistribute(x, layout)
    shape = extents(_chunk(x.shape, placements, counts, found[mesh.rank]))
    blocks = [block for block in x.local_shards() if block.size]
    local = _as_tensor(blocks[0] if blocks else mesh._backend.empty(shape, x.dtype))
    strides, step = [0] * x.ndim, 1
    for axis in list(memory_order(x.shape, x._strides))[::-1]:
        strides[axis], step = step, step * max(x.shape[axis], 1)
    return dtensors.DTensor.from_local(
        local, device_mesh, placements, shape=torch.Size(x.shape), stride=tuple(strides)
    )


def from_dtensor(t: Any, mesh: DeviceMesh | None = None) -> DistArray:
    """The `DTensor` `t` as a distributed array that shares its memory and its cuts. Collective.

    Parameters
    ----------
    t : torch.distributed.tensor.DTensor
        It is detached. A partial one that is no plain sum, maximum or minimum is reduced first.
    mesh : DeviceMesh, optional
        Of the same processes as that of `t`. By default all ranks, in its shape and with its names.

    Examples
    --------
    >>> from distarray.torch import from_dtensor
    >>> x = from_dtensor(distribute_tensor(torch.ones(7), device_mesh))  # doctest: +SKIP
    """
    if not isinstance(t, dtensors.DTensor):
        raise TypeError(f"from_dtensor takes a DTensor, not a {type(t).__name__}")
    t, device_mesh, shape = t.detach(), t.device_mesh, tuple(t.shape)
    counts = tuple(device_mesh.shape)
    if mesh is None and prod(counts) != default_mesh().size:
        raise MeshError("this DTensor lies on only some of the ranks; pass their sub-mesh as mesh=")
    mesh = (mesh or DeviceMesh(counts, device_mesh.mesh_dim_names))._on(device_mesh.device_type)
    found, partials = (
        _torch_coordinates(device_mesh, mesh),
        [p for p in t.placements if p.is_partial()],
    )
    plain = {p.reduce_op if type(p) is dtensors.Partial else None for p in partials}
    if partials and not (
        found == coordinates(mesh.shape) and len(plain) == 1 and plain <= {*_SHARED_REDUCTIONS}
    ):
        reduced = [dtensors.Replicate() if p.is_partial() else p for p in t.placements]
        t = t.redistribute(placements=reduced)
    for each in t.placements:
        if type(each) not in (dtensors.Shard, dtensors.Replicate, dtensors.Partial):
            raise LayoutError(
                f"{each!r} has no counterpart; redistribute the DTensor to Shard first"
            )
    local = t.to_local()
    local = (local.wait() if hasattr(local, "wait") else local).resolve_conj().resolve_neg()
    expected = [extents(_chunk(shape, t.placements, counts, at)) for at in found]
    given = mesh.collective.all_gather_objects(tuple(local.shape))
    if any([own != box and (prod(own) or prod(box)) for own, box in zip(given, expected)]):
        raise LayoutError(f"the DTensor has blocks {given}, where its placements mean {expected}")
    narrow = local.dtype == torch.bfloat16
    block = mesh._backend.xp.from_dlpack(local.view(torch.int16) if narrow else local)
    block = block.view(import_module("ml_dtypes").bfloat16) if narrow else block
    layout = _layout(shape, t.placements, device_mesh, mesh, found)
    blocks = [block.reshape(extents(box)) for box in layout.boxes(mesh.rank)]
    return DistArray.from_local_shards(blocks, layout, shape, mesh, dtype=block.dtype)
