"""Sums of products. Their pullbacks leave the sums partial, to be reduced together."""

from functools import partial, reduce
from itertools import chain
from operator import matmul
from typing import Any

import numpy as np

from distarray.autodiff.cotangents import Home
from distarray.autodiff.recording import as_arrays, as_operand, opened, record, shares_memory
from distarray.autodiff.table import define, expand
from distarray.autodiff.zeros import cotangent_product, times
from distarray.routines.linalg.contractions import labelled, paired_labels, summed_axes


def _by_left(g: Any, home: Any, y: Any) -> Any:
    if y.ndim == 1:
        g = g[..., None] if home.ndim > 1 else g
        return times(g, y)
    if home.ndim > 1:
        return cotangent_product(matmul, g, y.mT)
    return cotangent_product(matmul if y.ndim == 2 else _times_columns, y, g)


def _times_columns(y: Any, g: Any) -> Any:
    return (y @ g[..., None])[..., 0]


def _by_right(g: Any, home: Any, x: Any) -> Any:
    if x.ndim == 1:
        x, g = (x[:, None], g[..., None, :]) if home.ndim > 1 else (x, g)
        return times(g, x)
    if home.ndim == 1 and x.ndim == 2:
        return cotangent_product(matmul, g, x)
    if home.ndim == 1 or (home.ndim == 2 and x.ndim > 2):
        rows = list(range(x.ndim - 1))
        return cotangent_product(partial(np.tensordot, axes=(rows, rows)), x, g)
    return cotangent_product(matmul, x.mT, g)


define((np.matmul, np.linalg.matmul), "x y dtype casting order", x=_by_left, y=_by_right)


def _contract(operands: list[Any], labels: list[list[int]], free: list[int], **options: Any) -> Any:
    """``einsum`` in its form with lists of labels."""
    tape, values, wanted = opened(operands)
    value = np.einsum(*chain(*zip(values, labels)), free, **options)
    if any([shares_memory(value, x) for x in values]):
        value = value.copy()
    scale = max([value.size, *[x.size for x, w in zip(values, wanted) if w]])
    kept = [
        tape.keep(x, scale) if any(wanted[:k] + wanted[k + 1 :]) else None
        for k, x in enumerate(operands)
    ]
    homes = [Home(x) if w else None for x, w in zip(values, wanted)]

    def term(g: Any, k: int, home: Home) -> Any:
        others = [(x.get(), own) for j, (x, own) in enumerate(zip(kept, labels)) if x and j != k]
        lengths = dict(zip(labels[k], home.shape))
        known = set(chain(free, *[own for _, own in others]))
        made = [label for label, n in lengths.items() if label in known and n != 1]

        def product(*factors: Any) -> Any:
            paired = zip(factors, [free, *[own for _, own in others]])
            return np.einsum(*chain(*paired), made, optimize=bool(others))

        total = cotangent_product(product, g, *[x for x, _ in others])
        if total.shape == home.shape:
            return total
        firsts = [labels[k].index(label) == axis for axis, label in enumerate(labels[k])]
        key = [slice(None) if f and label in made else None for f, label in zip(firsts, labels[k])]
        total = home.spread(total[tuple(key)])
        steps = np.indices(home.shape, sparse=True)
        for axis in [axis for axis, first in enumerate(firsts) if not first]:
            total = np.where(steps[axis] == steps[labels[k].index(labels[k][axis])], total, 0)
        return total

    def pullback(g: Any) -> list[Any]:
        return [home and term(g, k, home) for k, home in enumerate(homes)]

    return record(value, operands, tape, pullback, (labels, "->", free, options))


def _rearranged(x: Any, labels: list[int], free: list[int]) -> Any:
    """An ``einsum`` that sums nothing, as the view that it is in NumPy."""
    while repeated := [k for k, label in enumerate(labels) if label in labels[:k]]:
        label = labels[second := repeated[0]]
        first = labels.index(label)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"einsum: the axes of a diagonal differ in length in {x.shape}")
        x = np.diagonal(x, 0, first, second)
        labels = [each for k, each in enumerate(labels) if k not in (first, second)] + [label]
    return np.transpose(x, list(map(labels.index, free)))


@expand(np.einsum, always=True)
def _einsum(*arguments: Any, **options: Any) -> Any:
    operands, labels, free = labelled(arguments)
    numbers = {label: k for k, label in enumerate(dict.fromkeys(chain(*labels, free)))}
    numbered = [[numbers[label] for label in own] for own in (*labels, free)]
    if len(operands) == 1 and free and set(free) == set(labels[0]) and "dtype" not in options:
        return _rearranged(as_arrays(*operands)[0], *numbered)
    return _contract(as_arrays(*operands), numbered[:-1], numbered[-1], **options)


@expand(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_arrays(a, b)
    left, right = summed_axes(axes, a.ndim, b.ndim)
    first, second = map(list, paired_labels(a.shape, b.shape, left, right))
    free = [label for label in first + second if label not in left]
    return _contract([a, b], [first, second], free, optimize=True)


@expand(np.dot)
def _dot(a: Any, b: Any, out: None = None) -> Any:
    a, b = as_arrays(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return np.matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@expand(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = as_arrays(a, b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def _conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@expand(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    a, b = as_arrays(a, b)
    return (_conjugate(a) * b.reshape(a.shape)).sum()


@expand(np.vecdot, np.linalg.vecdot)
def _vecdot(x: Any, y: Any, /, *, axis: int = -1) -> Any:
    x, y = (np.moveaxis(each, axis, -1) for each in as_arrays(x, y))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot: lengths {x.shape[-1]} and {y.shape[-1]} differ")
    return (_conjugate(x) * y).sum(-1)


expand(np.matvec)(lambda x, y: (x @ y[..., None])[..., 0])
expand(np.vecmat)(lambda x, y: (_conjugate(x)[..., None, :] @ y)[..., 0, :])
expand(np.outer, np.linalg.outer)(
    lambda a, b: np.ravel(as_operand(a))[:, None] * np.ravel(as_operand(b))
)
expand(np.linalg.multi_dot)(lambda arrays: reduce(np.dot, arrays))


@expand(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = as_arrays(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (ndim - x.ndim) + (...,)] for x in (a, b))
    product = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return product.reshape([m * n for m, n in zip(a.shape, b.shape)])


@expand(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: int | None = None) -> Any:
    axis = -1 if axis is None else axis
    (a0, a1, a2), (b0, b1, b2) = (np.moveaxis(x, axis, 0) for x in as_arrays(a, b))
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis)


@expand(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    if n <= 0:
        return (
            _matrix_power(np.linalg.inv(a), -n) if n else 0 * a + np.eye(a.shape[-1], dtype=a.dtype)
        )
    if n == 1:
        return a
    square = _matrix_power(a @ a, n // 2)
    return square @ a if n % 2 else square
