"""Rules for products of unread arrays, all described by labels as in ``einsum``."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.operands import proxy
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.linalg.contractions import labelled, summed_axes
from distarray.streaming.arrays import (
    COMPOSED,
    formula_of,
    is_streamed,
    is_unread,
    mesh_among,
    result_of,
    rule,
)
from distarray.streaming.folding import Fold, summing
from distarray.streaming.formulas import Mapped, leading
from distarray.streaming.lines import has_short_lines
from distarray.streaming.reductions import is_folded

Labels = Sequence[Hashable]

_THICKNESS = 64
"""A product that sums fewer terms than this in a slab spends its time adding up the slabs."""


def _product(
    kernel: Callable[..., Any], values: Sequence[Any], labels: Sequence[Labels], output: Labels
) -> Any:
    """`kernel`, which is linear in each operand, and sums the labels that `output` lacks."""
    mesh, lengths = mesh_among(values), dict[Hashable, int]()
    if not any(map(is_streamed, values)):
        return NotImplemented
    for x, own in zip(values, labels):
        for label, n in zip(own, np.shape(x), strict=True):
            if lengths.setdefault(label, n) != n or not n or own.count(label) > 1:
                return NotImplemented  # The routine broadcasts, or raises.
    operands = list(map(formula_of, values))
    dtype = np.asarray(kernel(*[proxy(x, small=True) for x in operands])).dtype
    shape, largest = [lengths[label] for label in output], leading(operands)
    # Each slab of an unread ``x.T @ x`` would have to read all of ``x``.
    shared = set(output).intersection(*[own for x, own in zip(values, labels) if is_unread(x)])
    if shared and not is_folded(prod(shape), dtype.itemsize, largest, mesh):
        axes = [[output.index(k) if k in output else None for k in own] for own in labels]
        formula = Mapped(kernel, operands, axes, shape, dtype)
        formula.is_costly = True
        if has_short_lines(formula):
            return result_of(mesh, formula)

    order = [*output, *[label for label in lengths if label not in output]]
    places = [list(map(order.index, own)) for own in labels]
    space = [lengths[label] for label in order]
    fold = Fold(lambda *x: [kernel(*x)], operands, places, space, len(output), [summing(dtype)])
    if set(output) - set(labels[operands.index(largest)]):
        summed = fold.grains[len(output) :]
        thick = [each._replace(chunk=-(-_THICKNESS // each.chunk) * each.chunk) for each in summed]
        fold.grains = (*fold.grains[: len(output)], *thick)
    # In ``x.T @ x`` each slab yields a whole result, so a slab should be no smaller than that.
    whole = sum(map(is_unread, values)) > 1
    (total,) = fold.results(mesh, prod(shape) * dtype.itemsize * whole)
    return scalar_if_0d(total.astype(dtype, copy=False))


def _pairwise(kernel: Any, a: Any, b: Any, left: Sequence[int], right: Sequence[int]) -> Any:
    """`kernel`, which sums the axes `left` of `a` against `right` of `b`, and keeps the others."""
    first = list(range(np.ndim(a)))
    second = [left[right.index(k)] if k in right else len(first) + k for k in range(np.ndim(b))]
    if not (first and second) or len(left) != len(right):
        return NotImplemented
    return _product(kernel, [a, b], [first, second], [k for k in first + second if k not in left])


@rule(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = summed_axes(axes, np.ndim(a), np.ndim(b))
    return _pairwise(partial(np.tensordot, axes=(left, right)), a, b, left, right)


@rule(np.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is not None:
        return NotImplemented
    return _pairwise(np.dot, a, b, [np.ndim(a) - 1], [max(np.ndim(b) - 2, 0)])


@rule(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    return _pairwise(np.inner, a, b, [np.ndim(a) - 1], [np.ndim(b) - 1])


@rule(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    axes = range(np.ndim(a))
    return _pairwise(np.vdot, a, b, axes, axes) if np.shape(a) == np.shape(b) else NotImplemented


@rule(np.matmul)
def _matmul(a: Any, b: Any, /, **options: Any) -> Any:
    if options.keys() - {"dtype"} or not (np.ndim(a) and np.ndim(b)):
        return NotImplemented
    rows, columns = ["i"] * (np.ndim(a) > 1), ["j"] * (np.ndim(b) > 1)
    left, right = (list(range(2 - np.ndim(x), 0)) for x in (a, b))
    labels: list[Any] = [[*left, *rows, "k"], [*right, "k", *columns]]
    output = [*max(left, right, key=len), *rows, *columns]
    return _product(partial(np.matmul, **options), [a, b], labels, output)


@rule(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False, **options: Any) -> Any:
    if not isinstance(subscripts, str) or options:
        return NotImplemented
    _, labels, output = labelled((subscripts, *operands))

    def kernel(*blocks: Any) -> Any:
        # An optimised product would first sum an operand's own axes in its own dtype.
        dtype = np.result_type(*blocks)
        cast = [block.astype(dtype, copy=False) for block in blocks]
        return np.einsum(subscripts, *cast, optimize=dtype.kind in "fc")

    return _product(kernel, operands, labels, output)


COMPOSED.update([np.average, np.cov, np.corrcoef, np.linalg.norm, np.linalg.vector_norm])
COMPOSED.update([np.outer, np.linalg.multi_dot])
