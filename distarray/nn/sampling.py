"""Draw tokens from logits that may be sharded by vocabulary, without gathering them."""

import operator
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import to_numpy
from distarray.arrays.mapping import map_blocks
from distarray.graph.sharded import assemble, grid_of, placed_blocks
from distarray.layout.grid import sized_split
from distarray.nn.kernels import as_array, beside, untraced
from distarray.nn.parameters import next_seed
from distarray.primitives.movement.redistribution import gridded

_PROPOSALS = 8


def _largest(values: Any, ids: Any, count: int) -> Any:
    """The `count` largest `values` of each row, with their `ids`. The lower id wins a tie."""
    pairs = np.empty((len(values), min(count, values.shape[1]), 2))
    for row, own, named in zip(pairs, values, np.broadcast_to(ids, values.shape)):
        if len(row):
            keys = -np.where(np.isnan(own), np.inf, own)  # So that a NaN is kept, and then refused.
            near = np.flatnonzero(keys <= np.partition(keys, len(row) - 1)[len(row) - 1])
            best = near[np.lexsort((named[near], keys[near]))[: len(row)]]
            row[:, 0], row[:, 1] = own[best], named[best]
    return pairs


def _top(logits: Any, count: int) -> tuple[Any, Any]:
    """The `count` largest logits of each row and their tokens. One all-gather of candidates."""
    if not isinstance(logits, DistArray):
        pairs = _largest(to_numpy(logits), np.arange(logits.shape[1]), count)
        return pairs[..., 0], pairs[..., 1].astype(np.intp)
    x = gridded(logits)
    layout, backend = grid_of(x), x._mesh._backend
    dims, cuts = layout.splits[1]
    sizes = [2 * min(count, stop - start) for start, stop in cuts]
    own = [_largest(backend.to_host(b), np.arange(*box[1]), count) for box, b in placed_blocks(x)]
    blocks = [backend.adopt(each.reshape(len(each), 2 * each.shape[1])) for each in own]
    layout = layout.with_axis(1, sum(sizes), sized_split(sizes, dims))
    found = assemble(DistArray, x._mesh, layout, blocks, np.dtype(float)).to_numpy()
    pairs = _largest(found[:, ::2], found[:, 1::2], count)
    return pairs[..., 0], pairs[..., 1].astype(np.intp)


def _running_sums(weights: Any) -> tuple[Any, Any]:
    """The cumulative sums of each row, and its total. One message, where `cumsum` takes a chain."""
    if not isinstance(weights, DistArray):
        running = np.cumsum(weights, axis=1)
        return running, to_numpy(running[:, -1:])
    x = gridded(weights)
    starts = sorted({start for start, stop in grid_of(x).splits[1].cuts if start < stop})
    sums: Any = np.add.reduceat(x, starts, axis=1)
    edges = np.pad(to_numpy(sums).cumsum(axis=1), ((0, 0), (1, 0)))

    def continued(block: Any, slices: tuple[slice, slice]) -> Any:
        before = edges[slices[0], starts.index(slices[1].start), None]
        return np.cumsum(block, axis=1) + beside(before, block)

    return map_blocks(continued, x, dtype=x.dtype, with_slices=True), edges[:, -1:]


def _draw(logits: Any, temperature: float, top_p: float, rng: np.random.Generator) -> Any:
    """Propose tokens from the whole distribution, and accept the first that is in the nucleus.

    What is no likelier than a rejected token is outside it too, and is not proposed again.
    """

    def near(plain: Any) -> Any:
        return plain if isinstance(logits, DistArray) else beside(plain, logits)

    peak = to_numpy(logits.max(axis=1, keepdims=True))
    if not np.isfinite(peak).all():
        raise ValueError("sample: a row of logits has a NaN or +inf, or is -inf throughout")
    weights = np.exp((logits - near(peak)) / temperature)
    rows, columns = np.arange(len(peak)), near(np.arange(logits.shape[1]))
    tokens, floor, whole = np.full(len(peak), -1), np.zeros_like(peak), None
    while (tokens < 0).any():
        running, total = _running_sums(np.where(weights > near(floor), weights, 0))
        whole = total if whole is None else whole
        levels = near(rng.random((len(peak), _PROPOSALS if top_p < 1 else 1)) * total)
        proposed = to_numpy((running[:, None] <= levels[..., None]).sum(axis=2))
        if top_p == 1:
            return proposed[:, 0]
        picked = np.where(columns == near(proposed)[..., None], weights[:, None], 0)
        own = to_numpy(picked.sum(axis=2))
        likelier = np.where(weights[:, None] > near(own)[..., None], weights[:, None], 0)
        accepted = to_numpy(likelier.sum(axis=2)) < top_p * whole
        first = proposed[rows, accepted.argmax(axis=1)]
        tokens = np.where((tokens < 0) & accepted.any(axis=1), first, tokens)
        floor = np.where(tokens[:, None] < 0, own.max(axis=1, keepdims=True), 0)
    return tokens


def sample(
    logits: Any,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    *,
    rng: Any = None,
) -> Any:
    """A token for each row of `logits`, as a NumPy array that is the same on all ranks. Collective.

    Logits that are sharded by vocabulary stay so. With `top_k` it takes one all-gather of `top_k`
    candidates a rank; else about five messages, of at most eight numbers a row.

    Parameters
    ----------
    logits : array of shape (..., vocabulary)
        Plain or distributed.
    temperature : float
        Divides the logits. At 0 the likeliest token is taken.
    top_k : int, optional
        Draw from only so many of the likeliest tokens.
    top_p : float, optional
        Of those, draw from the fewest likeliest whose probabilities add up to this.
    rng : numpy.random.Generator or int, optional
        The same on all ranks. By default, the generator that `manual_seed` restarts.

    Examples
    --------
    >>> from distarray import nn
    >>> nn.sample(da.array([[0.0, 9.0, 1.0]]), top_p=0.9)
    array([1])
    """
    x, top_p = untraced(as_array(logits)), 1.0 if top_p is None else top_p
    if not x.ndim or not x.shape[-1]:
        raise ValueError(f"sample needs logits of shape (..., vocabulary), not {x.shape}")
    if not (temperature >= 0 and 0 < top_p <= 1 and (top_k is None or operator.index(top_k) > 0)):
        raise ValueError(
            "sample needs temperature >= 0, top_k > 0 and 0 < top_p <= 1, "
            f"not {temperature}, {top_k} and {top_p}"
        )
    if not temperature:
        return to_numpy(x.argmax(axis=-1))
    source = next_seed() if rng is None else getattr(rng, "bit_generator", rng)
    rng, rows = np.random.default_rng(source), x.reshape(-1, x.shape[-1]).astype(float)
    if top_k is None or top_k >= x.shape[-1]:
        return _draw(rows, temperature, top_p, rng).reshape(x.shape[:-1])
    values, ids = _top(rows, top_k)
    return ids[np.arange(len(ids)), _draw(values, temperature, top_p, rng)].reshape(x.shape[:-1])
