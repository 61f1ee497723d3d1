"""Arrays of different meshes: find one that they share, and move from one to another."""

from collections.abc import Sequence

from distarray.comm.mesh import DeviceMesh
from distarray.errors import DeviceError, MeshError
from distarray.graph.sharded import A, Sharded, allocate, assemble, blocks_of
from distarray.graph.storage import as_view
from distarray.layout.box_layout import Layout, box_layout, held_boxes, simplest_layout
from distarray.layout.boxes import volume
from distarray.layout.grid import (
    Dims,
    GridLayout,
    coordinates,
    cut_index,
    lifted_layout,
    replicated_layout,
)
from distarray.layout.lattice import Lattice
from distarray.layout.plans.regridding import fits_line, on_mesh
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.movement.redistribution import redistribute, reduced


def _top(mesh: DeviceMesh) -> tuple[DeviceMesh, Dims]:
    return mesh._parent or (mesh, tuple(range(mesh.ndim)))


def _dims_within(inner: DeviceMesh, outer: DeviceMesh) -> Dims | None:
    """Which dimensions of `outer` make up `inner`, if it is `outer` or one of its sub-meshes."""
    (top, dims), (outer_top, outer_dims) = _top(inner), _top(outer)
    same_top = top._transport is outer_top._transport and top._shape == outer_top._shape
    return tuple(map(outer_dims.index, dims)) if same_top and set(dims) <= set(outer_dims) else None


def _lifted(layout: Layout, outer: DeviceMesh, dims: Dims) -> Layout:
    if isinstance(layout, GridLayout):
        return lifted_layout(layout, outer._shape, dims)
    held = [layout.held[cut_index(at, dims, outer._shape)] for at in coordinates(outer._shape)]
    return box_layout(outer._shape, layout.shape, held)


def _reaches(x: Sharded, mesh: DeviceMesh) -> bool:
    """Whether `x`, where it lies, can be described as an array of `mesh`."""
    own = x._mesh
    return (
        x._layout.replicated
        or _dims_within(own, mesh) is not None
        or (_top(own)[0]._transport is mesh._transport and mesh._parent is None)
    )


def _are_twins(a: DeviceMesh, b: DeviceMesh) -> bool:
    """Whether one is a 1-D mesh, and the other the lattice of the same ranks."""
    line, lattice = (b, a) if type(a._shape) is Lattice else (a, b)
    related = a._transport is b._transport and line._parent is None
    return related and line.ndim == 1 and type(lattice._shape) is Lattice


def _line_or_lattice(arrays: Sequence[Sharded], lead: DeviceMesh) -> DeviceMesh:
    """`lead` or its twin, whichever has the largest array, if all can be described on it."""
    spread = [x for x in arrays if not x._layout.replicated]
    twin = next((x._mesh for x in spread if _are_twins(x._mesh, lead)), None)
    if twin is None:
        return lead
    line, lattice = (lead, twin) if lead.ndim == 1 else (twin, lead)
    on_line = max(spread, key=lambda x: x.size)._mesh == line
    return line if on_line and all([fits_line(x._layout) for x in spread]) else lattice


def _precedence(x: Sharded) -> tuple[bool, int, bool]:
    # A partial array's parts cannot be described on another mesh, and would be reduced first.
    return not x._layout.replicated, x._mesh.size, x._layout.partial is not None


def common_mesh(arrays: Sequence[Sharded]) -> DeviceMesh:
    """The mesh on which `arrays` meet."""
    first = arrays[0]._mesh
    for x in arrays:
        if x._mesh is not first:
            break
    else:
        return first
    if any(x._mesh._backend is not first._backend for x in arrays):
        devices = sorted({x._mesh.device for x in arrays})
        raise DeviceError(f"operands are on devices {devices}; move one with to_device()")
    lead = _line_or_lattice(arrays, max(arrays, key=_precedence)._mesh)
    top = _top(lead)[0]
    widens = any(_dims_within(x._mesh, top) and not _dims_within(x._mesh, lead) for x in arrays)
    for mesh in (top,) if widens else (lead, top):
        if all(_reaches(x, mesh) for x in arrays):
            return mesh
    meshes = " and ".join(dict.fromkeys(repr(x._mesh) for x in arrays))
    raise MeshError(
        f"operands are sharded over different sets of ranks ({meshes}); "
        "bring one to the other's mesh with redistribute(placements, mesh=...)"
    )


def onto(x: A, mesh: DeviceMesh) -> A:
    """`x` as an array of a `mesh` that it reaches. It is a view, unless parts had to be reduced."""
    if x._mesh is mesh:
        return x
    dims = _dims_within(x._mesh, mesh)
    keeps_blocks = True
    if x._layout.replicated:
        layout: Layout = replicated_layout(mesh._shape, x.shape)
    elif _are_twins(x._mesh, mesh) and fits_line(x._layout):
        layout = on_mesh(x._layout, mesh._shape)
    elif dims is not None:
        layout = _lifted(x._layout, mesh, dims)
    else:
        x, keeps_blocks = reduced(onto(x, _top(x._mesh)[0])), False
        held = [[box for box in boxes if volume(box)] for boxes in held_boxes(x._layout)]
        layout = simplest_layout(mesh._shape, x.shape, held)
    blocks = blocks_of(x) if keeps_blocks else _filled_blocks(x)
    view = as_view(assemble(type(x), mesh, layout, blocks, x.dtype), x, x._strides)
    view._scalar = x._scalar
    return view


def _filled_blocks(x: Sharded) -> list[object]:
    return [block for block in blocks_of(x) if block.size]


def move(x: A, mesh: DeviceMesh, layout: Layout, *, wait: bool = True) -> A:
    """A copy of `x` with `layout` on any `mesh`. Collective over the ranks of `x`'s mesh."""
    mesh = mesh._arranged(layout.mesh_shape)
    if _are_twins(x._mesh, mesh) and mesh.ndim == 1:
        moved = redistribute(x, on_mesh(layout, x._mesh._shape), wait=wait)
        moved._mesh, moved._layout, moved._form = mesh, layout, None
        moved._token = None
        return moved
    if _reaches(x, mesh):
        return redistribute(onto(x, mesh), layout, wait=wait)
    top, dims = _top(mesh)
    if _reaches(x, top):
        moved = redistribute(onto(x, top), _lifted(layout, top, dims), wait=wait)
        moved._mesh, moved._layout, moved._form = mesh, layout, None
        return moved
    # Unrelated meshes: each rank gets its boxes from the ranks of its own copy of `x`.
    x, group = reduced(x), x._mesh._transport
    position = {member: rank for rank, member in enumerate(mesh._transport.members)}
    if group.size <= mesh.size and all(member in position for member in group.members):
        boxes = [layout.boxes(position[member]) for member in group.members]
    else:
        boxes = group.all_gather_objects(layout.boxes(mesh._rank))
    result = allocate(type(x), mesh, layout.reduced, x.dtype)
    deliver(x, box_layout(x._mesh._shape, x.shape, boxes), blocks_of(result))
    return redistribute(result, layout) if layout.partial else result
