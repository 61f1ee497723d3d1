"""Draw an array from any of NumPy's distributions.

A *source* is NumPy's own ``Generator`` or ``RandomState``, in the same state on every rank. A small
draw is the source's own, of which each rank keeps its part. A large one takes only a seed from the
source, and each rank draws the tiles that it holds. Under ``config.exact_random`` a large draw
is the source's own too: the ranks share it out if they can, or else it is made a stretch at a time.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty, generate
from distarray.arrays.operands import host_copy, mesh_of, operand, write
from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh, unpinned
from distarray.graph.sharded import assemble, placed_blocks
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, Shape, extents, intersect, tiles, whole, within
from distarray.layout.grid import GridLayout, default_layout, owned_layout, row_layout
from distarray.layout.lattice import FEW_RANKS
from distarray.layout.plans.reshaping import reshaped_layout
from distarray.layout.plans.views import projected_layout
from distarray.primitives.mapping.callbacks import failing_together
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import from_one
from distarray.primitives.movement.redistribution import assign, reduced
from distarray.primitives.viewing.reshaping import reshape
from distarray.primitives.viewing.views import select
from distarray.routines.creation.basics import site
from distarray.routines.random.partition import Tiling
from distarray.routines.random.splicing import spliced
from distarray.settings import config

SMALL_DRAW = 1 << 18
"""Up to this many elements, which take a few milliseconds, a draw is NumPy's own."""

_STRETCH = 1 << 16
"""How many elements of an exact draw are made at a time."""
_SCATTERED_STRETCH = 1 << 20

Method = Callable[..., Any]
"""``method(source, size=..., **parameters)`` draws a NumPy array."""


def site_for(shape: Shape, inputs: Any, where: Mapping[str, Any]) -> tuple[DeviceMesh, Layout]:
    """Where the keywords put a draw; by default, with an input that has its shape."""
    given = where.get("mesh") or unpinned(mesh_of(*inputs))
    mesh, layout = site(shape, **{**where, "mesh": given})
    if where.get("placements") is None:
        for x in inputs:
            fits = isinstance(x, DistArray) and x.shape == shape and x._mesh == mesh
            if fits and not x._layout.replicated:
                return mesh, x._layout.reduced
    return mesh, layout


def placed(values: Any, mesh: DeviceMesh, layout: Layout) -> DistArray:
    """Fresh `values`, plain or distributed, in `layout`."""
    if isinstance(values, DistArray) and values._mesh == mesh and values._layout is layout:
        return values
    result = empty(mesh, layout, values.dtype)
    write(result, values)
    return result


def draw(
    source: Any,
    method: Method,
    parameters: Mapping[str, Any],
    shape: Shape,
    axes: int,
    mesh: DeviceMesh,
    layout: Layout,
) -> DistArray:
    """A large array of `shape`, whose first `axes` axes index independent samples.

    `parameters` broadcast to `shape`. If any is an array this is collective, since only the ranks
    that use a value can tell that it is out of range.
    """
    given = {name: operand(value, mesh) for name, value in parameters.items()}
    given = {name: value if np.ndim(value) else host_copy(value) for name, value in given.items()}
    varying = {name: value for name, value in given.items() if np.ndim(value)}
    if config.exact_random:
        return streamed(source, method, given, shape, axes, mesh, layout)
    spread = {name: x for name, x in varying.items() if isinstance(x, DistArray)}
    if spread and not isinstance(layout, GridLayout):
        grid = default_layout(mesh._shape, shape)
        return placed(draw(source, method, given, shape, axes, mesh, grid), mesh, layout)

    corner = ((0, 1),) * axes + whole(shape[axes:])
    first = {name: host_copy(_part(x, corner, whole(shape))) for name, x in varying.items()}
    dtype = method(type(source)(np.random.PCG64(0)), size=(1,) * axes, **given | first).dtype
    tiling = Tiling(shape, axes, int.from_bytes(source.bytes(16)))
    for name, x in spread.items():
        assert isinstance(layout, GridLayout)
        wanted = projected_layout(tiling.covering(layout.reduced), x.shape)
        varying[name] = next(map(mesh._backend.to_host, fetch(reduced(x), wanted)), None)

    def fill(block: Block, box: Box) -> None:
        outer = {name: tiling.cover(box) if name in spread else whole(shape) for name in varying}
        own = None
        for tile, bits in tiling.tiles(box):
            if not isinstance(own, np.random.Generator):  # A RandomState keeps a spare normal.
                own = type(source)(bits)
            parts = {name: _part(x, tile, outer[name]) for name, x in varying.items()}
            values = method(own, size=extents(tile[:axes]), **given | parts)
            kept = intersect(tile, box)
            assert kept is not None
            block[within(kept, box)] = mesh._backend.adopt(values[within(kept, tile)])

    with failing_together(mesh) if varying else nullcontext():
        return generate(mesh, layout, dtype, fill)


