"""Whatever accumulates float16 or bfloat16 does so in float32, and rounds once.

Dispatch offers such calls to this module first, be the operands sharded or replicated. It makes the
same call in float32, so no routine needs to know of narrow floats.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import store
from distarray.arrays.registry import WIDENERS
from distarray.backends.host import DType
from distarray.backends.reducers import WIDE, is_narrow
from distarray.graph.sharded import map_local

_ARRAYS = (DistArray, np.ndarray, np.generic)


def _narrow_type(operands: Sequence[Any]) -> DType | None:
    """The dtype that the arrays among `operands` promote to, if it is a narrow float."""
    dtypes = [x.dtype for x in operands if isinstance(x, _ARRAYS)]
    if not any(map(is_narrow, dtypes)):
        return None
    try:
        common = np.result_type(*dtypes)
    except TypeError:
        return None
    return common if is_narrow(common) else None


def _rounded(result: Any, dtype: DType, out: Any, casting: str) -> Any:
    if isinstance(result, tuple):
        return tuple([_rounded(each, dtype, out, casting) for each in result])
    out = out[0] if isinstance(out, tuple) else out
    if result.dtype == WIDE and (out is None or is_narrow(out.dtype)):
        dtype = dtype if out is None else out.dtype
        if isinstance(result, DistArray) and result._layout.partial:
            parts = map_local(result, lambda block: block.astype(dtype))
            parts._scalar, result = result._scalar, parts
        else:
            result = result.astype(dtype)
    return store(out, result, casting)


def _replaced(
    args: Sequence[Any], kwargs: dict[str, Any], names: list[str], **changes: Any
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call whose parameters have `names`, with `changes` and without ``out``."""
    changes["out"] = None
    positional = [changes.pop(name, value) for name, value in zip(names, args)]
    keywords = {name: value for name, value in (kwargs | changes).items() if name != "out"}
    return [*positional, *args[len(names) :]], keywords


def _by_dtype(
    function: Callable[..., Any], signature: str, count: int = 1, casting: str = "unsafe"
) -> None:
    """Have `function` accumulate widely through its ``dtype``. It has `count` operands."""
    names = signature.split()

    def widened(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args), **kwargs)
        asked, out = given.get("dtype"), given.get("out")
        operands = [given.get(name) for name in names[:count]] if asked is None else []
        if not all([isinstance(x, _ARRAYS) for x in operands]) or "signature" in kwargs:
            return NotImplemented
        dtype = _narrow_type(operands) if asked is None else np.dtype(asked)
        # By themselves, the generalised ufuncs give float32 for bfloat16.
        if dtype is None or not is_narrow(dtype) or (count > 1 and dtype != np.float16):
            return NotImplemented
        target = out[0] if isinstance(out, tuple) else out
        if asked is None and target is not None and target.dtype.kind in "fc":
            working = np.result_type(WIDE, target.dtype)
        else:
            working = WIDE
        positional, keywords = _replaced(args, kwargs, names, dtype=working)
        result = function(*positional, **keywords)
        return _rounded(result, dtype, out, kwargs.get("casting", casting))

    WIDENERS[function] = widened


def _by_cast(
    function: Callable[..., Any],
    signature: str,
    operands: str,
    *,
    only_half: bool = False,
    only_asked: bool = False,
) -> None:
    """Have `function` accumulate widely by casting the parameters named in `operands`.

    Some do so already for bfloat16 (`only_half`), or unless given a ``dtype`` (`only_asked`).
    """
    names, cast = signature.split(), operands.split()

    def widened(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args), **kwargs)
        found = {name: given[name] for name in cast if isinstance(given.get(name), _ARRAYS)}
        dtype = _narrow_type(list(found.values()))
        if dtype is None or (only_half and dtype != np.float16):
            return NotImplemented
        changes: dict[str, Any] = {}
        if given.get("dtype") is not None:
            if not is_narrow(dtype := np.dtype(given["dtype"])):
                return NotImplemented
            changes["dtype"] = WIDE
        elif only_asked:
            return NotImplemented
        # Of two factors one will do, as promotion takes care of the other.
        chosen = [min(found, key=lambda name: found[name].size)] if len(cast) == 2 else found
        changes |= {name: found[name].astype(WIDE) for name in chosen}
        positional, keywords = _replaced(args, kwargs, names, **changes)
        return _rounded(function(*positional, **keywords), dtype, given.get("out"), "unsafe")

    WIDENERS[function] = widened


