"""Attention on one rank's blocks, and its derivative, a tile of queries at a time."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from operator import matmul
from typing import Any, NamedTuple

import numpy as np

from distarray.autodiff.zeros import cotangent_product, mended
from distarray.backends.host import DType, in_one_pass
from distarray.nn.kernels import beside, summed_to, widened

_TILE_SCORES, _FEWEST_QUERIES = 1 << 18, 32


@lru_cache(8)
def _future(queries: int, keys: int, dtype: DType) -> Any:
    """Minus infinity where the key comes after the query, if the first ones are level."""
    return np.where(np.tri(queries, keys, dtype=bool), 0, -np.inf).astype(dtype)


def _stacked(x: Any, keys: Any) -> Any:
    """The heads of a group as more rows, against the one head of `keys` that they share."""
    if x.shape[:-2] == keys.shape[:-2]:
        return x
    return x.reshape(*keys.shape[:-2], x.shape[-3] // keys.shape[-3] * x.shape[-2], x.shape[-1])


def _times(x: Any, shared: Any) -> Any:
    if x.shape[:-2] == shared.shape[:-2]:
        return x @ shared
    return (_stacked(x, shared) @ shared).reshape(*x.shape[:-1], shared.shape[-1])


def _summed_over_queries(x: Any, y: Any, keys: Any) -> Any:
    return cotangent_product(matmul, _stacked(x, keys).swapaxes(-1, -2), _stacked(y, keys))


def _tile_of(mask: Any, queries: slice, keys: int) -> Any:
    if mask is None or not mask.ndim:
        return mask
    mask = mask[..., queries, :] if mask.ndim > 1 and mask.shape[-2] > 1 else mask
    return mask[..., :keys]


def _exponentials(scores: Any, masked: bool) -> tuple[Any, Any]:
    """The softmax of `scores`, which it overwrites, as numerators and denominators."""
    peak = scores.max(axis=-1, keepdims=True)
    if masked:
        # With the clamp below, this gives a query that may see no key zeros rather than NaN.
        peak = np.maximum(peak, np.finfo(scores.dtype).min)
    scores -= peak
    total = np.add.reduce(np.exp(scores, out=scores), -1, keepdims=True)
    return scores, np.maximum(total, 1) if masked else total


def _softmax(scores: Any, masked: bool) -> Any:
    weights, total = _exponentials(scores, masked)
    weights /= total
    return weights


class Attention(NamedTuple):
    """For query heads that count from `first`, and come in groups of `group`."""

    scale: Any
    first: int
    group: int
    causal: int | None
    """The last key that the first query sees, each next query seeing one more; None for all."""

    def _own_heads(self, q: Any, k: Any) -> list[int] | None:
        """For each query head its key head, unless the queries are whole groups."""
        start = self.first % self.group
        if self.group == 1 or k.shape[-3] <= 1 or not (start or q.shape[-3] % self.group):
            return None
        return [(start + head) // self.group for head in range(q.shape[-3])]

    def _operands(self, q: Any, k: Any, v: Any) -> tuple[Any, Any, Any]:
        if own := self._own_heads(q, k):
            k, v = k[..., own, :, :], v[..., own, :, :]
        return widened(q) * self.scale, widened(k), widened(v)

    def _tiles(self, q: Any, k: Any) -> Iterator[tuple[slice, int]]:
        """Runs of queries, each with the number of keys that any of them sees."""
        length, keys = q.shape[-2], k.shape[-2]
        step = max(_TILE_SCORES // max(prod(q.shape[:-2]) * keys, 1), _FEWEST_QUERIES)
        for start in range(0, max(length, 1), step):
            stop = min(start + step, length)
            seen = keys if self.causal is None else min(max(self.causal + stop, 1), keys)
            yield slice(start, stop), seen

    def _weights(self, weigh: Callable[..., Any], q: Any, k: Any, mask: Any, start: int) -> Any:
        """What `weigh` makes of the scores of a tile."""
        scores = _times(q, k.swapaxes(-1, -2))
        if self.causal is not None and self.causal + start + 1 < k.shape[-2]:
            late = scores[..., self.causal + start :]
            late += beside(_future(*late.shape[-2:], scores.dtype), scores)
        if mask is not None and mask.dtype == bool:
            scores = np.where(mask, scores, -np.inf)
        elif mask is not None:
            scores += widened(mask)
        return in_one_pass(weigh, scores, mask is not None)

    def attend(self, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
        """``softmax(q @ k.mT * scale + mask) @ v``."""
        q, k, v = self._operands(q, k, v)
        if q.shape[-2] <= _FEWEST_QUERIES:
            return _times(self._weights(_softmax, q, k, mask, 0), v)
        tiles = []
        for queries, keys in self._tiles(q, k):
            part = _tile_of(mask, queries, keys)
            weights, total = self._weights(
                _exponentials, q[..., queries, :], k[..., :keys, :], part, queries.start
            )
            tiles.append(_times(weights, v[..., :keys, :]) / total)
        return np.concatenate(tiles, axis=-2)

    def pull_back(
        self, g: Any, q: Any, k: Any, v: Any, mask: Any = None, *, by_mask: bool = False
    ) -> tuple[Any, Any, Any, Any]:
        """The cotangents of `attend`'s operands. The weights are computed again, not kept."""
        own, shapes = self._own_heads(q, k), (k.shape, v.shape)
        q, k, v = self._operands(q, k, v)
        dq, dk, dv = (np.zeros_like(g, shape=x.shape, order="C") for x in (q, k, v))
        dmask = np.zeros_like(g, shape=mask.shape) if by_mask else None
        for queries, keys in self._tiles(q, k):
            rows, given = q[..., queries, :], g[..., queries, :]
            seen, values = k[..., :keys, :], v[..., :keys, :]
            weights = self._weights(
                _softmax, rows, seen, _tile_of(mask, queries, keys), queries.start
            )
            dv[..., :keys, :] += _summed_over_queries(weights, given, k)
            scores = _times(given, values.swapaxes(-1, -2))
            scores -= (scores[..., None, :] @ weights[..., None])[..., 0]
            scores *= weights
            scores = mended(given, scores, (-1,))
            dq[..., queries, :] = cotangent_product(_times, scores, seen) * self.scale
            dk[..., :keys, :] += _summed_over_queries(scores, rows, k)
            if by_mask:
                part = _tile_of(dmask, queries, keys)
                part += summed_to(scores, part)
        if own:
            dk, dv = (_by_owner(x, own, shape) for x, shape in zip((dk, dv), shapes))
        return dq, dk, dv, dmask


def _by_owner(terms: Any, own: list[int], shape: tuple[int, ...]) -> Any:
    total = np.zeros_like(terms, shape=shape)
    for head, shared in enumerate(own):
        total[..., shared, :, :] += terms[..., head, :, :]
    return total
