"""Linear, rank and morphological filters: SciPy's own, with the same arguments, on each window.

All that has to be known of a filter is how far it reaches.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.backends.host import Block, DType
from distarray.primitives.movement.windows import Window, map_windows
from distarray.scipy.blocks import lined_up, miniature, plain
from distarray.scipy.calls import call, family, version

Options = dict[str, Any]

_ONE_PASS = """
    convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_laplace
    gaussian_gradient_magnitude laplace prewitt sobel uniform_filter uniform_filter1d
    maximum_filter maximum_filter1d minimum_filter minimum_filter1d median_filter rank_filter
    percentile_filter generic_filter grey_dilation grey_erosion morphological_gradient
    morphological_laplace binary_hit_or_miss
"""
_TWO_PASSES = "grey_opening grey_closing white_tophat black_tophat"
_SHAPED = ("weights", "footprint", "structure", "structure1", "structure2")


def filtered_axes(function: Any, ndim: int, options: Options) -> Sequence[int]:
    """The axes along which a filter works."""
    axes = options["axis"] if function.__name__.endswith("1d") else options.get("axes")
    if function is ndimage.gaussian_gradient_magnitude:  # It smooths along the others too.
        axes = None
    return range(ndim) if axes is None else normalize_axis_tuple(axes, ndim)


def reach(function: Any, ndim: int, options: Options) -> list[int]:
    """How far one pass of a filter reads along each axis, at most."""
    axes = filtered_axes(function, ndim, options)

    def for_each(name: str, default: Any) -> list[Any]:
        given = np.broadcast_to(np.array(options.get(name), object), len(axes))
        return [default if value is None else value for value in given]

    shapes = [np.shape(options[name]) for name in _SHAPED if options.get(name) is not None]
    if "sigma" in options:
        reaches = np.multiply(for_each("sigma", 0), options.get("truncate", 4.0)) + 0.5
        radii = [int(a if b is None else b) for a, b in zip(reaches, for_each("radius", None))]
    else:
        fitting = [list(shape) for shape in shapes if len(shape) == len(axes)]
        sizes = np.max(fitting or [for_each("size", 3)], axis=0)
        origins = [for_each(name, 0) for name in ("origin", "origin1", "origin2")]
        radii = sizes // 2 + np.abs(origins).max(axis=0)
        if list(axes) != sorted(axes):  # SciPy pairs some parameters with the axes as sorted.
            radii = [sizes.max() // 2 + np.abs(origins).max()] * len(axes)
    by_axis = dict(zip(axes, radii))
    return [max(int(by_axis.get(axis, 0)), 0) for axis in range(ndim)]


def periodic_axes(mode: Any, ndim: int) -> range:
    """The axes along which a filter with `mode` may read from the other end."""
    return range(ndim if "wrap" in str(mode) else 0)


def is_array(output: Any) -> bool:
    """Whether an ``output=`` is an array to fill, rather than a dtype or None."""
    return isinstance(output, (DistArray, np.ndarray))


def stand_for(output: Any, shape: tuple[int, ...], small: Any) -> Any:
    """What to give as ``output=`` in a trial whose result has the shape of `small`."""
    if not is_array(output):
        return output
    if output.shape != shape:
        raise RuntimeError("output shape not correct")
    return np.empty(np.shape(small), output.dtype)


def delivered(output: Any, result: DistArray) -> Any:
    """`result`, or the array `output` filled with it."""
    return store(output if is_array(output) else None, result)


def apply_filter(
    function: Any, input: Any, output: Any, options: Options, depths: Callable[[Options], list[int]]
) -> Any:
    """``function(input, output=output, **options)``, which reads as far as `depths` say."""
    x = lined_up(as_array(input, mesh_of(input, output, *options.values())))[0]
    options = {name: plain(value) for name, value in options.items()}
    small = miniature(x)
    # The user's own function is to see real values alone.
    harmless = {"function": lambda *_, **__: 0} if function is ndimage.generic_filter else {}
    trial = function(small, output=stand_for(output, x.shape, small), **options | harmless)
    dtype: DType = output.dtype if is_array(output) else trial.dtype

    def kernel(window: Window) -> Block:
        made = x._mesh._backend.empty(window.block.shape, dtype)
        returned = function(window.block, output=made, **options)
        return made if returned is None else returned

    periodic = periodic_axes(options.get("mode"), x.ndim)
    result = delivered(output, map_windows(kernel, [x], depths(options), periodic, dtype))
    return None if trial is None else result


@family(*[getattr(ndimage, name) for name in (_ONE_PASS + _TWO_PASSES).split()])
def _filter(function: Any, /, input: Any, output: Any, **options: Any) -> Any:
    passes = 1 + (function.__name__ in _TWO_PASSES.split())

    def depths(options: Options) -> list[int]:
        return [passes * depth for depth in reach(function, np.ndim(input), options)]

    return apply_filter(function, input, output, options, depths)


@family(ndimage.binary_erosion, ndimage.binary_dilation)
def _binary(
    function: Any, input: Any, mask: Any, output: Any, iterations: int, **options: Any
) -> Any:
    mesh = mesh_of(input, mask, output, *options.values())
    operands = [as_array(each, mesh) for each in (input, mask) if each is not None]
    x, options = operands[0], {name: plain(value) for name, value in options.items()}
    if operands[-1].shape != x.shape:
        raise RuntimeError("mask and input must have equal sizes")
    small = miniature(x)
    function(
        small, iterations=min(iterations, 1), output=stand_for(output, x.shape, small), **options
    )
    depths, (x, *masks) = reach(function, x.ndim, options), lined_up(*operands)

    def run(x: DistArray, count: int) -> DistArray:
        def kernel(window: Window, mask: Window | None = None) -> Block:
            free = None if mask is None else mask.block
            if count < 1:  # The halo is the neighbours' to change.
                free = np.zeros(window.block.shape, bool)
                free[window.inner] = True if mask is None else mask.block[window.inner]
            return function(window.block, iterations=count, mask=free, **options)

        total = [depth * max(count, 1) for depth in depths]
        return map_windows(kernel, [x, *masks], total, (), np.dtype(bool))

    if iterations >= 1:
        return delivered(output, run(x, iterations))
    # If a step can only add, or only remove, each rank may go on by itself for as long as it can.
    count = -1 if _covers_own_place(options["structure"], options["origin"]) else 1
    before, after = x, run(x, count)
    while (before != after).any():
        before, after = after, run(after, count)
    return delivered(output, after)


def _covers_own_place(structure: Any, origin: Any) -> bool:
    if structure is None or np.any(origin):
        return not np.any(origin)
    return bool(np.asarray(structure)[tuple([n // 2 for n in np.shape(structure)])])


@family(ndimage.binary_opening, ndimage.binary_closing)
def _binary_pair(function: Any, input: Any, output: Any, **options: Any) -> Any:
    steps = ndimage.binary_erosion, ndimage.binary_dilation
    first, second = steps if function is ndimage.binary_opening else steps[::-1]
    return call(second, call(first, input, **options), output=output, **options)


@version(ndimage.binary_propagation)
def _propagation(**options: Any) -> Any:
    return call(ndimage.binary_dilation, iterations=-1, **options)


@version(ndimage.binary_fill_holes)
def _fill_holes(input: Any, output: Any, **options: Any) -> Any:
    empty = np.logical_not(input)
    outside = _propagation(input=np.zeros_like(empty), mask=empty, border_value=1, **options)
    result = delivered(output, ~outside)
    return None if is_array(output) else result
