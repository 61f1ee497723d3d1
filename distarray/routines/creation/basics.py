"""Creation functions. Each rank computes its own blocks; nothing is sent.

They take NumPy's arguments, and the keywords ``mesh``, ``placements`` and ``device``.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays import construction
from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import converted, mesh_of, operand, with_plain_arrays, write
from distarray.arrays.registry import creator
from distarray.arrays.specs import mesh_for, resolve_layout
from distarray.backends.host import Block, DType, is_device_array
from distarray.backends.programs import NUMBERS
from distarray.comm.mesh import DeviceMesh, resolve_mesh, unpinned
from distarray.graph.sharded import assemble
from distarray.graph.unread import Unread, unread_among
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, Shape, extents
from distarray.layout.placements import Replicate
from distarray.layout.strides import fortran_strides
from distarray.routines.mathematics.elementwise import fitted
from distarray.routines.memory_order import strides_for


def site(
    shape: Shape,
    *,
    mesh: DeviceMesh | None = None,
    placements: Any = None,
    device: Any = None,
    like: Any = None,
) -> tuple[DeviceMesh, Layout]:
    """The mesh and layout that a creation function's keywords ask for."""
    if mesh is None:
        mesh = unpinned(resolve_mesh(like._mesh if isinstance(like, DistArray) else None, device))
    mesh = mesh_for(placements, shape, resolve_mesh(mesh, device))
    return mesh, resolve_layout(placements, shape, mesh)


def _ordered(x: DistArray, order: str | None) -> DistArray:
    if (order or "C").upper() not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    if order in ("F", "f"):
        if x._layout.replicated:
            x = x._make(x._mesh, x._layout, x._mesh._backend.xp.asarray(x._block, order="F"))
        x._strides = fortran_strides(x.shape)
    return x


def _keeps_class(value: Any) -> bool:
    """Whether `value` would lose its meaning as a `DistArray`. With ``subok`` it stays plain."""
    return isinstance(value, (np.ma.MaskedArray, np.matrix))


def _shape_and_dtype(shape: Any, dtype: Any) -> tuple[Shape, DType]:
    sample = np.empty(0, dtype)  # NumPy gives a bare `str` a length, and unrolls subarrays.
    return as_shape(shape) + sample.shape[1:], sample.dtype


@creator(np.empty)
def empty(shape: Any, dtype: Any = None, order: str = "C", **where: Any) -> DistArray:
    """As ``numpy.empty``."""
    shape, dtype = _shape_and_dtype(shape, dtype)
    return _ordered(construction.empty(*site(shape, **where), dtype), order)


@creator(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: str = "C", **where: Any) -> DistArray:
    """As ``numpy.zeros``."""
    shape, dtype = _shape_and_dtype(shape, dtype)
    mesh, layout = site(shape, **where)
    if layout.partial:
        return full(shape, 0, dtype, order, **where)
    mesh._backend.check_dtype(dtype)
    blocks = [mesh._backend.zeros(extents(box), dtype) for box in layout.boxes(mesh._rank)]
    return _ordered(assemble(DistArray, mesh, layout, blocks, dtype), order)


