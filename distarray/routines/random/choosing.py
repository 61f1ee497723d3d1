"""Random choices and permutations: draw the indices, then take."""

import operator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.operands import arrays, as_array, host_copy, mesh_of, store, write
from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh, unpinned
from distarray.layout.boxes import Box, Shape, tiles, within
from distarray.routines.creation.basics import site
from distarray.routines.random.drawing import is_exact, is_small, placed, site_for
from distarray.routines.random.sampler import Sampler
from distarray.settings import config

_FEW = 4
"""If only one in so many is chosen, the others are not sorted."""
_ROUNDS = 8
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
"""The odd multipliers of the SplitMix64 hash."""


def choice(
    rng: Sampler, a: Any, size: Any, replace: bool, p: Any, where: Any, axis: int = 0, **more: Any
) -> Any:
    """Elements of `a` along `axis`, or of ``range(a)``."""
    source, shape = rng._source, () if size is None else as_shape(size)
    a = a if isinstance(a, DistArray) and a.ndim else np.asarray(a)
    count = a.shape[axis] if a.ndim else _population(a.item())
    mesh = where.get("mesh") or unpinned(mesh_of(a, p))
    # With weights, and for the legacy choice without replacement, NumPy goes through all of `a`.
    reads_all = p is not None or not (replace or isinstance(source, np.random.Generator))
    small = is_small(shape) and (is_small((count,)) or not reads_all)
    # With replacement and no weights a choice is a draw of integers, which can be exact too.
    if a.dtype.hasobject or small or (config.exact_random and (p is not None or not replace)):
        indices = source.choice(count, size, replace, host_copy(p), **more)
    else:
        indices = _chosen(rng, count, shape, replace, p, mesh)
        indices = int(indices) if size is None else indices
    if not a.ndim:
        chosen = indices
    else:
        chosen = np.take(as_array(a, mesh) if isinstance(indices, DistArray) else a, indices, axis)
    if (size is None and a.ndim < 2) or a.dtype.hasobject:
        return chosen
    chosen = chosen if isinstance(chosen, DistArray) else np.asarray(chosen)
    return placed(chosen, *site(chosen.shape, **{**where, "mesh": mesh}))


def _population(count: Any) -> int:
    try:
        return operator.index(count)
    except TypeError:
        raise ValueError(f"a must be a sequence or an integer, not {type(count)}") from None


def _chosen(rng: Sampler, count: int, shape: Shape, replace: bool, p: Any, mesh: DeviceMesh) -> Any:
    wanted = prod(shape)
    if count < (1 if replace else wanted):
        raise ValueError(f"cannot take {wanted} from a population of {count} with {replace=}")
    if p is None and replace:
        name = "integers" if isinstance(rng._source, np.random.Generator) else "randint"
        return getattr(rng, name)(count, size=shape, mesh=mesh)
    if p is None:
        return _shuffled_range(rng._source, count, wanted, mesh).reshape(shape)
    p = _probabilities(as_array(p, mesh), count)
    if replace:
        cumulative = np.cumsum(p)
        cumulative /= cumulative[-1]
        return np.searchsorted(cumulative, rng.random(shape, mesh=mesh), "right")
    if (p > 0).sum() < wanted:
        raise ValueError("Fewer non-zero entries in p than size")
    # Of exponential clocks with rates `p`, the first to ring are such a sample, in order.
    with np.errstate(divide="ignore"):
        clocks = rng.standard_exponential(count, mesh=mesh) / abs(p)
    if not 0 < wanted * _FEW <= count:
        return np.argsort(clocks)[:wanted].copy().reshape(shape)
    early = np.flatnonzero(clocks <= np.partition(clocks, wanted - 1)[wanted - 1])
    return early[np.argsort(clocks[early])[:wanted]].reshape(shape)


def _probabilities(p: DistArray, count: int) -> Any:
    if p.shape != (count,):
        raise ValueError(f"p has shape {p.shape}, but there are {count} to choose from")
    precision = max(np.finfo(p.dtype if p.dtype.kind == "f" else float).eps, np.finfo(float).eps)
    weights = p.astype(float, copy=False)
    if not (weights.min() >= 0 and abs(weights.sum() - 1) <= np.sqrt(precision)):
        raise ValueError("probabilities must be non-negative and sum to 1")
    return weights


