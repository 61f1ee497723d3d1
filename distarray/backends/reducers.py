"""The reductions that can be left partial, with NumPy's meaning for every dtype."""

from functools import lru_cache
from typing import Any

import numpy as np

from distarray.backends.host import Block, DType
from distarray.errors import UnsupportedError

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
OPS = (*UFUNCS, "avg")
LOGICAL_OPS: dict[np.ufunc, str] = {np.logical_or: "max", np.logical_and: "min"}
_PARTIAL_OPS = {ufunc: op for op, ufunc in UFUNCS.items()} | LOGICAL_OPS


WIDE = np.dtype(np.float32)
"""What narrow floats accumulate in."""

_FEW_ELEMENTS = 32
"""For parts of fewer elements, a call for each would take longer than the work."""


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return dtype.type.__name__ in ("float16", "bfloat16")


def is_inexact(dtype: DType) -> bool:
    """Whether `dtype` is a floating-point one, real or complex."""
    return dtype.kind in "fc" or is_narrow(dtype)


def partial_op(ufunc: np.ufunc) -> str | None:
    """The `Partial` operation that merges what `ufunc` makes of each block, if there is one."""
    return _PARTIAL_OPS.get(ufunc)


@lru_cache(256)
def check_reducible(op: str, dtype: DType) -> None:
    """Raise unless two values of `dtype` combine under `op` into another."""
    if op not in OPS:
        raise ValueError(f"op must be one of {OPS}, not {op!r}")
    ufunc = np.true_divide if op == "avg" else UFUNCS[op]
    try:
        closed = ufunc(np.empty(0, dtype), np.empty(0, dtype)).dtype == dtype.newbyteorder("=")
    except TypeError:
        closed = False
    if not closed:
        raise UnsupportedError(f"parts of dtype {dtype} cannot be reduced by {op!r}")


def fold(op: str, parts: Block, out: Block) -> None:
    """Combine `parts` along their first axis, in order, into `out`. Narrow floats round once."""
    ufunc = np.add if op == "avg" else UFUNCS[op]
    if out.size < _FEW_ELEMENTS and type(parts) is np.ndarray and op in ("min", "max"):
        out[...] = ufunc.accumulate(parts)[-1]  # Unlike `reduce`, it goes strictly in order.
        return
    widens = is_narrow(out.dtype) and op not in ("min", "max")
    total = parts[0, ...].astype(WIDE) if widens else out
    if len(parts) > 1:
        ufunc(total if widens else parts[0], parts[1], out=total)
    elif not widens:
        out[...] = parts[0]
    for part in parts[2:]:
        ufunc(total, part, out=total)
    if op == "avg":
        total /= len(parts)
    if widens:
        out[...] = total


@lru_cache(256)
def identity(op: str, dtype: DType) -> Any:
    """The value of `dtype` that leaves any other unchanged under `op`."""
    if op in ("sum", "prod"):
        return np.array(op == "prod").astype(dtype)[()]
    highest = op == "min"
    value: Any
    if dtype.kind == "b":
        value = highest
    elif dtype.kind in "iu":
        value = np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    elif dtype.kind in "mM":
        value = 2**63 - 1 if highest else 1 - 2**63  # The lowest int64 is NaT.
    else:
        value = np.inf if highest else -np.inf
        value = complex(value, value) if dtype.kind == "c" else value
    return np.array(value).astype(dtype)[()]