@creator(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C", **where: Any) -> DistArray:
    """As ``numpy.ones``."""
    return full(shape, 1, np.dtype(dtype), order, **where)


@creator(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", **where: Any
) -> DistArray:
    """As ``numpy.full``."""
    if not isinstance(fill_value, DistArray):
        fill_value = np.full(np.shape(fill_value), fill_value, dtype)
    result = empty(shape, fill_value.dtype if dtype is None else dtype, order, **where)
    return _filled(result, fill_value)


def _filled(x: DistArray, value: Any) -> DistArray:
    """`x`, which is fresh, with the array `value` written all over it."""
    is_number = type(value) is np.ndarray and not value.ndim and value.dtype.kind in "biufc"
    if is_number and not np.isnan(value):  # As Python's number, a NaN could change its bits.
        x[...] = value.item()
    else:
        write(x, fitted(value, x.shape))
    return x


def _unread(model: Any, order: str, shape: Any, where: dict[str, Any]) -> Unread | None:
    """An array that is just like one that is too large to be read need not be allocated either."""
    unread = unread_among([model]) if isinstance(model, DistArray) else None
    if unread is None or order == "F" or any([value is not None for value in where.values()]):
        return None
    return unread if shape is None or as_shape(shape) == model.shape else None


def _like(make: Callable[..., DistArray]) -> Callable[..., DistArray]:
    def function(
        prototype: Any,
        /,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        **where: Any,
    ) -> Any:
        is_ours = isinstance(prototype, DistArray)
        if subok and not is_ours and _keeps_class(prototype):
            return getattr(np, function.__name__)(prototype, dtype, order, subok, shape)
        model: Any = prototype if is_ours else np.asarray(prototype)
        dtype = model.dtype if dtype is None else dtype
        shape = model.shape if shape is None else as_shape(shape)
        if not is_ours:
            fortran = order == "F" or (order in "KA" and model.flags.fnc)
            return make(shape, dtype, "F" if fortran else "C", **where)
        if make is not empty and (unread := _unread(model, order, shape, where)):
            return unread.filled(getattr(np, make.__name__)((), dtype))
        if where.get("mesh") is None:
            where["mesh"] = model._mesh
            if where.get("placements") is None and shape == model.shape:
                where["placements"] = model._layout
        strides = strides_for(order, model) if shape == model.shape else None
        kept = order == "A" or (order == "K" and len(shape) == model.ndim)
        fortran = (
            order == "F"
            or (kept and model._strides is not None and model.flags.fnc)
            or (strides is not None and strides == fortran_strides(shape))
        )
        result = make(shape, dtype, "F" if fortran else "C", **where)
        if strides and not result._layout.replicated:
            result._strides = strides
        return result

    function.__name__ = f"{make.__name__}_like"
    function.__doc__ = f"As ``numpy.{function.__name__}``; a `DistArray`'s layout is kept exactly."
    return function


empty_like = creator(np.empty_like)(_like(empty))
zeros_like = creator(np.zeros_like)(_like(zeros))
ones_like = creator(np.ones_like)(_like(ones))


@creator(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    **where: Any,
) -> DistArray:
    """As ``numpy.full_like``; a `DistArray`'s layout is kept exactly."""
    if (unread := _unread(a, order, shape, where)) and not np.ndim(fill_value):
        filled: DistArray = unread.filled(np.full((), fill_value, dtype or a.dtype))
        return filled
    result = empty_like(a, dtype, order, subok, shape, **where)
    if type(fill_value) in NUMBERS:
        return _filled(result, np.full((), fill_value, result.dtype))
    np.copyto(result, fill_value, casting="unsafe")  # type: ignore[arg-type]
    return result


@creator(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | None = None,
    **where: Any,
) -> Any:
    """As ``numpy.array``. Plain data must be the same on all ranks, and is copied."""
    depth: dict[str, Any] = {"ndmin": ndmin} if ndmax is None else {"ndmin": ndmin, "ndmax": ndmax}
    if subok and _keeps_class(object):
        return np.array(object, dtype, copy=copy, order=order, subok=True, **depth)
    if is_device_array(object):
        whole = operand(object, resolve_mesh(where.get("mesh"), "cuda"))
        object = whole if copy is False else whole.redistribute(None)
    inside = find_arrays([object], [])
    if isinstance(object, DistArray) or not all([x._layout.replicated for x in inside]):
        mesh_of(object)._backend.check_dtype(np.dtype(dtype))  # Before ragged rows fail to stack.
        x = operand(object, mesh_of(object))
        if ndmax is not None:
            outline = np.zeros((1,) * x.ndim)  # NumPy counts the axes of an array and a list apart.
            np.array(outline if isinstance(object, DistArray) else outline.tolist(), **depth)
        copies = bool(copy) and isinstance(object, DistArray)  # A list has been stacked afresh.
        result = x.astype(x.dtype if dtype is None else dtype, order or "K", copy=copies)
        if result._scalar:
            result = result.copy()
            result._scalar = False
        result = result.to_device(where.get("device") or result.device)
        if where.get("placements") is not None or where.get("mesh") not in (None, result._mesh):
            result = result.redistribute(where.get("placements"), mesh=where.get("mesh"))
        if copy is False and result is not object and not x._scalar:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result
    if copy is False:
        raise ValueError("Unable to avoid copy: distributing a plain array copies its parts.")
    plain = converted(with_plain_arrays(object) if inside else object, dtype, order=order, **depth)
    if isinstance(plain, DistArray):
        return array(plain, dtype, copy=copy, order=order, **depth, **where)
    if inside and where.get("mesh") is None:
        where["mesh"] = mesh_of(object)
    if inside and where.get("placements") is None:
        # What is made of replicated arrays alone must stay safe to use on one rank alone.
        where["placements"] = [Replicate()] * where["mesh"].ndim
    mesh, layout = site(plain.shape, **where)
    result = construction.place(plain, mesh, layout, None)
    result = _ordered(result, "F" if plain.flags.fnc else "C")
    if not copy and _writes_to_file(object) and np.may_share_memory(plain, object):
        result._writeable = False  # A write would be meant for the file, and would miss it.
    return result


def _writes_to_file(value: Any) -> bool:
    return isinstance(value, np.memmap) and value.mode in ("r+", "w+")


@creator(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, **where: Any
) -> Any:
    """As ``numpy.asarray``. A `DistArray` is returned as it is; plain data is distributed."""
    if type(a) is DistArray and dtype is copy is None and not (order or where or a._scalar):
        return a
    return array(a, dtype, copy=copy, order=order, **where)


@creator(np.asanyarray)
def asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, **where: Any
) -> Any:
    """As `asarray`, but masked arrays and matrices stay what they are."""
    return array(a, dtype, copy=copy, order=order, subok=True, **where)