def permutation(rng: Sampler, x: Any, axis: int, where: Any) -> Any:
    """A copy of `x`, or ``arange(x)``, in random order along `axis`."""
    x = x if isinstance(x, DistArray) else np.asarray(x)
    mesh = where.get("mesh") or unpinned(mesh_of(x))
    result: Any
    if not x.ndim and x.dtype.kind in "iu":
        result = _order(rng._source, int(x), mesh)
    else:
        count = x.shape[normalize_axis_index(axis, x.ndim)]
        if x.dtype.hasobject:
            return x.take(rng._source.permutation(count), axis)
        result = np.take(as_array(x, mesh), _order(rng._source, count, mesh), axis)
    return placed(result, *site_for(result.shape, [x], {**where, "mesh": mesh}))


def shuffle(rng: Sampler, x: Any, **axis: int) -> None:
    """Permute `x` in place. What is not distributed is shuffled alike on all ranks."""
    if not isinstance(x, DistArray):
        rng._source.shuffle(x, **axis)
    elif len(x) and x.size:
        write(x, permutation(rng, x, axis.get("axis", 0), {}))


def permuted(rng: Sampler, x: Any, axis: int | None, out: Any) -> Any:
    """`x` with each lane along `axis` in an order of its own."""
    (x,) = arrays(x)
    if axis is None:
        result = permutation(rng, x.reshape(-1), 0, {}).reshape(x.shape)
    else:
        axis = normalize_axis_index(axis, x.ndim)
        if is_exact(x.shape):
            indices = np.broadcast_to(np.indices(x.shape, sparse=True)[axis], x.shape).copy()
            rng._source.permuted(indices, axis=axis, out=indices)
            order: Any = placed(indices, *site_for(x.shape, [x], {}))
        else:
            order = np.argsort(rng.random(x.shape, mesh=x._mesh), axis)
        result = np.take_along_axis(x, order, axis)
    return store(out, result, "safe")


def _order(source: Any, count: int, mesh: DeviceMesh) -> DistArray:
    if not is_exact((count,)):
        return _shuffled_range(source, count, count, mesh)
    order = source.permutation(count)
    return placed(order, *site(order.shape, mesh=mesh))


def _shuffled_range(source: Any, count: int, length: int, mesh: DeviceMesh) -> DistArray:
    """The first `length` of a permutation of ``range(count)``. Sends nothing."""
    keys, bits = np.frombuffer(source.bytes(8 * _ROUNDS), "<u8"), (count - 1).bit_length()
    widths = bits // 2, bits - bits // 2
    rounds: list[Any] = [partial(_noise, key, widths[k % 2]) for k, key in enumerate(keys)]
    if mesh.size << widths[1] <= length:  # A half has few values, so each round is a small table.
        rounds = [partial(noise(np.arange(1 << widths[1])).take, mode="clip") for noise in rounds]

    def fill(block: Block, box: Box) -> None:
        for tile in tiles(box, HOST.tile_elements // 2):
            values = _scrambled(np.arange(*tile[0]), count, widths[0], rounds)
            block[within(tile, box)] = mesh._backend.adopt(values)

    return generate(*site((length,), mesh=mesh), np.dtype(np.int64), fill)


def _noise(key: Any, width: int, half: Any) -> Any:
    """A hash of `width` bits."""
    noise = (half.view(np.uint64) + key) * _MIXERS[0]
    noise ^= noise >> 29
    noise *= _MIXERS[1]
    noise >>= 64 - width
    return noise.view(np.int64)


def _scrambled(values: Any, count: int, width: int, rounds: list[Any]) -> Any:
    """The image of `values` under a bijection of ``range(count)``. Low halves have `width` bits.

    A Feistel network permutes the next power of two, and is applied again to what lands outside.
    """
    halves = [values & ((1 << width) - 1), values >> width]
    for turn, noise in enumerate(rounds):
        halves[turn % 2] ^= noise(halves[1 - turn % 2])
    values = halves[1] << width | halves[0]
    if (outside := np.flatnonzero(values >= count)).size:
        values[outside] = _scrambled(values[outside], count, width, rounds)
    return values
