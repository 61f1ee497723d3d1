"""SciPy's Fourier transforms, which are NumPy's but for how their arguments are read."""

import operator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.backends.host import Block
from distarray.routines.fft.blocks import FROM_HALF, OPPOSITE_NORM, host_kernels
from distarray.scipy.blocks import along
from distarray.scipy.calls import family, version
from distarray.settings import mode


def lengths_and_axes(x: DistArray, options: dict[str, Any]) -> tuple[list[Any], list[int]]:
    """Take `n` and `axis`, or `s` and `axes`, out of `options`. A length not given is None."""
    if "axis" in options:
        return [options.pop("n")], [normalize_axis_index(options.pop("axis"), x.ndim)]
    lengths, axes = _integers(options.pop("s"), "shape"), _integers(options.pop("axes"), "axes")
    if axes is None:
        axes = list(range(-(x.ndim if lengths is None else len(lengths)), 0))
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    if lengths is None:
        return [None] * len(axes), axes
    if len(lengths) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return [x.shape[axis] if n == -1 else n for n, axis in zip(lengths, axes)], axes


def _integers(value: Any, name: str) -> list[int] | None:
    try:
        return None if value is None else list(map(operator.index, np.atleast_1d(value)))
    except TypeError:
        raise ValueError(f"{name} must be a scalar or iterable of integers") from None


def floating(x: DistArray) -> Any:
    """`x` in the precision in which SciPy transforms it."""
    dtype = np.result_type(x.dtype, np.float32) if x.dtype.kind in "fc" else np.float64
    return x.astype(dtype, copy=False)


def by_numpy(name: str, x: Any, norm: Any, workers: Any, plan: Any, **options: Any) -> Any:
    """The transform `name`, along one axis or several, as a call of NumPy's."""
    lengths, axes = lengths_and_axes(x, options)
    getattr(scipy.fft, name)(np.ones(2, x.dtype), norm=norm, workers=workers, plan=plan)
    if not axes:
        if name not in ("fft", "ifft"):
            raise ValueError("at least 1 axis must be transformed")
        return x
    sizes = [x.shape[axis] if n is None else n for n, axis in zip(lengths, axes)]
    if name in FROM_HALF and lengths[-1] is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if min(sizes) < 1:
        raise ValueError(f"invalid number of data points ({min(sizes)}) specified")
    if name == "hfft":
        return np.fft.irfftn(floating(x).conj(), sizes, axes, OPPOSITE_NORM[norm])
    if name == "ihfft":
        return np.fft.rfftn(floating(x), sizes, axes, OPPOSITE_NORM[norm]).conj()
    return getattr(np.fft, f"{name}n")(floating(x), sizes, axes, norm)


def kernel(function: Any, block: Block, out: Block = None, **options: Any) -> Block:
    """SciPy's `function`, called as NumPy's is. It has no `out`, but can work in place."""
    fits = out is not None and (out.shape, out.dtype) == (block.shape, block.dtype)
    if fits and out is not block:
        out[...] = block  # Memory from the pool is cheaper than SciPy's fresh pages.
        block = out
    return function(block, **options, overwrite_x=out is block)


_BASIC = scipy.fft.fft, scipy.fft.ifft, scipy.fft.rfft, scipy.fft.irfft
_KERNELS = SimpleNamespace(**{each.__name__: partial(kernel, each) for each in _BASIC})


def _transform(name: str, **named: Any) -> Any:
    """NumPy's plan with SciPy's kernels, which are over twice as fast on real float32."""
    with mode(host_kernels, _KERNELS):
        return by_numpy(name, **named)


for _name in ("fft", "ifft", "rfft", "ihfft", *FROM_HALF):
    _functions = [getattr(scipy.fft, _name + suffix) for suffix in ("", "2", "n")]
    version(*_functions, on_host=False)(partial(_transform, _name))


@family(scipy.fft.fftshift, scipy.fft.ifftshift, on_host=False)
def _shift(function: Any, x: DistArray, axes: Any) -> Any:
    return getattr(np.fft, function.__name__)(x, axes)


@family(scipy.fft.fht, scipy.fft.ifht, gathers="one sharded vector")
def _hankel(function: Any, dln: Any, mu: Any, offset: Any, bias: Any, **operand: Any) -> Any:
    (x,) = operand.values()
    return along(lambda block: function(block, dln, mu, offset, bias), x, -1)