def uniform_on_device(source: Any, dtype: DType, mesh: DeviceMesh, layout: Layout) -> DistArray:
    """What `draw` gives for numbers in [0, 1), made by the GPU."""
    shape, backend = layout.shape, cast(Any, mesh._backend)
    streams = Tiling(shape, len(shape), int.from_bytes(source.bytes(16))).streams
    return generate(mesh, layout, dtype, lambda *part: backend.draw_uniform(*part, shape, *streams))


def streamed(
    source: Any,
    method: Method,
    parameters: Mapping[str, Any],
    shape: Shape,
    axes: int,
    mesh: DeviceMesh,
    layout: Layout,
) -> DistArray:
    """NumPy's own draw, whatever its size."""

    def arguments(box: Box) -> dict[str, Any]:
        parts = {
            name: host_copy(_part(x, box, whole(shape))) if np.ndim(x) else x
            for name, x in parameters.items()
        }
        return {"size": extents(box[:axes]), **parts}

    vector = whole(shape[axes:])
    dtype = method(type(source)(np.random.PCG64(0)), **arguments(((0, 1),) * axes + vector)).dtype
    # NumPy cuts one word into several narrow integers, and drops the rest when a call ends.
    narrow, shared = dtype.itemsize < 4, not layout.reduced.replicated
    if shared and not (narrow or vector or any(map(np.ndim, parameters.values()))):
        line = spliced(source, lambda own, n: method(own, size=n, **parameters), prod(shape), mesh)
        if line is not None:
            return placed(_folded(line, shape), mesh, layout)
    result, scatters = empty(mesh, layout.reduced, dtype), shared and mesh.size > FEW_RANKS
    stretch = _SCATTERED_STRETCH if scatters else _STRETCH
    for tile in tiles(
        whole(shape[:axes]), prod(shape) if narrow else stretch // prod(shape[axes:])
    ):
        make = partial(method, source, **arguments(tile + vector))
        if scatters:
            _scatter(source, make, tile + vector, result)
        else:
            _keep(make, tile + vector, result)
    return placed(result, mesh, layout)


def _folded(line: DistArray, shape: Shape) -> DistArray:
    """A copy of the uneven `line` in `shape`. If its first axis is cut, that takes one pass."""
    rows = row_layout(line._mesh._shape, shape)
    if reshaped_layout(rows, line.shape) is None:
        return reshape(line, shape, copy=True)
    result = empty(line._mesh, rows, line.dtype)
    assign(reshape(result, line.shape), line)
    return result


def _keep(make: Callable[[], Any], tile: Box, result: DistArray) -> None:
    """Every rank draws `tile`, and keeps its part. Among a few, that is quicker than a scatter."""
    drawn = make()
    for box, block in placed_blocks(result):
        if kept := intersect(tile, box):
            block[within(kept, box)] = result._mesh._backend.adopt(drawn[within(kept, tile)])


def _scatter(source: Any, make: Callable[[], Any], tile: Box, result: DistArray) -> None:
    """Rank 0 draws `tile`, and sends each rank its part and the state of `source`."""
    mesh, blocks, legacy = result._mesh, [], isinstance(source, np.random.RandomState)

    def draw_alone() -> Any:
        blocks.append(mesh._backend.adopt(make()))
        return source.get_state(legacy=False) if legacy else source.bit_generator.state

    state = from_one(mesh, 0, draw_alone)
    if legacy:
        source.set_state(state)
    else:
        source.bit_generator.state = state
    held = owned_layout(mesh._shape, extents(tile), 0)
    target = select(result, tuple([range(*cut) for cut in tile]))
    assign(target, assemble(DistArray, mesh, held, blocks, result.dtype))


def _part(values: Any, box: Box, outer: Box) -> Any:
    """What falls on `box` of `values`, which broadcast to `outer`."""
    index = within(box, outer)[-1 - values.ndim : -1]
    return values[tuple([slice(None) if n == 1 else cut for n, cut in zip(values.shape, index)])]


def is_small(shape: Shape) -> bool:
    """Whether a draw of `shape` is made in one call of NumPy's."""
    return prod(shape) <= SMALL_DRAW


def is_exact(shape: Shape) -> bool:
    """Whether a draw of `shape` has to give NumPy's values."""
    return config.exact_random or is_small(shape)
