"""Work out an array from the blocks that ranks have already. Nothing is copied."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.checking import numbered
from distarray.arrays.specs import (
    ChunkShardingSpec,
    EnumerableShardingSpec,
    PlacementSpec,
    ShardingSpec,
    as_placements,
    hull,
    mesh_for,
    resolve_layout,
)
from distarray.backends.host import HOST, Block, DType, is_device_array
from distarray.backends.reducers import check_reducible
from distarray.comm.agreement import from_all
from distarray.comm.mesh import DeviceMesh
from distarray.errors import DeviceError, LayoutError, UnsupportedError
from distarray.graph.loans import adopt
from distarray.graph.sharded import A, Sharded, assemble, is_writeable, replicate
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Shape, extents
from distarray.layout.grid import coordinates, cut_index, placed_layout, sized_split
from distarray.layout.placements import Shard


def as_shape(shape: Any) -> Shape:
    """A user's ``shape`` argument as a tuple of ints."""
    listed = shape if type(shape) is tuple or np.iterable(shape) else (shape,)
    checked = tuple(map(operator.index, listed))
    if min(checked, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return checked


def _adopt(block: Any, mesh: DeviceMesh) -> Block:
    if isinstance(block, Sharded):
        raise UnsupportedError("a local block must be a plain array; use to_local() to get one")
    if mesh._backend is HOST and is_device_array(block):
        raise DeviceError("a block on a GPU needs a mesh with device='cuda'; see also to_device()")
    block = mesh._backend.adopt(block)
    mesh._backend.check_dtype(block.dtype)
    return block


@numbered
def from_local(kind: type[A], block: Any, mesh: DeviceMesh, placements: Any, shape: Any) -> A:
    """See `DistArray.from_local`."""
    if shape is not None:
        if block is None:
            raise LayoutError(
                "from_local with shape= sends nothing, so it cannot learn the dtype: pass an empty "
                "array instead of None"
            )
        block = _adopt(block, mesh)
        mesh = mesh_for(placements, as_shape(shape), mesh)
        layout = resolve_layout(placements, as_shape(shape), mesh)
        return _from_blocks(kind, [block], mesh, layout, block.dtype)
    mesh = mesh_for(placements, (), mesh)

    def describe() -> tuple[Any, ...]:
        nonlocal block
        block = None if block is None else _adopt(block, mesh)
        asked = placements if isinstance(placements, (ShardingSpec, PlacementSpec)) else None
        mine = None if placements is None or asked is not None else as_placements(placements)
        if block is None:
            return None, None, mine, True
        return block.shape, block.dtype, mine, is_writeable(block) or not block.size

    shapes, dtypes, asked, writeable = zip(*from_all(mesh._transport, describe))
    _check_agreement("placements", dict(enumerate(asked)))
    _check_agreement("dtypes", {r: dtype for r, dtype in enumerate(dtypes) if dtype is not None})
    given = {rank: shape for rank, shape in enumerate(shapes) if shape is not None}
    if not given:
        raise LayoutError("from_local: every rank passed None")
    layout = _infer_layout(given, mesh, placements)
    for rank, boxes in enumerate(held_boxes(layout)):
        _check_fit([given[rank]] if rank in given else [], boxes, rank, layout)
    dtype = dtypes[next(iter(given))]
    result = _from_blocks(kind, [] if block is None else [block], mesh, layout, dtype)
    result._writeable = all(writeable)
    return result


@numbered
def from_local_shards(
    kind: type[A], blocks: Sequence[Any], spec: Any, shape: Any, mesh: DeviceMesh, dtype: Any
) -> A:
    """See `DistArray.from_local_shards`."""
    mesh = mesh_for(spec, as_shape(shape), mesh)
    layout = resolve_layout(spec, as_shape(shape), mesh)
    blocks = [_adopt(block, mesh) for block in blocks]
    if dtype is None:
        dtype = shared_dtype(blocks, mesh, layout)
    return _from_blocks(kind, blocks, mesh, layout, np.dtype(dtype))


def shared_dtype(blocks: Sequence[Block], mesh: DeviceMesh, layout: Layout) -> DType | None:
    """The dtype of the blocks. It has to be sent only if some rank holds no elements."""
    dtype: DType | None = blocks[0].dtype if blocks else None
    filled = np.greater(layout.volumes(), 0)
    if not filled.all():
        dtype = mesh._transport.broadcast_object(dtype, int(filled.argmax()))
    return dtype


def _check_agreement(what: str, values: dict[int, Any]) -> None:
    if len(set(values.values())) > 1:
        first = {value: rank for rank, value in reversed(values.items())}
        listed = ", ".join(f"{value} on rank {rank}" for value, rank in reversed(first.items()))
        raise LayoutError(f"from_local: the blocks differ in their {what}: {listed}")


def _infer_layout(given: dict[int, Shape], mesh: DeviceMesh, placements: Any) -> Layout:
    filled = {rank: shape for rank, shape in given.items() if prod(shape)} or given
    _check_agreement("numbers of axes", {rank: len(shape) for rank, shape in filled.items()})
    sample = next(iter(filled.values()))
    if isinstance(placements, EnumerableShardingSpec):
        return resolve_layout(placements, hull(placements.shards), mesh)
    if isinstance(placements, PlacementSpec):
        return resolve_layout(placements, sample, mesh)
    if isinstance(placements, ChunkShardingSpec):
        axis = np.lib.array_utils.normalize_axis_index(placements.axis, len(sample))
        ranks = range(mesh.size) if placements.ranks is None else placements.ranks
        sizes = placements.sizes or [filled[r][axis] if r in filled else 0 for r in ranks]
        shape = (*sample[:axis], sum(sizes), *sample[axis + 1 :])
        return resolve_layout(ChunkShardingSpec(axis, ranks, sizes), shape, mesh)
    if isinstance(placements, ShardingSpec):
        raise LayoutError(f"from_local needs shape= to go with a {type(placements).__name__}")
    if placements is None and sample:
        placements = [Shard(dim if dim < len(sample) else 0) for dim in range(mesh.ndim)]
    if placements is None:
        return resolve_layout(None, sample, mesh)
    layout = placed_layout(mesh._shape, sample, as_placements(placements))
    for axis in layout.sharded_axes:
        dims, cuts = layout.splits[axis]
        lengths = [0] * len(cuts)
        # Empty blocks say something of the other axes too, but blocks with elements overrule them.
        for rank, block_shape in (*given.items(), *filled.items()):
            if len(block_shape) == len(sample) and layout.box(rank) is not None:
                cut = cut_index(coordinates(mesh._shape)[rank], dims, mesh._shape)
                lengths[cut] = block_shape[axis]
        layout = layout.with_axis(axis, sum(lengths), sized_split(lengths, dims))
    return layout


def _check_fit(shapes: list[Shape], boxes: Sequence[Any], rank: int, layout: Layout) -> None:
    expected = [extents(box) for box in boxes]
    if [s for s in shapes if prod(s)] != [s for s in expected if prod(s)]:
        how = layout.placements or "the spec"
        raise LayoutError(
            f"the local blocks do not fit together: rank {rank} has shapes {shapes}, but an array "
            f"of shape {layout.shape} placed by {how} needs {expected} there"
        )


def _from_blocks(
    kind: type[A], blocks: list[Block], mesh: DeviceMesh, layout: Layout, dtype: DType
) -> A:
    boxes = layout.boxes(mesh._rank)
    exact = [(b.shape, b.dtype) for b in blocks] == [(extents(box), dtype) for box in boxes]
    if exact and not (layout.partial or layout.replicated):
        return assemble(kind, mesh, layout, [adopt(b, mesh._backend) for b in blocks], dtype)
    if exact and layout.replicated:
        return replicate(kind, mesh, blocks[0])
    _check_fit([block.shape for block in blocks], boxes, mesh._rank, layout)
    if any(block.dtype != dtype for block in blocks if block.size):
        found = [str(block.dtype) for block in blocks]
        raise LayoutError(f"the blocks of rank {mesh._rank} have dtypes {found}, not all {dtype}")
    if layout.partial:
        check_reducible(layout.partial.op, dtype)
    fitting = [
        b for b in blocks if b.size or ([b.shape] == list(map(extents, boxes)) and b.dtype == dtype)
    ]
    if layout.replicated and fitting:
        return replicate(kind, mesh, fitting[0])
    return assemble(kind, mesh, layout, [adopt(b, mesh._backend) for b in fitting], dtype)
