"""Calling any ufunc: elementwise ones, and generalised ones with core axes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.core.array import DistArray
from distarray.core.operands import as_array, mesh_of, operand, proxy, store, writable
from distarray.core.registry import routine
from distarray.engine import views
from distarray.engine.aliasing import check_writeable, written
from distarray.engine.elementwise import elementwise
from distarray.engine.labels import Result, apply
from distarray.engine.reduction import finish, scalar_if_0d
from distarray.layout.alignment import broadcast_labels
from distarray.layout.strides import fortran_strides, result_strides

_CONTRACTIONS = (np.matmul, np.vecdot, np.matvec, np.vecmat)
"""Generalised ufuncs that sum over the core axis which their result lacks."""


@routine(np.ufunc.__call__)
def call_ufunc(ufunc: np.ufunc, *inputs: Any, out: Sequence[Any] = (), **kwargs: Any) -> Any:
    if ufunc.signature:
        return _call_generalised(ufunc, inputs, out, kwargs)
    where = kwargs.pop("where", True)
    mesh = mesh_of(*inputs, *out, where)
    args = [operand(value, mesh) for value in inputs]
    outs = [None if target is None else writable(target, mesh) for target in out]
    if where is True and not kwargs and (pending := _keeping_parts(ufunc, args, outs)) is not None:
        return out[0] if out else scalar_if_0d(pending)
    order = kwargs.pop("order", "K")
    kernel = mesh._backend.kernel(ufunc, kwargs, masked=where is not True)
    if where is not True:
        args.append(operand(where, mesh))
    results = elementwise(kernel, args, outs, takes_out=True)
    for k, given in enumerate(out or [None] * ufunc.nout):
        if given is None and order in ("C", "F"):
            results[k]._strides = fortran_strides(results[k].shape) if order == "F" else None
        results[k] = scalar_if_0d(results[k]) if given is None else given
    return results[0] if ufunc.nout == 1 else tuple(results)


def _keeping_parts(ufunc: np.ufunc, args: list[Any], outs: list[Any]) -> DistArray | None:
    """The result, still pending, if the call is linear in parts of a sum; else None."""
    parts = [x for x in args if isinstance(x, DistArray) and x._layout.pending]
    if not parts or any(out is None for out in outs):
        return None
    first, others = parts[0], [x for x in args if not any(x is part for part in parts)]
    alike = all(x._layout is first._layout and x.dtype == first.dtype for x in (*parts, *outs))
    if not alike or first._layout.pending.op != "sum" or first.dtype.kind not in "iufc":  # type: ignore[union-attr]
        return None
    if ufunc in (np.add, np.subtract, np.negative, np.positive):
        linear = not others
    else:
        scales = ufunc is np.multiply or (ufunc is np.true_divide and args[0] is first)
        linear = scales and len(others) == 1 and _is_safe_factor(others[0])
    if not linear:
        return None
    blocks = [x._block if isinstance(x, DistArray) else x for x in args]
    if np.result_type(*blocks, *[1.0] * (ufunc is np.true_divide)) != first.dtype:
        return None  # The cast would come before the sum.
    if outs:
        check_writeable(outs[0])
        ufunc(*blocks, out=outs[0]._block)
        written(outs[0])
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


def _core_axes(ufunc: np.ufunc, inputs: Sequence[DistArray]) -> list[list[str]]:
    """The names of the core axes of each input and output, less the optional ones left out."""
    groups = re.findall(r"\((.*?)\)", (ufunc.signature or "").replace(" ", ""))
    cores: list[list[str]] = [group.split(",") if group else [] for group in groups]
    absent = {name for x, core in zip(inputs, cores) if x.ndim < len(core) for name in core}
    cores = [[name for name in core if not (name in absent and "?" in name)] for core in cores]
    for position, (x, core) in enumerate(zip(inputs, cores)):
        if x.ndim < len(core):
            raise ValueError(
                f"{ufunc.__name__}: Input operand {position} does not have enough dimensions (has "
                f"{x.ndim}, gufunc core with signature {ufunc.signature} requires {len(core)})"
            )
    return cores


def _call_generalised(
    ufunc: np.ufunc, values: Sequence[Any], out: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    mesh = mesh_of(*values, *out)
    inputs = [as_array(value, mesh) for value in values]
    cores = _core_axes(ufunc, inputs)
    keepdims, axes, axis = (kwargs.pop(name, None) for name in ("keepdims", "axes", "axis"))
    if axis is not None:
        axes = [(axis,) if core else () for core in cores[: ufunc.nin]]
        axes += [(axis,) if core or keepdims else () for core in cores[ufunc.nin :]]
    positions = [*(axes or ()), *[None] * len(cores)]
    inputs = [_core_last(x, position) for x, position in zip(inputs, positions)]
    lengths = _core_lengths(ufunc, inputs, cores)
    if any(name not in lengths for core in cores for name in core):
        return NotImplemented  # Only the ufunc's own code knows such an axis's length.

    loops = [x.shape[: x.ndim - len(core)] for x, core in zip(inputs, cores)]
    loop = np.broadcast_shapes(*loops)
    labels = [(*broadcast_labels(own, loop), *core) for own, core in zip(loops, cores)]
    trials = [np.empty((0, *x.shape[len(own) :]), x.dtype) for x, own in zip(inputs, loops)]
    if ufunc in _CONTRACTIONS:
        trials = [proxy(x, small=True) for x in inputs]
    tried = ufunc(*trials, **kwargs)
    results = [
        Result((*range(len(loop)), *core), (*loop, *[lengths[name] for name in core]), made.dtype)
        for core, made in zip(cores[ufunc.nin :], tried if ufunc.nout > 1 else [tried])
    ]
    kernel: Callable[..., Any] = mesh._backend.kernel(ufunc, kwargs)
    whole = () if ufunc in _CONTRACTIONS else tuple(lengths)
    finished = []
    for k, result in enumerate(apply(kernel, inputs, labels, results, whole=whole)):
        result = finish(result)
        if keepdims:
            result = views.with_new_axes(result, range(result.ndim, result.ndim + len(cores[0])))
        result = _core_back(result, positions[ufunc.nin + k])
        finished.append(store(out[k] if out else None, result, kwargs.get("casting", "same_kind")))
    return finished[0] if ufunc.nout == 1 else tuple(finished)


def _core_lengths(
    ufunc: np.ufunc, inputs: Sequence[DistArray], cores: list[list[str]]
) -> dict[str, int]:
    lengths = {name: int(name) for core in cores for name in core if name.isdigit()}
    for x, core in zip(inputs, cores):
        for name, n in zip(core, x.shape[x.ndim - len(core) :]):
            if lengths.setdefault(name, n) != n:
                shapes = " and ".join(str(x.shape) for x in inputs)
                raise ValueError(
                    f"{ufunc.__name__}: operands of shapes {shapes} have a mismatch in a core "
                    f"dimension of signature {ufunc.signature} (size {n} is different from "
                    f"{lengths[name]})"
                )
    return lengths


def _core_order(ndim: int, position: Any) -> list[int]:
    core = normalize_axis_tuple(position, ndim)
    return [*[axis for axis in range(ndim) if axis not in core], *core]


def _core_last(x: DistArray, position: Any) -> DistArray:
    return x if position is None else views.permute(x, _core_order(x.ndim, position))


def _core_back(x: DistArray, position: Any) -> DistArray:
    if position is None or not x.ndim:
        return x
    return views.permute(x, np.argsort(_core_order(x.ndim, position)).tolist())
