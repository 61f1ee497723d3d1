"""Sums of products. ``matmul`` is a generalised ufunc, and lives with those."""

import operator
import string
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import arrays, store
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.host import HOST
from distarray.graph.sharded import with_strides
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.plans.alignment import Label, Labels
from distarray.layout.strides import Strides, memory_order, ordered_strides
from distarray.primitives.binding import bind
from distarray.primitives.contracting.labels import Result
from distarray.primitives.contracting.panels import contract
from distarray.primitives.movement.redistribution import reduced
from distarray.primitives.reducing.reduction import finish
from distarray.primitives.viewing import views
from distarray.routines.memory_order import c_ordered
from distarray.settings import config


def summed_axes(axes: Any, m: int, n: int) -> list[tuple[int, ...]]:
    """The axes that ``tensordot`` sums, in each of two operands with `m` and `n` dimensions."""
    pairs = axes if np.iterable(axes) else (range(-operator.index(axes), 0), range(axes))
    return [normalize_axis_tuple(own, ndim) for own, ndim in zip(pairs, (m, n), strict=True)]


def paired_labels(a: Shape, b: Shape, left: Sequence[int], right: Sequence[int]) -> list[Any]:
    """The labels of two operands whose axes `left` and `right` are summed against each other."""
    if len(left) != len(right) or any(a[i] != b[j] for i, j in zip(left, right)):
        raise ValueError(
            f"shapes {a} and {b} not aligned: shape-mismatch for sum over axes "
            f"{tuple(left)} and {tuple(right)}"
        )
    second = [left[right.index(j)] if j in right else len(a) + j for j in range(len(b))]
    return [tuple(range(len(a))), tuple(second)]


def _contract(
    kernel: Any,
    a: DistArray,
    b: DistArray,
    left: Sequence[int],
    right: Sequence[int],
    *,
    takes_out: bool = False,
) -> DistArray:
    """`kernel`, which sums axes `left` of `a` against `right` of `b` and keeps the rest."""
    first, second = paired_labels(a.shape, b.shape, left, right)
    kept = [(k, n) for k, n in zip(first + second, a.shape + b.shape) if k not in left]
    dtype = np.dot(np.ones(1, a.dtype), np.ones(1, b.dtype)).dtype
    result = Result(tuple([k for k, _ in kept]), tuple([n for _, n in kept]), dtype)
    return finish(contract(kernel, [a, b], [first, second], result, takes_out=takes_out))


