"""``DISTARRAY_CHECK=1``: before each operation on sharded arrays, ranks compare their calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from hashlib import blake2b
from typing import Any, TypeVar, cast

import numpy as np

from distarray.arrays.bindings import Roles
from distarray.arrays.following import followed
from distarray.arrays.nests import find_arrays
from distarray.arrays.replay import Door, door
from distarray.arrays.serials import number_arrays, serial_of
from distarray.arrays.validation import digest
from distarray.backends.host import HOST, Backend
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import Sharded
from distarray.layout.boxes import describe
from distarray.layout.placements import Owner, Partial, Replicate, Shard
from distarray.primitives.movement.meshes import common_mesh
from distarray.settings import CHECK
from distarray.supervision.ledger import current, name_of

F = TypeVar("F", bound=Callable[..., Any])

_LITERALS = (
    *(bool, int, float, complex, str, bytes, range, type, type(None), type(...)),
    *(np.generic, np.dtype, Shard, Replicate, Partial, Owner),
)
_OVERWRITTEN = ("out", "dst", "output")
"""Parameters whose arrays may be uninitialised."""
_LONGEST = 120


def compare_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], mesh: DeviceMesh | None = None
) -> bool:
    """Raise `MismatchError` on all ranks of `mesh` unless all make this call. Collective.

    The default is the mesh of the operands. If none of them is sharded the call is local, nothing
    is compared, and the result is False.
    """
    if mesh is None:
        arrays = find_arrays(kwargs.values(), find_arrays(args, []))
        if all([x._layout.replicated for x in arrays]):
            return False
        mesh = common_mesh(arrays)
    if mesh.size > 1:
        named = _by_name(function, args, kwargs)
        if named.get("root") is not None:
            named.pop("array", None)
        facts = {
            name: _describe(value, mesh, name not in _OVERWRITTEN) for name, value in named.items()
        }
        mesh._transport.compare(name_of(function), facts)
    return True


def checked(function: F) -> F:
    """Have ranks compare the calls of a function that is not dispatched.

    Without check mode, this only updates lineages. A call without sharded operands is compared
    afterwards, if it has made a sharded array.
    """
    if not CHECK:
        return followed(function)

    @wraps(function)
    def checking(*args: Any, **kwargs: Any) -> Any:
        if current.operation is not None:
            return function(*args, **kwargs)
        current.operation = function
        try:
            compared = compare_call(function, args, kwargs)
            result = function(*args, **kwargs)
            if not compared and isinstance(result, Sharded) and not result._layout.replicated:
                compare_call(function, args, kwargs, result._mesh)
            number_arrays(result)
            return result
        finally:
            current.operation = None

    return cast(F, checking)


@lru_cache(1024)
def checked_door(
    function: Any, roles: Roles, params: tuple[Any, ...] = (), is_operator: bool = False
) -> Door:
    """`replay.door`, with its calls compared if checks are on."""
    inner = door(function, roles, 2 if CHECK else 1, params, is_operator)

    def checking(*arguments: Any) -> Any:
        if current.operation is not None:
            return inner(*arguments)
        out = {} if roles.out is None else {"out": (arguments[roles.out],)}
        compare_call(function, roles.operands(arguments), out)
        number_arrays(result := inner(*arguments))
        return result

    return checking if CHECK else inner


def checked_method(function: Any, method: F) -> F:
    """`method`, which stands for `function`, with its calls compared if checks are on."""

    def checking(*args: Any) -> Any:
        if current.operation is not None:
            return method(*args)
        compare_call(function, args, {})
        number_arrays(result := method(*args))
        return result

    return cast(F, checking) if CHECK else method


def numbered(function: F) -> F:
    """As `checked`, for a function whose arguments may differ, except for the sharded ones."""
    if not CHECK:
        return followed(function, own_data=True)

    @wraps(function)
    def numbering(*args: Any, **kwargs: Any) -> Any:
        if current.operation is not None:
            return function(*args, **kwargs)
        found = find_arrays(kwargs.values(), find_arrays(args, []))
        if sharded := [x for x in found if not x._layout.replicated]:
            mesh = max([x._mesh for x in sharded], key=lambda mesh: mesh.size)
            if mesh.size > 1:
                facts = {
                    f"operand {k}": _describe(x, mesh, False) for k, x in enumerate(sharded, 1)
                }
                mesh._transport.compare(name_of(function), facts)
        result = function(*args, **kwargs)
        number_arrays(result)
        return result

    return cast(F, numbering)


def _by_name(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {**{f"argument {k}": value for k, value in enumerate(args, 1)}, **kwargs}


def _describe(value: Any, mesh: DeviceMesh, read: bool) -> str:
    """Text that differs when `value` does. The elements of arrays count only if they are `read`."""
    if isinstance(value, Sharded):
        serial = serial_of(value, mesh)
        return (f"array {serial}, a " if serial else "") + _describe_distributed(value, read)
    if isinstance(value, _LITERALS):
        return _shortened(repr(value))
    if isinstance(value, slice):
        return "slice" + _describe((value.start, value.stop, value.step), mesh, read)
    if isinstance(value, dict):
        return _describe(sorted(value.items(), key=lambda item: str(item[0])), mesh, read)
    if isinstance(value, (list, tuple)):
        return _shortened(f"({', '.join([_describe(item, mesh, read) for item in value])})")
    backend = mesh._backend
    if isinstance(value, (np.ndarray, backend.xp.ndarray)):
        text = f"plain {value.dtype} array of shape {value.shape}"
        if isinstance(value, np.ndarray):
            value, backend = np.asarray(value), HOST
        return text + (_values(value, backend) if read and not value.dtype.hasobject else "")
    return f"<{name_of(value)}>"


def _describe_distributed(x: Sharded, read: bool) -> str:
    layout, text = x._layout, f"{x.dtype} DistArray of shape {x.shape}"
    if layout.replicated:
        ready = read and not (x._storage.pending and x._storage.pending.delay())
        return f"replicated {text}" + (_values(x._block, x._mesh._backend) if ready else "")
    held = [" ".join(map(describe, layout.boxes(rank))) for rank in range(x._mesh.size)]
    return f"{text}, {layout.placements or 'boxes'} as {_shortened(' | '.join(held))}"


def _values(block: Any, backend: Backend) -> str:
    if block.ndim == 0:
        return f" holding {backend.to_host(block)[()]}"
    return f" with digest {digest(block, backend).hex()[:16]}"


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}... (digest {blake2b(text.encode(), digest_size=8).hexdigest()})"