def _cast(values: Sequence[Any]) -> list[Any]:
    return [x.astype(WIDE) if isinstance(x, _ARRAYS) and is_narrow(x.dtype) else x for x in values]


def _einsum(*arguments: Any, out: Any = None, **kwargs: Any) -> Any:
    asked = kwargs.pop("dtype", None)
    dtype = _narrow_type(arguments) if asked is None else np.dtype(asked)
    if dtype is None or not is_narrow(dtype):
        return NotImplemented
    arrays = [x for x in arguments if isinstance(x, _ARRAYS)]
    if len(arrays) == 1 and out is None and asked is None and len(arguments) <= 3:
        trial = np.ones((1,) * arrays[0].ndim)
        tried: list[Any] = [trial if x is arrays[0] else x for x in arguments]
        if np.einsum(*tried).base is trial:
            return NotImplemented  # It sums nothing, and gives a view.
    kwargs |= {} if asked is None else {"dtype": WIDE}
    return _rounded(
        np.einsum(*_cast(arguments), **kwargs), dtype, out, kwargs.get("casting", "safe")
    )


def _multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    dtype = _narrow_type(arrays)
    if dtype is None:
        return NotImplemented
    return _rounded(np.linalg.multi_dot(_cast(arrays)), dtype, out, "no")


def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if (dtype := _narrow_type([weights])) is None:
        return NotImplemented
    counts, edges = np.histogram(a, bins, range, density, weights.astype(WIDE))
    return counts if density else counts.astype(dtype), edges


def _at(ufunc: np.ufunc, a: Any, *rest: Any) -> Any:
    if not isinstance(a, (DistArray, np.ndarray)) or not is_narrow(a.dtype):
        return NotImplemented
    total: Any = a.astype(WIDE)
    ufunc.at(total, *rest)
    a[...] = total
    return None


_function: Any
for _function in (np.sum, np.prod, np.mean, np.var, np.std, np.cumsum, np.cumprod):
    _by_dtype(_function, "a axis dtype out")
for _function in (np.cumulative_sum, np.cumulative_prod, np.linalg.trace):
    _by_dtype(_function, "x")
_by_dtype(np.trace, "a offset axis1 axis2 dtype out")
for _name in ("add", "subtract", "multiply", "divide", "hypot", "logaddexp", "logaddexp2"):
    _function = getattr(np, _name)
    WIDENERS[_function.at] = partial(_at, _function)
    _by_dtype(_function.reduce, "array axis dtype out")
    _by_dtype(_function.accumulate, "array axis dtype out")
    _by_dtype(_function.reduceat, "array indices axis dtype out")
for _function in (np.matmul, np.vecdot, np.matvec, np.vecmat):
    _by_dtype(_function, "x1 x2", 2, "same_kind")

for _name in ("sum", "prod", "mean", "var", "std", "cumsum", "cumprod"):
    _by_cast(getattr(np, f"nan{_name}"), "a axis dtype out", "a")
for _function in (np.inner, np.vdot, np.tensordot):
    _by_cast(_function, "a b", "a b")
for _function in (np.convolve, np.correlate):
    _by_cast(_function, "a v", "a v")
for _function in (np.linalg.norm, np.linalg.vector_norm, np.linalg.matrix_norm):
    _by_cast(_function, "x", "x", only_half=True)
_by_cast(np.dot, "a b out", "a b")
_by_cast(np.linalg.tensordot, "x1 x2", "x1 x2")
_by_cast(np.linalg.matrix_power, "a", "a", only_half=True)
_by_cast(np.polyval, "p x", "p x")
_by_cast(np.cov, "m y", "m y", only_asked=True)
_by_cast(np.corrcoef, "x y", "x y", only_asked=True)
_by_cast(np.average, "a axis weights", "a weights")
_by_cast(np.trapezoid, "y x dx", "y x dx")
WIDENERS.update({np.einsum: _einsum, np.linalg.multi_dot: _multi_dot, np.histogram: _histogram})
