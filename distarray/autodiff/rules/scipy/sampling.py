"""Values between the nodes of a grid: ``map_coordinates`` and ``interpn``.

Each is a sum over the nodes around a point, with a weight that is a product of one for each axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, ndimage

from distarray.arrays.construction import empty
from distarray.autodiff.cotangents import Home
from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.recording import as_operand, find_traced, primitive
from distarray.autodiff.rules.scipy.filters import delivered, dtype_of
from distarray.autodiff.rules.scipy.table import rule, taken, untraced
from distarray.autodiff.tape import refuse
from distarray.autodiff.zeros import mended, times
from distarray.scipy import blocks, slabs
from distarray.scipy.calls import call

_MARGIN = 12
"""How far SciPy pads a grid whose mode has no exact spline filter."""


class Tap(NamedTuple):
    """For each point, one of the nodes around it along an axis."""

    node: Any
    weight: Any
    slope: Any
    """The weight's derivative by the coordinate."""


@dataclass(frozen=True)
class Scheme:
    """A way to interpolate."""

    evaluate: Callable[[Any, Any], Any]
    """Takes the values, and the points with the coordinates along the first axis."""
    taps: Callable[[int, Any, int], list[Tap]]
    """Takes an axis, the coordinates along it, and its length."""
    beyond: Any = 0.0
    """The value of the nodes outside the grid, whose taps have no weight."""


def _taps(scheme: Scheme, points: Any, shape: tuple[int, ...]) -> list[list[Tap]]:
    return [scheme.taps(axis, at, shape[axis]) for axis, at in enumerate(points)]


def _adjoints(
    g: Any, values: Any, taps: list[list[Tap]], beyond: Any, wanted: Sequence[bool]
) -> list[Any]:
    """The cotangents of the values and of the points."""
    rest = tuple(range(taps[0][0].node.ndim, g.ndim))
    by_values, by_points = None, [0.0] * len(taps)
    for corner in product(*taps):
        key, weights = tuple([tap.node for tap in corner]), [tap.weight for tap in corner]
        if wanted[0]:
            term = times(g, np.expand_dims(reduce(mul, weights), rest))
            by_values = Home(values).zeros(term) if by_values is None else by_values
            np.add.at(by_values, key, term if values.dtype.kind == "c" else term.real)
        if wanted[1]:
            rise = times(g, values[key] - beyond).sum(rest)
            for axis, tap in enumerate(corner):
                factors = [rise, *weights[:axis], tap.slope, *weights[axis + 1 :]]
                by_points[axis] = by_points[axis] + mended(rise, reduce(mul, factors))
    return [by_values, np.stack(by_points) if wanted[1] else None]