@routine(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> DistArray:
    a, b = arrays(a, b)
    left, right = summed_axes(axes, a.ndim, b.ndim)
    result = _contract(
        partial(a._mesh._backend.xp.tensordot, axes=(left, right)), a, b, left, right
    )
    result._scalar = False
    return result


def _planned(function: Any, a: Any, b: Any) -> DistArray | None:
    return bind(function, (a, b), a, None, (config.gather_limit,)) if type(a) is DistArray else None


def _scaled(a: DistArray, b: DistArray) -> Any:
    """A product with a scalar. If NumPy would leave it to BLAS, it comes in C order."""
    product = a * b
    return c_ordered(product) if product.ndim == 2 and product.dtype.char in "fdFD" else product


@routine(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is None and (product := _planned(np.dot, a, b)) is not None:
        return product
    a, b = arrays(a, b)
    if not a.ndim or not b.ndim:
        return store(out, _scaled(a, b), "no")
    xp, matrices = a._mesh._backend.xp, a.ndim == b.ndim == 2
    summed = [a.ndim - 1], [max(b.ndim - 2, 0)]
    result = _contract(xp.matmul if matrices else xp.dot, a, b, *summed, takes_out=matrices)
    return store(out, result, "no")


@routine(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = arrays(a, b)
    if not a.ndim or not b.ndim:
        return _scaled(a, b)
    return _contract(a._mesh._backend.xp.inner, a, b, [a.ndim - 1], [b.ndim - 1])


@routine(np.vdot)
def vdot(a: Any, b: Any, /) -> DistArray:
    if (product := _planned(np.vdot, a, b)) is not None:
        return product
    a, b = arrays(a, b)
    if a.shape != b.shape:
        b = b.reshape(a.shape)
    return _contract(a._mesh._backend.xp.vdot, a, b, range(a.ndim), range(a.ndim))


def _enter_product(function: Any) -> None:
    @entrance(function)
    def enter(a: DistArray, *others: Any, **kwargs: Any) -> Any:
        if kwargs or len(others) != 1:
            return None
        return door(function, Roles.FORWARD, ENTRANCE_DEPTH, (config.gather_limit,))(a, others[0])


_enter_product(np.dot)
_enter_product(np.vdot)


def _subscripts(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as a string, and the operands, from either of einsum's calling forms."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    alphabet = string.ascii_uppercase + string.ascii_lowercase

    def word(sublist: Any) -> str:
        if not all([item is Ellipsis or 0 <= item < len(alphabet) for item in sublist]):
            raise ValueError(f"subscript is not within the valid range [0, {len(alphabet)})")
        return "".join("..." if item is Ellipsis else alphabet[item] for item in sublist)

    paired = len(arguments) // 2 * 2
    output = "->" + word(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(word, arguments[1:paired:2])) + output, arguments[0:paired:2]


def _expand(word: str, ndim: int) -> Labels:
    """Letters label themselves; the axes of an ellipsis get -1, -2, ... from the right."""
    before, _, after = word.partition("...")
    return (*before, *range(len(before) + len(after) - ndim, 0), *after)


def labelled(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Labels], Labels]:
    """The operands of a call of einsum, the labels of their axes, and those of the result's."""
    subscripts, values = _subscripts(arguments)
    labels, free = _labels(subscripts, tuple(map(np.ndim, values)))
    return values, list(labels), free


@cached
def _labels(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    trial = np.einsum(subscripts, *[np.ones((1,) * ndim) for ndim in ndims])
    inputs, arrow, output = subscripts.partition("->")
    if not arrow:
        counts = Counter(filter(str.isalpha, inputs))
        output = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    return tuple(map(_expand, inputs.split(","), ndims)), _expand(output, trial.ndim)


@routine(np.einsum)
def einsum(*arguments: Any, out: Any = None, optimize: Any = False, **kwargs: Any) -> Any:
    subscripts, values = _subscripts(arguments)
    operands = arrays(*values)
    smalls = [np.ones((1,) * x.ndim, x.dtype) for x in operands]
    trial = np.einsum(subscripts, *smalls, **kwargs)
    _, labels, free = labelled((subscripts, *smalls))
    for k, x in enumerate(operands):
        operands[k], labels[k] = _without_repeats(x, labels[k])
    if len(operands) == 1 and len(free) == len(labels[0]) > 0 and out is None and not kwargs:
        return views.permute(operands[0], [labels[0].index(label) for label in free])

    lengths: dict[Label, int] = {}
    for x, own in zip(operands, labels):
        for label, n in zip(own, x.shape):
            if n != 1 and lengths.get(label, 1) not in (1, n):
                shapes = [x.shape for x in operands]
                raise ValueError(
                    f"operands {shapes} could not be broadcast together as {subscripts}"
                )
            lengths[label] = n if n != 1 else lengths.get(label, 1)
    numbers = {label: k for k, label in enumerate(lengths)}
    if optimize and len(operands) > 2 and not kwargs:
        terms = [(x, [numbers[label] for label in own]) for x, own in zip(operands, labels)]
        stepwise = _along_path(terms, [numbers[label] for label in free], optimize)
        if stepwise is not None:
            return store(out, stepwise, "safe")

    def kernel(*blocks: Any) -> Any:
        paired = [item for b, own in zip(blocks, labels) for item in (b, [numbers[k] for k in own])]
        xp = operands[0]._mesh._backend.xp
        made = xp.einsum(*paired, [numbers[k] for k in free], optimize=optimize, **kwargs)
        return xp.array(made, trial.dtype, copy=len(blocks) == 1 or None)

    aligned = [
        tuple([label if n == lengths[label] else None for label, n in zip(own, x.shape)])
        for x, own in zip(operands, labels)
    ]
    result = Result(free, tuple([lengths[label] for label in free]), trial.dtype)
    made = finish(contract(kernel, operands, aligned, result))
    if made.ndim > 1 and out is None:
        described = [(x.shape, x._strides, tuple(own)) for x, own in zip(operands, labels)]
        order = _einsum_order(tuple(described), free, kwargs.get("order"), bool(optimize))
        made = with_strides(made, ordered_strides(made.shape, order))
    return store(out, made, kwargs.get("casting", "safe"))


@cached
def _einsum_order(
    terms: tuple[tuple[Shape, Strides, Labels], ...], free: Labels, order: Any, optimize: bool
) -> list[int]:
    """The memory order of NumPy's result, as it shows on two elements an axis."""
    numbers, paired = dict[Label, int](), list[Any]()
    for shape, strides, own in terms:
        small = HOST.empty_in_order(
            tuple([min(n, 2) for n in shape]), np.dtype(bool), memory_order(shape, strides)
        )
        paired += small, [numbers.setdefault(label, len(numbers)) for label in own]
    made = np.einsum(*paired, [numbers[k] for k in free], order=order or "K", optimize=optimize)
    return memory_order(made.shape, made.strides)


def _along_path(terms: list[tuple[Any, list[int]]], free: list[int], optimize: Any) -> Any:
    """Contract a few terms at a time, each step laid out for itself; None if there is one step."""
    path = np.einsum_path(*chain(*terms), free, optimize=optimize)[0][1:]
    if len(path) == 1:
        return None
    dtype = np.result_type(*[x.dtype for x, _ in terms])
    for positions in path:
        chosen = [terms.pop(k) for k in sorted(positions, reverse=True)]
        needed = set(chain(free, *[own for _, own in terms]))
        kept = sorted(needed.intersection(chain(*[own for _, own in chosen]))) if terms else free
        cast = [(x.astype(dtype, copy=False), own) for x, own in chosen]
        terms.append((np.einsum(*chain(*cast), kept, optimize=len(cast) == 2), kept))
    return terms[0][0]


def _without_repeats(x: DistArray, labels: Labels) -> tuple[DistArray, Labels]:
    """Take the diagonal of each pair of axes with one label."""
    for label in labels:
        if labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            if x.shape[pair[0]] != x.shape[pair[1]]:
                raise ValueError(
                    f"dimensions of {x.shape} for collapsing index {label!r} don't match"
                )
            rest = [axis for axis in range(x.ndim) if axis not in pair]
            diagonal = views.diagonal(views.permute(reduced(x), rest + pair))
            return _without_repeats(diagonal, (*[labels[axis] for axis in rest], label))
    return x, labels