@creator(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, **where: Any) -> Any:
    """As ``numpy.ascontiguousarray``."""
    return array(a, dtype, copy=None, order="C", ndmin=1, **where)


@creator(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, **where: Any) -> Any:
    """As ``numpy.asfortranarray``."""
    return array(a, dtype, copy=None, order="F", ndmin=1, **where)


@creator(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None, **where: Any) -> Any:
    """As ``numpy.asarray_chkfinite``."""
    x = asarray(a, dtype, order, **where)
    if x.dtype.kind in "fc" and not np.isfinite(x).all():
        raise ValueError("array must not contain infs or NaNs")
    return x


@creator(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None, **where: Any) -> Any:
    """As ``numpy.require``."""
    np.require(np.empty(0), None, requirements)
    flags = {flag[0].upper() for flag in requirements or ()}
    order = "F" if "F" in flags else "C" if "C" in flags else "A"
    x = asarray(a, dtype, order if flags & {"C", "F"} else None, **where)
    return x if all([x.flags[flag] for flag in flags & {"W", "O"}]) else x.copy(order)


@creator(np.eye)
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: str = "C", **where: Any
) -> DistArray:
    """As ``numpy.eye``."""
    shape, k = as_shape((N, N if M is None else M)), operator.index(k)
    mesh, layout = site(shape, **where)

    def fill(block: Block, box: Box) -> None:
        (top, bottom), (left, right) = box
        rows = mesh._backend.xp.arange(max(top, left - k), min(bottom, right - k))
        block[...] = np.zeros((), block.dtype)[()]
        block[rows - top, rows + k - left] = 1

    return _ordered(generate(mesh, layout, np.dtype(dtype), fill), order)


@creator(np.identity)
def identity(n: int, dtype: Any = None, **where: Any) -> DistArray:
    """As ``numpy.identity``."""
    return eye(n, dtype=dtype, **where)