def _at_holders(g: Any, values: Any, at: Any, scheme: Scheme, wanted: list[bool]) -> list[Any]:
    """`_adjoints` for a sharded grid. This rank's points `at` go to the ranks with their cells."""
    (values, axis), mesh = slabs.cut_along_one(values, at.shape[1]), values.mesh
    around = scheme.taps(axis, at[:, axis], values.shape[axis])
    origins, at, g = slabs.sent_to_holders(values, axis, around[len(around) // 2].node, at, g)
    taps = _taps(scheme, at.T, values.shape)
    slab = slabs.Slab(values, axis, np.concatenate([tap.node for tap in taps[axis]]))
    taps[axis] = [tap._replace(node=slab.renumbered(tap.node)) for tap in taps[axis]]
    by_values, arrived = _adjoints(g, slab.fetched(), taps, scheme.beyond, wanted)
    by_points = None
    if wanted[1]:
        arrived = blocks.joined(mesh, arrived.T)
        by_points = empty(mesh, blocks.rows_layout(mesh, arrived.shape), arrived.dtype)
        by_points[blocks.joined(mesh, origins)] = arrived
    return [slab.summed(by_values) if wanted[0] else None, by_points]


def _unsampled(g: Any, values: Any, points: Any, scheme: Scheme, wanted: list[bool]) -> list[Any]:
    """`_adjoints`, but a sharded point travels once, rather than once for each of its nodes."""
    if find_traced([g, values, points], []) or not is_sharded(points) or points.device != "cpu":
        return _adjoints(g, values, _taps(scheme, points, values.shape), scheme.beyond, wanted)
    mesh, shape = points.mesh, points.shape
    at = slabs.own_rows(mesh, np.moveaxis(points, 0, -1).reshape(-1, len(points)))
    g = slabs.own_rows(mesh, g.reshape(-1, *g.shape[len(shape) - 1 :]))
    if is_sharded(values):
        by_values, by_points = _at_holders(g, values, at, scheme, wanted)
    else:
        taps = _taps(scheme, at.T, values.shape)
        by_values, by_points = _adjoints(g, np.asarray(values), taps, scheme.beyond, wanted)
        by_values = blocks.joined(mesh, by_values[None]).sum(0) if wanted[0] else None
        by_points = blocks.joined(mesh, by_points.T) if wanted[1] else None
    return [by_values, by_points.T.reshape(shape) if wanted[1] else None]


@primitive("values points scheme", values_and_points=_unsampled)
def _sampled(values: Any, points: Any, scheme: Scheme) -> Any:
    return scheme.evaluate(values, points)


def _spline_weights(fraction: Any, order: int) -> tuple[list[Any], list[Any]]:
    """The B-splines that reach a point, by de Boor's recurrence, and their derivatives."""
    weights, slopes = [np.ones_like(fraction)], [np.zeros_like(fraction)]
    for degree in range(1, order + 1):
        pairs = list(zip([0, *weights], [*weights, 0]))
        slopes = [left - right for left, right in pairs]
        weights = [
            ((fraction + (degree - j)) * left + ((j + 1) - fraction) * right) / degree
            for j, (left, right) in enumerate(pairs)
        ]
    return weights, slopes


def _node(index: Any, n: int, mode: str) -> Any:
    """The node that `index` stands for, on an axis of length `n` that `mode` extends."""
    if mode in ("nearest", "grid-constant") or n == 1:
        return np.clip(index, 0, n - 1)
    if mode == "grid-wrap":
        return index % n
    period = 2 * n if mode in ("reflect", "grid-mirror") else 2 * n - 2
    return np.minimum(index % period, period - (period == 2 * n) - index % period)


def _spline_taps(order: int, mode: str, axis: int, at: Any, n: int) -> list[Tap]:
    inside = (at >= 0) & (at <= n - 1)
    if mode == "wrap" and n > 1:
        at = np.where(inside, at, np.where(at < 0, n - 1 - -at % (n - 1), at % (n - 1)))
    start = np.floor(np.nan_to_num(untraced(at)) - (order - 1) / 2)
    taps = []
    for j, (weight, slope) in enumerate(zip(*_spline_weights(at - (order - 1) / 2 - start, order))):
        index = start.astype(np.int64) + j
        if mode.endswith("constant"):
            counts = inside if mode == "constant" else (index >= 0) & (index < n)
            weight, slope = np.where(counts, weight, 0), np.where(counts, slope, 0)
        taps.append(Tap(_node(index, n, mode), weight, slope))
    return taps


@rule(ndimage.map_coordinates, by="input coordinates output")
def _map_coordinates(
    function: Any, input: Any, coordinates: Any, output: Any, prefilter: bool, **options: Any
) -> Any:
    x, points = as_operand(input), as_operand(coordinates)
    order, mode, dtype = options["order"], options["mode"], dtype_of(output) or x.dtype
    function(np.ones((1,) * x.ndim), np.zeros((len(points), 1)), **options)
    points = points.astype(np.float64, copy=False)
    if prefilter and order > 1:
        if mode == "nearest":
            x, points = np.pad(x, _MARGIN, "edge"), points + _MARGIN
        elif mode == "grid-constant":
            x, points = np.pad(x, _MARGIN, constant_values=options["cval"]), points + _MARGIN
        x = call(ndimage.spline_filter, x, order, np.result_type(x.dtype, np.float64), mode)
    evaluate = partial(call, function, output=dtype, prefilter=False, **options)
    beyond = options["cval"] if mode == "grid-constant" else 0.0
    scheme = Scheme(evaluate, partial(_spline_taps, order, mode), beyond)
    return delivered(output, _sampled(x, points, scheme))


def _grid_taps(grid: Any, nearest: bool, filled: bool, axis: int, at: Any, n: int) -> list[Tap]:
    """If the values outside the `grid` are `filled` in, their taps have no weight."""
    sign = 1 if grid[axis][0] <= grid[axis][-1] else -1
    nodes, at = sign * grid[axis], sign * at
    low = np.clip(np.searchsorted(nodes, untraced(at), "right") - 1, 0, max(n - 2, 0))
    high = np.minimum(low + 1, n - 1)
    rate = 1 / (taken(nodes, high) - taken(nodes, low)) if n > 1 else np.zeros_like(untraced(at))
    share = (at - taken(nodes, low)) * rate
    counts = (at >= nodes[0]) & (at <= nodes[-1]) if filled else True
    if nearest:
        upper = share > 0.5 if sign > 0 else share >= 0.5
        taps = [(np.where(upper, high, low), np.ones_like(rate), 0 * rate)]
    else:
        taps = [(low, 1 - share, -sign * rate), (high, share, sign * rate)]
    return [Tap(node, np.where(counts, w, 0), np.where(counts, s, 0)) for node, w, s in taps]


@rule(interpolate.interpn, by="values xi")
def _interpn(function: Any, points: Any, values: Any, xi: Any, method: str, **options: Any) -> Any:
    if method not in ("linear", "slinear", "nearest"):
        refuse(
            f"interpn has no derivative rule for the method {method!r}. ndimage.map_coordinates "
            "has one for splines; or give it one with custom_vjp"
        )
    grid = [np.array(blocks.plain(nodes), float) for nodes in points]
    if isinstance(xi, tuple):
        xi = xi[0] if len(xi) == 1 else np.stack(np.broadcast_arrays(*map(as_operand, xi)), -1)
    xi = np.atleast_1d(as_operand(xi))
    xi = xi.reshape(-1, len(grid)) if xi.ndim == 1 else xi

    def evaluate(values: Any, at: Any) -> Any:
        return call(function, grid, values, np.moveaxis(at, 0, -1), method, **options)

    taps = partial(_grid_taps, grid, method == "nearest", options["fill_value"] is not None)
    return _sampled(as_operand(values), np.moveaxis(xi, -1, 0), Scheme(evaluate, taps))
