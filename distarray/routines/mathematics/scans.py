"""Running results: ``ufunc.accumulate``, cumsum and their kin."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.operands import as_array, mesh_of, store, trial
from distarray.arrays.registry import routine
from distarray.backends import loops
from distarray.backends.host import Block, DType
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.reducing.scan import relay, scan
from distarray.primitives.viewing.views import along
from distarray.routines.mathematics.reductions import (
    check_powers,
    continued,
    is_associative,
    working_dtype,
)
from distarray.routines.memory_order import strides_for


def _regroups(ufunc: np.ufunc, dtype: DType) -> bool:
    """Whether scanning each block from its own start changes no more than the rounding."""
    if ufunc is np.multiply:
        return dtype.kind in "biu"  # A block's own product may overflow where the whole does not.
    return is_associative(ufunc)


@routine(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    x = as_array(array, mesh_of(array, out))
    backend, dtype = x._mesh._backend, working_dtype(ufunc, x, dtype, out)
    result_type = trial(ufunc.accumulate, x, axis, dtype)
    axis = normalize_axis_index((axis[0] if isinstance(axis, tuple) else axis) or 0, x.ndim)
    if ufunc is np.power:
        check_powers(result_type, along(x, axis, slice(1, None)))

    def kernel(block: Block) -> Block:
        return loops.accumulate(ufunc, block, axis, dtype, backend.empty(block.shape, result_type))

    with raising_afterwards(x._mesh, x):
        if _regroups(ufunc, result_type):
            result = scan(x, axis, kernel, ufunc, result_type)
        else:
            result = relay(x, axis, continued(kernel, ufunc, axis, backend), result_type)
    result._strides = strides_for("K", x)
    return store(out, result)


def _flattening(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = as_array(a, mesh_of(a, out))
        flat = x.ravel() if (axis is None and x.ndim > 1) or not x.ndim else x
        return accumulate(ufunc, flat, normalize_axis_index(axis or 0, flat.ndim), dtype, out)

    return function


def _standard(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("an array of more than one dimension needs the `axis` argument")
        if not include_initial:
            return _flattening(ufunc)(x, axis, dtype, out)
        x = as_array(x, mesh_of(x, out))
        rest = _flattening(ufunc)(x, axis, working_dtype(ufunc, x, dtype, out))
        axis = normalize_axis_index(axis or 0, rest.ndim)
        shape = [1 if k == axis else n for k, n in enumerate(rest.shape)]
        first = np.broadcast_to(np.array(ufunc.identity).astype(rest.dtype), shape)
        return store(out, np.concatenate([first, rest], axis))

    return function


routine(np.cumsum)(_flattening(np.add))
routine(np.cumprod)(_flattening(np.multiply))
routine(np.cumulative_sum)(_standard(np.add))
routine(np.cumulative_prod)(_standard(np.multiply))
