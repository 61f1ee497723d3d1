"""Functions that need some dimensions whole, run on each rank's part of the others."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.errors import GatherLimitError
from distarray.graph.sharded import grid_of
from distarray.layout.placements import Shard
from distarray.primitives.mapping.callbacks import map_slices
from distarray.primitives.movement.redistribution import gridded
from distarray.settings import config


def by_blocks(
    function: Callable[..., Any], args: Sequence[Any], cores: Sequence[int], verify: bool = False
) -> Any:
    """`function` of NumPy blocks of `args`, each with its last `cores` axes whole. Collective.

    With `verify`, it raises unless the function is seen to treat each slice on its own.
    """
    mesh = mesh_of(*args)
    cut = [k for k, arg in enumerate(args) if isinstance(arg, DistArray) or _loops(arg, cores[k])]
    operands, own_cores = [as_array(args[k], mesh) for k in cut], [cores[k] for k in cut]
    loop = np.broadcast_shapes(*[x.shape[: x.ndim - n] for x, n in zip(operands, own_cores)])
    if verify and max(loop, default=0) > mesh.size:
        longest = int(np.argmax(loop)) - len(loop)
        operands = [_thickened(x, n, longest) for x, n in zip(operands, own_cores)]

    def call(blocks: Sequence[Any]) -> Any:
        given = dict(zip(cut, blocks))
        return function(*[given.get(k, arg) for k, arg in enumerate(args)])

    def kernel(*blocks: Any) -> Any:
        hosted = list(map(mesh._backend.to_host, blocks))
        results = call(hosted)
        results = tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))
        if verify:
            _verify(call, hosted, own_cores, results, loop, mesh.size)
        return tuple([r.copy() if _borrows(r, hosted) else r for r in results])

    results = map_slices(kernel, operands, own_cores)
    return tuple(results) if len(results) > 1 else results[0]


def _thickened(x: DistArray, core: int, axis: int) -> DistArray:
    """`x`, split along loop `axis` (from the last) if its blocks may be single slices."""
    x, loop = gridded(x), x.shape[: x.ndim - core]
    split = [k for k in grid_of(x).sharded_axes if k < len(loop)]
    if len(loop) < -axis or all([loop[k] > x.mesh.size for k in split]):
        return x
    return x.redistribute([Shard(len(loop) + axis)] * x.mesh.ndim)


def _loops(arg: Any, core: int) -> bool:
    return isinstance(arg, np.ndarray) and arg.ndim > core


def _borrows(result: Any, blocks: Sequence[Any]) -> bool:
    return not result.flags.writeable or any([np.may_share_memory(result, b) for b in blocks])


def _verify(
    call: Callable[..., Any],
    blocks: Sequence[Any],
    cores: Sequence[int],
    results: Any,
    loop: Any,
    ranks: int,
) -> None:
    """Raise unless some slices, taken alone, give what they gave as part of the blocks."""
    own = np.broadcast_shapes(*[b.shape[: b.ndim - n] for b, n in zip(blocks, cores)])
    if any([n == 1 < whole <= ranks for n, whole in zip(own, loop)]):
        raise ValueError("the blocks are too thin to tell whether their slices are independent")

    def pick(array: Any, ndim: int, place: Sequence[int]) -> Any:
        starts = np.minimum(place[len(own) - ndim :], np.array(array.shape[:ndim], int) - 1)
        return array[(*[slice(start, start + 1) for start in starts], ...)]

    places = {tuple([int(fraction * (n - 1)) for n in own]) for fraction in (0, 0.5, 1)}
    for array, ndim in [(b, b.ndim - n) for b, n in zip(blocks, cores)] + [
        (result, len(own)) for result in results
    ]:
        places |= {(0,) * (len(own) - ndim) + at[:ndim] for at in _extremes(array)}
    calls = [call([pick(b, b.ndim - n, at) for b, n in zip(blocks, cores)]) for at in places]
    for k, result in enumerate(results):
        got = np.stack([each[k] if isinstance(each, tuple) else each for each in calls])
        wanted = np.stack([pick(result, len(own), at) for at in places])
        if result.dtype.kind in "fc":
            tolerance = 1e3 * float(np.finfo(result.dtype).eps)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def _extremes(array: Any) -> list[tuple[int, ...]]:
    """Where the largest and least elements are, and a NaN: mixing with neighbours shows there."""
    if array.dtype.kind not in "biuf" or not array.size:
        return []
    tops = [array == extreme.reduce(array, None) for extreme in (np.fmax, np.fmin)]
    return [np.unravel_index(mask.argmax(), array.shape) for mask in (*tops, array != array)]


def without_gather(
    function: Callable[..., Any], args: Sequence[Any], cores: Sequence[int], declared: bool
) -> Any:
    """`function` of `args`, which are gathered only if neither they nor their blocks will do.

    A function that is `declared` to treat each slice on its own gets blocks first. Any other gets
    the distributed arrays first, and its results for blocks count only if they bear that out.
    """
    whole, parts = partial(function, *args), partial(by_blocks, function, args, cores, not declared)
    with config.override(gather_limit=0):
        if declared:
            with suppress(GatherLimitError):
                return parts()
        for attempt in [whole] if declared else [whole, parts]:
            with suppress(Exception):  # The last resort raises it again, if it is the function's.
                return attempt()
    return parts() if declared else whole()


def fill_forward(x: Any, limit: int | None, axis: int) -> Any:
    """`x` with each NaN replaced by the last number before it, at most `limit` steps back."""
    lines = np.moveaxis(x, axis, -1)

    def fill(values: Any) -> Any:
        steps = np.arange(
            values.shape[-1], dtype=np.min_scalar_type(-values.shape[-1]), like=values
        )
        last = np.maximum.accumulate(np.where(values == values, steps, 0), axis=-1)
        if limit is not None and limit < len(steps):
            last = np.where(steps - last <= limit, last, steps)
        return np.take_along_axis(values, last, -1)

    # A lone series cannot be made whole on each rank, but a scan along it is distributed anyway.
    alone = x.size <= x.shape[axis] or x._layout.replicated
    return np.moveaxis(fill(lines) if alone else by_blocks(fill, [lines], [1]), -1, axis)
