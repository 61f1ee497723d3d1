"""The linear filters of ``ndimage``.

With zeros beyond the edges a filter is a Toeplitz matrix, whose transpose is the same filter on the
reversed array. Any other mode pads first, so its adjoint folds the margins back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from distarray.autodiff.cotangents import Home
from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.calculus import lagged_products
from distarray.autodiff.rules.joining import unpadded
from distarray.autodiff.rules.scipy.table import rule, untraced
from distarray.autodiff.rules.scipy.transforms import ends_scaled
from distarray.autodiff.tape import is_array, refuse
from distarray.autodiff.writes import write
from distarray.scipy.calls import call
from distarray.scipy.ndimage.neighbourhoods import Options, filtered_axes, reach

PADDINGS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
"""NumPy's name for each of SciPy's modes."""

_LINEAR = """
    convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d laplace prewitt
    sobel uniform_filter uniform_filter1d
"""


def _each(value: Any, axes: Sequence[int]) -> list[Any]:
    return list(np.broadcast_to(np.array(value, object), len(axes)))


def _by_input(g: Any, function: Any, options: Options, weights: Any) -> Any:
    axes, depths = filtered_axes(function, g.ndim, options), _depths(function, g, options, weights)
    modes = {axis: PADDINGS[mode] for axis, mode in zip(axes, _each(options["mode"], axes))}
    margins = [n * (modes.get(axis, "constant") != "constant") for axis, n in enumerate(depths)]
    wide = np.pad(g, [(n, n) for n in margins]) if any(margins) else g
    plain = options | {"mode": "constant", "cval": 0.0, "output": None}
    wide = np.flip(_filtered(np.flip(wide, tuple(axes)), function, plain, weights), tuple(axes))
    for axis in np.flatnonzero(margins).tolist():
        widths = [(n, n) if k == axis else (0, 0) for k, n in enumerate(margins)]
        shape = [n - 2 * width for n, (width, _) in zip(wide.shape, widths)]
        wide = unpadded(wide, Home(np.broadcast_to(0.0, shape)), widths, modes[axis])
    return wide


def _depths(function: Any, x: Any, options: Options, weights: Any) -> list[int]:
    return reach(function, x.ndim, options | {"weights": untraced(weights)})


def _by_weights(g: Any, input: Any, function: Any, options: Options, weights: Any) -> Any:
    axes, convolving = filtered_axes(function, g.ndim, options), "convolve" in function.__name__
    if list(axes) != sorted(axes):
        refuse(f"{function.__name__} has a derivative by its weights only if its axes are sorted")
    shape, margins = [1] * g.ndim, [(0, 0)] * g.ndim
    for axis, n, origin in zip(axes, weights.shape, _each(options["origin"], axes)):
        before = (n - 1) // 2 - origin if convolving else n // 2 + origin
        shape[axis], margins[axis] = n, (before, n - 1 - before)
    mode: Any = PADDINGS[options["mode"]]
    filling = {"constant_values": options["cval"]} if mode == "constant" else {}
    sums = lagged_products(g, np.pad(input, margins, mode, **filling), shape).reshape(weights.shape)
    return np.flip(sums) if convolving else np.conjugate(sums)


@primitive("input function options weights", input=_by_input, weights=_by_weights)
def _filtered(input: Any, function: Any, options: Options, weights: Any) -> Any:
    return call(function, input, **options, **{} if weights is None else {"weights": weights})


def dtype_of(output: Any) -> Any:
    """The dtype that an ``output=`` asks for, if any."""
    return output.dtype if is_array(output) else output


def delivered(output: Any, result: Any) -> Any:
    """`result`, or the array `output` filled with it."""
    if not is_array(output):
        return result if output is None else result.astype(output, copy=False)
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    write(output, ..., result)
    return output


@rule(*[getattr(ndimage, name) for name in _LINEAR.split()], by="input weights output")
def _linear(function: Any, input: Any, output: Any, weights: Any = None, **options: Any) -> Any:
    options["output"] = dtype_of(output)
    return delivered(output, _filtered(as_operand(input), function, options, as_operand(weights)))


@rule(ndimage.gaussian_laplace, ndimage.gaussian_gradient_magnitude, by="input output")
def _gaussian_derivatives(
    function: Any, input: Any, output: Any, mode: Any, axes: Any, **options: Any
) -> Any:
    x, order = as_operand(input), 2 if function is ndimage.gaussian_laplace else 1
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    parts = [
        call(ndimage.gaussian_filter, x, order=orders, mode=own, axes=axes, **options)
        for orders, own in zip((order * np.eye(len(axes), dtype=int)).tolist(), _each(mode, axes))
    ]
    result = sum(parts[1:], parts[0]) if order == 2 else np.linalg.norm(np.stack(parts), axis=0)
    return delivered(output, result)


def _unsplined(g: Any, axis: int, order: int, mode: str) -> Any:
    """The filter is symmetric, but that the ends of a mirrored axis count half."""
    ends = [] if mode in ("reflect", "grid-mirror", "nearest", "grid-wrap") else [0, -1]
    return ends_scaled(
        _splined(ends_scaled(g, [axis], ends, 2), axis, order, mode), [axis], ends, 0.5
    )


@primitive("input axis order mode", input=_unsplined)
def _splined(input: Any, axis: int, order: int, mode: str) -> Any:
    dtype = np.result_type(input.dtype, np.float64)
    return call(ndimage.spline_filter1d, input, order, axis, dtype, mode)


@rule(ndimage.spline_filter, ndimage.spline_filter1d, by="input output")
def _spline_filter(
    function: Any, input: Any, order: int, output: Any, mode: str, axis: Any = None
) -> Any:
    x = as_operand(input)
    function(np.ones(2), order, mode=mode)
    for each in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        x = _splined(x, each, order, mode)
    return delivered(None if x.dtype.kind == "c" and not is_array(output) else output, x)
