"""CuPy's plainest kernels, in NumPy. They are most of all kernels, and each takes long to compile.

Only those are listed whose C means just what NumPy's function does.
"""

from functools import partial

import numpy as np

_UFUNCS = {
    "copy": lambda x: x,
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "true_divide", "negative", "absolute", "square"),
            *("sqrt", "floor", "conjugate", "real", "imag"),
            *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
            *("isnan", "isinf", "isfinite", "maximum", "minimum", "where", "invert"),
            *("logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or"),
        )
    },
}
_FUSED_IF_COMPLEX = ("multiply", "square", "absolute")
"""NumPy computes these with fused multiply-adds, which the C of CuPy's does not have here."""
_REDUCTIONS = {
    **dict.fromkeys(["sum", "sum_with_dtype"], np.add),
    **dict.fromkeys(["prod", "prod_with_dtype"], np.multiply),
    **{"max": np.maximum, "min": np.minimum, "any": np.logical_or, "all": np.logical_and},
}


def _cast(x, dtype):
    x = np.asarray(x)
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 8:  # A GPU clips.
        x = x.astype(float).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


def _elementwise(function, takes, gives, *arguments):
    *inputs, out = arguments
    out[...] = _cast(_cast(function(*map(_cast, inputs, takes)), gives), out.dtype)


def _reduce(ufunc, accumulator, x, out, _block_stride):
    """CuPy has moved the reduced axes to the front."""
    x = x if accumulator is None else _cast(x, accumulator)
    lanes = np.ascontiguousarray(x.reshape(x.size // out.size, out.size).T)
    out[...] = _cast(ufunc.reduce(lanes, 1), out.dtype).reshape(out.shape)


def find(name, types):
    """The function that does the work of kernel `name`, whose typedefs are `types`; or None."""
    stem, is_ufunc, _ = name.removeprefix("cupy_").partition("__")
    if name == "cupy_fill":
        return lambda value, out: np.copyto(out, value)
    if is_ufunc and stem in _UFUNCS:
        takes = [types[f"in{k}_type"] for k in range(3) if f"in{k}_type" in types]
        if stem in _FUSED_IF_COMPLEX and np.dtype(takes[0]).kind == "c":
            return None
        return partial(_elementwise, _UFUNCS[stem], takes, types["out0_type"])
    if stem in _REDUCTIONS and not is_ufunc:
        return partial(_reduce, _REDUCTIONS[stem], types["_type_reduce"])
    return None
