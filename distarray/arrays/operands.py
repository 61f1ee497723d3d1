"""What every routine does first and last: bring arguments to one mesh, and honour ``out=``."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays, map_nested
from distarray.backends.host import HOST, DType, is_device_array
from distarray.backends.programs import cast_to
from distarray.comm.mesh import DeviceMesh, default_mesh
from distarray.errors import DeviceError, SubclassError, UnsupportedError
from distarray.graph.sharded import replicate
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.primitives.binding import bind
from distarray.primitives.movement.meshes import common_mesh, onto
from distarray.primitives.movement.redistribution import assign

MISSING: Any = np._NoValue
"""The default of an argument for which None has a meaning of its own."""

_LEFT_ALONE = (bool, int, float, complex, type(None), np.generic)
_KEYS = {type(None), bool, int, float, str}


def mesh_of(*values: Any) -> DeviceMesh:
    """The mesh on which the distributed arrays among `values` meet, else the default mesh."""
    found = find_arrays(values, [])
    return common_mesh(found) if found else default_mesh()


def operand(value: Any, mesh: DeviceMesh) -> Any:
    """`value` as an array of `mesh` or a NumPy array. Scalars stay, so Python's remain weak."""
    if isinstance(value, DistArray):
        return onto(value, mesh)
    if isinstance(value, _LEFT_ALONE):
        return value
    if type(value) is np.ndarray:
        return value
    if is_device_array(value):
        if mesh._backend is HOST:
            raise DeviceError(
                "a GPU array cannot be combined with arrays on 'cpu'; move those with "
                "to_device('cuda'), or copy it to the host"
            )
        return replicate(DistArray, mesh, value)
    if isinstance(value, np.ma.MaskedArray):
        raise SubclassError("a DistArray has no mask to keep; pass the masked array's filled()")
    if isinstance(value, np.matrix):
        raise SubclassError("a DistArray cannot act as an np.matrix; pass the matrix's .A")
    if isinstance(value, (list, tuple)) and (inside := find_arrays(value, [])):
        if not all([x._layout.replicated for x in inside]):
            return onto(stack_nested(value, mesh), mesh)
        value = with_plain_arrays(value)
    value = converted(value)
    return onto(value, mesh) if isinstance(value, DistArray) else value


def with_plain_arrays(value: Any) -> Any:
    """Nested lists with NumPy's arrays for the replicated ones, which it would take as numbers."""
    return map_nested(plain_value, value)


def host_copy(value: Any) -> Any:
    """`value`, as a NumPy array of its own if it is a distributed one. No gather limit applies."""
    return value.to_numpy() if isinstance(value, DistArray) else value


def plain_value(x: Any) -> Any:
    """NumPy's array or scalar for a distributed `x`, which is gathered if need be; else `x`."""
    return np.asarray(x)[() if x._scalar else ...] if isinstance(x, DistArray) else x


def converted(value: Any, *args: Any, **kwargs: Any) -> Any:
    """``np.array(value, copy=None)``, or the `DistArray` that its ``__array__`` returns."""
    try:
        return np.array(value, *args, copy=None, **kwargs)
    except ValueError:
        if not hasattr(value, "__array__") or not isinstance(own := value.__array__(), DistArray):
            raise
        return own


def stack_nested(value: Sequence[Any], mesh: DeviceMesh) -> DistArray:
    """Nested lists of arrays as one array."""
    stacked: Any = np.stack([as_array(item, mesh) for item in value])
    joined = as_array(stacked, mesh)
    return joined.copy() if joined._strides else joined  # NumPy lays a list out in C order.


def operands(*values: Any) -> list[Any]:
    """`operand` of each value, on the mesh where they meet."""
    mesh = mesh_of(*values)
    return [operand(value, mesh) for value in values]


def as_array(value: Any, mesh: DeviceMesh) -> DistArray:
    """`value` as an array of `mesh`. A plain one becomes replicated, without a copy."""
    if isinstance(value := operand(value, mesh), DistArray):
        return value
    try:
        return replicate(DistArray, mesh, value)
    except UnsupportedError as error:  # It holds objects.
        raise SubclassError(*error.args) from None


def arrays(*values: Any) -> list[DistArray]:
    """`as_array` of each value, on the mesh where they meet."""
    mesh = mesh_of(*values)
    return [as_array(value, mesh) for value in values]


def proxy(x: Any, *, small: bool = False) -> Any:
    """A read-only NumPy array of ones with the dtype and shape of `x`, and no memory to speak of.

    NumPy's own function, called on it, checks the arguments and tells the result's dtype alike on
    all ranks. A `small` one has at most one element along each axis.
    """
    return _proxy(x.shape, x.dtype, small)


@cached
def _proxy(shape: Shape, dtype: DType, small: bool) -> Any:
    one = np.ones(1, dtype)
    one.flags.writeable = False
    shape = tuple([min(n, 1) for n in shape]) if small else shape
    return np.ndarray(shape, dtype, one, 0, (0,) * len(shape))


def trial(function: Any, x: DistArray, *args: Any) -> Any:
    """The dtype of ``function(x, *args)``, or its error, found on a small `proxy`."""
    is_exact_key = _KEYS.issuperset(map(type, args))  # In a tuple, 1.0 would pass for 1.
    return (_trial if is_exact_key else _trial.__wrapped__)(function, x.shape, x.dtype, *args)


@partial(cached, typed=True)
def _trial(function: Any, shape: Shape, dtype: DType, *args: Any) -> Any:
    return function(_proxy(shape, dtype, True), *args).dtype


def write(target: Any, value: Any) -> None:
    """Broadcast `value` into `target`, a distributed or plain array, casting freely."""
    mesh = mesh_of(target, value)
    if mesh._backend is not HOST and isinstance(target, np.ndarray):
        value = as_array(value, mesh).to_device("cpu")
        mesh = mesh._on("cpu")
    target, value = writable(target, mesh), operand(value, mesh)
    if bind(cast_to(target.dtype), (value,), target, target) is None:
        assign(target, value)


def writable(target: Any, mesh: DeviceMesh) -> DistArray:
    """`target` as an array of `mesh` through which writes reach it."""
    if not isinstance(target, (DistArray, np.ndarray)) and not is_device_array(target):
        raise TypeError("return arrays must be of ArrayType")
    if mesh._backend is not HOST and isinstance(target, np.ndarray):
        raise DeviceError(
            "this call cannot write to a NumPy array from operands on 'cuda'; "
            "move them with to_device('cpu')"
        )
    view = as_array(target, mesh)
    if isinstance(target, DistArray) and target._layout.partial and not view._layout.partial:
        raise UnsupportedError(
            f"a Partial array of {target._mesh!r} cannot be written from {mesh!r}"
        )
    return view


def store(out: Any, result: Any, casting: Any = "unsafe") -> Any:
    """What a function with ``out=`` returns: `result`, or `out` filled with it."""
    if out is None:
        return result
    if np.shape(out) != result.shape:
        raise ValueError(f"output has shape {np.shape(out)}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast the result from {result.dtype!r} to {out.dtype!r} "
            f"with casting rule {casting!r}"
        )
    write(out, result)
    return out
