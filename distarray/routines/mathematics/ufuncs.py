"""Calling any ufunc, element by element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import mesh_of, operand, writable
from distarray.arrays.registry import routine
from distarray.backends.programs import may_raise
from distarray.backends.reducers import is_narrow
from distarray.graph.storage import writing
from distarray.layout.strides import fortran_strides, result_strides
from distarray.primitives.binding import bind
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics.gufuncs import call_generalised


@routine(np.ufunc.__call__)
def call_ufunc(ufunc: np.ufunc, *inputs: Any, out: Sequence[Any] = (), **kwargs: Any) -> Any:
    if ufunc.signature:
        return call_generalised(ufunc, inputs, out, kwargs)
    where = kwargs.pop("where", True)
    mesh = mesh_of(*inputs, *out, where)
    args = [operand(value, mesh) for value in inputs]
    outs = [None if target is None else writable(target, mesh) for target in out]
    if where is True and not kwargs and (partial := _keeping_parts(ufunc, args, outs)) is not None:
        return out[0] if out else scalar_if_0d(partial)
    order = kwargs.pop("order", "K")
    kernel = mesh._backend.kernel(ufunc, kwargs, masked=where is not True)
    if where is not True:
        mask = operand(where, mesh)
        args.append(mask.astype(bool) if isinstance(where, (list, tuple)) else mask)
    elif ufunc.nout == 1 and order == "K" and not kwargs:
        like = next(x for x in (*args, *outs) if isinstance(x, DistArray))
        if (result := bind(ufunc, args, like, outs[0] if outs else None)) is not None:
            return out[0] if out and out[0] is not None else result
    results = elementwise(kernel, args, outs, takes_out=True, may_raise=may_raise(ufunc, args))
    for k, given in enumerate(out or [None] * ufunc.nout):
        if given is None and order in ("C", "F"):
            results[k]._strides = fortran_strides(results[k].shape) if order == "F" else None
        results[k] = scalar_if_0d(results[k]) if given is None else given
    return results[0] if ufunc.nout == 1 else tuple(results)


def _keeping_parts(ufunc: np.ufunc, args: list[Any], outs: list[Any]) -> DistArray | None:
    """The result, still partial, if the call is linear in parts of a sum; else None."""
    parts = [x for x in args if isinstance(x, DistArray) and x._layout.partial]
    if not parts or any(out is None for out in outs):
        return None
    first, others = parts[0], [x for x in args if not any(x is part for part in parts)]
    alike = all(x._layout is first._layout and x.dtype == first.dtype for x in (*parts, *outs))
    if not alike or first._layout.partial.op not in ("sum", "avg"):  # type: ignore[union-attr]
        return None
    if first.dtype.kind not in "iufc" and not is_narrow(first.dtype):
        return None
    if ufunc in (np.add, np.subtract, np.negative, np.positive):
        linear = all([type(x) in (int, float) and x == 0 for x in others])  # As in sum([p, q]).
    else:
        scales = ufunc is np.multiply or (ufunc is np.true_divide and args[0] is first)
        linear = scales and len(others) == 1 and _is_safe_factor(others[0])
    if not linear:
        return None
    blocks = [x._block if isinstance(x, DistArray) else x for x in args]
    if np.result_type(*blocks, *[1.0] * (ufunc is np.true_divide)) != first.dtype:
        return None  # The cast would come before the sum.
    if outs:
        with writing(outs[0]):
            ufunc(*blocks, out=outs[0]._block)
        return first
    result = first._make(first._mesh, first._layout, first._mesh._backend.adopt(ufunc(*blocks)))
    result._strides = result_strides(first.shape, tuple([(x.shape, x._strides) for x in parts]))
    return result


def _is_safe_factor(value: Any) -> bool:
    if isinstance(value, DistArray) and not value._layout.replicated:
        return False
    factor = np.asarray(value) if np.ndim(value) == 0 else None
    return (
        factor is not None and factor.dtype.kind in "iufc" and bool(np.isfinite(factor) and factor)
    )
