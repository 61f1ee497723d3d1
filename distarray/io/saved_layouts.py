"""How a checkpoint records an array's layout, and what that means on the mesh that loads it."""

from typing import Any

from distarray.arrays.array import DistArray
from distarray.arrays.specs import EnumerableShardingSpec, ShardMetadata
from distarray.comm.mesh import DeviceMesh
from distarray.layout.grid import placed_layout
from distarray.layout.placements import Owner, Placement, Replicate, Shard


def _word(placement: Placement) -> dict[str, Any]:
    if isinstance(placement, Shard):
        return {"type": "shard", "axis": placement.axis}
    if isinstance(placement, Owner):
        return {"type": "owner", "coordinate": placement.coordinate}
    return {"type": "replicate"}


def _placement(word: dict[str, Any]) -> Placement:
    if word["type"] == "shard":
        return Shard(word["axis"])
    return Owner(word["coordinate"]) if word["type"] == "owner" else Replicate()


def record(x: DistArray) -> dict[str, Any]:
    """The layout of `x`, with any parts reduced, as JSON."""
    mesh, layout, top = x._mesh, x._layout.reduced, x._mesh.parent or x._mesh
    placements = layout.placements
    usual = placements is not None and layout is placed_layout(mesh._shape, x.shape, placements)
    return {
        "mesh_shape": top.shape,
        "mesh_names": top.names,
        "mesh_dimensions": mesh._parent[1] if mesh._parent else tuple(range(mesh.ndim)),
        "placements": placements and list(map(_word, placements)),
        "boxes": None if usual else [[s.rank, s.offsets, s.sizes] for s in x.shards],
    }


def _counterparts(saved: dict[str, Any], mesh: DeviceMesh) -> list[int] | None:
    """The dimension of `mesh` for each that the array lay on: by name, or else by position."""
    dims: list[int] = saved["mesh_dimensions"]
    names = saved["mesh_names"] and [saved["mesh_names"][dim] for dim in dims]
    if names and mesh.names and set(names) <= set(mesh.names):
        return list(map(mesh.names.index, names))
    if len(saved["mesh_shape"]) == mesh.ndim:
        return dims
    return [0] if len(dims) == mesh.ndim == 1 else None


def fit(saved: dict[str, Any], mesh: DeviceMesh) -> tuple[DeviceMesh, Any]:
    """The mesh (`mesh` or a sub-mesh of it) and the placements that come nearest to `saved`."""
    placements = saved["placements"] and list(map(_placement, saved["placements"]))
    dims = _counterparts(saved, mesh)
    if dims is None:
        replicated = placements and set(placements) == {Replicate()}
        return mesh, [Replicate()] * mesh.ndim if replicated else None
    on_part = len(dims) < len(saved["mesh_shape"])
    kept = sorted(dims) if on_part else list(range(mesh.ndim))
    target = mesh[tuple(kept)]
    same_shape = list(target.shape) == [saved["mesh_shape"][d] for d in saved["mesh_dimensions"]]
    if saved["boxes"] and same_shape and dims == kept:
        shards = [ShardMetadata(offsets, sizes, rank) for rank, offsets, sizes in saved["boxes"]]
        return target, EnumerableShardingSpec(shards)
    placed = dict(zip(dims, placements or ()))
    lost = any([isinstance(p, Owner) and p.coordinate >= mesh.shape[d] for d, p in placed.items()])
    return target, None if lost or not placed else [placed.get(dim, Replicate()) for dim in kept]
