"""Route a call of SciPy's: to SciPy itself, to a distributed version, or else to the gather."""

import inspect
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, update_wrapper, wraps
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.arrays.checking import checked
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import as_array, mesh_of, write
from distarray.arrays.tracing import is_traced, recorder
from distarray.arrays.validation import digest
from distarray.backends.host import HOST
from distarray.comm.mesh import DeviceMesh
from distarray.io.arguments import is_path
from distarray.primitives.movement.gathering import announce_gather

F = TypeVar("F", bound=Callable[..., Any])

Size = Callable[..., float]
"""Gets a call's arguments by name, and says about how many bytes its result takes."""


class Distributed:
    """The base of what is spread over ranks without being an array, such as a sparse matrix."""

    def _is_sharded(self) -> bool:
        """Whether some rank lacks part of it."""
        return True

    def _whole_bytes(self) -> int:
        """The bytes that `_whole` puts on each rank."""
        return 0

    def _whole(self) -> Any:
        """What SciPy's own functions take in its place. Collective."""
        return self


class Version(NamedTuple):
    """A distributed implementation. It may return NotImplemented, and so leave the call to SciPy.

    It gets all of SciPy's parameters by name, with SciPy's defaults filled in.
    """

    function: Callable[..., Any]
    creates: Size | None
    """For one that runs even if no argument is distributed: the size of what it would make."""
    on_host: bool
    """Whether it hands blocks to SciPy, so that those on a GPU must visit the host."""
    gathers: str
    """The cases, if any, in which it gathers; for the docs."""


VERSIONS: dict[Any, Version] = {}
"""Keyed by SciPy's function."""


def version(
    *functions: Any, creates: Size | None = None, on_host: bool = True, gathers: str = ""
) -> Callable[[F], F]:
    """Register the distributed version of SciPy's `functions`."""

    def register(implementation: F) -> F:
        for function in functions:
            VERSIONS[function] = Version(implementation, creates, on_host, gathers)
        return implementation

    return register


def family(*functions: Any, **options: Any) -> Callable[[F], F]:
    """As `version`, for an implementation that first gets the function that it stands for."""

    def register(implementation: F) -> F:
        for function in functions:
            version(function, **options)(partial(implementation, function))
        return implementation

    return register


def entrance(function: Any, module: str, name: str) -> Callable[..., Any]:
    """What our `module` shows for SciPy's `function`."""

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    public.__module__, public.__qualname__ = module, name
    return checked(public)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of SciPy's functions on arguments that may be distributed."""
    found, ours = _operands(args, kwargs), VERSIONS.get(function)
    if recorder.get() is not None or any(map(is_traced, found)):
        result = derivatives().differentiate(function, args, kwargs)
        if result is not NotImplemented:
            return result
    if ours is not None and (
        any(map(is_sharded, found))
        or (ours.creates and may_create(ours.creates, **by_name(function, args, kwargs)))
    ):
        arrays = [x.wait() for x in found if isinstance(x, DistArray)]
        named = by_name(function, args, kwargs)
        if ours.on_host and any([x._mesh._backend is not HOST for x in arrays]):
            result = _by_way_of_host(ours.function, named, arrays)
        else:
            result = ours.function(**named)
        if result is not NotImplemented:
            return result
    if (getattr(function, "__module__", None) or "").startswith("scipy.optimize"):
        args = tuple(map(_with_plain_results, args))
        kwargs = {name: _with_plain_results(value) for name, value in kwargs.items()}
    if found and not _follows_array_api(function, found):
        return gather_and_call(function, args, kwargs)
    return function(*args, **kwargs)


def derivatives() -> Any:
    """The rules for traced operands. They are written on this package, so it imports them late."""
    return import_module("distarray.autodiff.rules.scipy")


def _follows_array_api(function: Any, found: Sequence[Any]) -> bool:
    """Whether SciPy's array API mode is on, and has `function` work on our arrays as they are."""
    api = sys.modules.get("scipy._lib._array_api")
    if not getattr(api, "SCIPY_ARRAY_API", False):
        return False
    limits = getattr(api, "xp_capabilities_table", {}).get(function)
    native = limits is not None and not (limits["np_only"] or limits["cpu_only"])
    return native and all([isinstance(x, DistArray) for x in found])


class _PlainResults:
    """The user's function, for compiled code that takes only NumPy's arrays from it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def plain(x: Any) -> Any:
            return np.array(x)[() if x._scalar else ...] if isinstance(x, DistArray) else x

        return _mapped(plain, self._function(*args, **kwargs))


def _with_plain_results(value: Any) -> Any:
    is_function = inspect.isroutine(value) or isinstance(value, partial)
    return _PlainResults(value) if is_function else value


def may_create(size: Size, /, **named: Any) -> bool:
    """Whether a call with plain arguments may give a sharded result.

    It may not on a rank that runs by itself, or if the result is below ``config.small_bytes``.
    """
    return small.in_step() and (not small.limit or size(**named) >= small.limit)


def any_size(**_: Any) -> float:
    """The `Size` of a version that is to run however small its result is."""
    return math.inf


def file_size(file: Any) -> int:
    """The bytes in `file`; 0 if it is open, or is for SciPy to complain of."""
    return os.path.getsize(file) if is_path(file) and os.path.isfile(file) else 0


def is_sharded(value: Any) -> bool:
    """Whether some rank lacks part of `value`."""
    if isinstance(value, DistArray):
        return not value._layout.replicated
    return isinstance(value, Distributed) and value._is_sharded()


def _operands(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    # SciPy only hands `args=` on to the user's own function.
    return operands_in([*args, *[value for name, value in kwargs.items() if name != "args"]])


def operands_in(values: Iterable[Any]) -> list[Any]:
    """All that is distributed among `values`, and within lists and tuples there."""
    return find_arrays(values, [], (DistArray, Distributed))


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied inside lists and tuples. SciPy's result classes stay whole."""
    if type(value) in (list, tuple):
        return type(value)([_mapped(change, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([_mapped(change, item) for item in value])
    return change(value)


def by_name(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All parameters of a call, with SciPy's defaults filled in."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    named = dict(bound.arguments)
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= named.pop(name)
    return named


def _by_way_of_host(
    function: Callable[..., Any], named: dict[str, Any], arrays: Sequence[DistArray]
) -> Any:
    device, copies = mesh_of(*arrays).device, {id(x): x.to_device("cpu") for x in arrays}
    result = function(**{k: _mapped(lambda x: copies.get(id(x), x), v) for k, v in named.items()})
    outputs = [x for x in (named.get("output"), named.get("out")) if isinstance(x, DistArray)]
    for output in outputs:
        write(output, copies[id(output)].to_device(device))
    originals = {id(copies[id(x)]): x for x in outputs}

    def back(x: Any) -> Any:
        return originals.get(id(x), x).to_device(device) if isinstance(x, DistArray) else x

    return _mapped(back, result)


def gather_and_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run SciPy's own function on whole copies, and write back those that it has changed."""
    found = {id(x): x for x in _operands(args, kwargs)}
    arrays = {key: x for key, x in found.items() if isinstance(x, DistArray)}
    sizes = [x.nbytes if key in arrays else x._whole_bytes() for key, x in found.items()]
    if nbytes := sum([n for n, x in zip(sizes, found.values()) if is_sharded(x)]):
        announce_gather(nbytes, getattr(function, "__name__", None))
    copies = {key: x.to_numpy() if key in arrays else x._whole() for key, x in found.items()}
    before = {key: digest(copies[key], HOST) for key in arrays}

    def whole(value: Any) -> Any:
        copy = copies.get(id(value), value)
        return copy[()] if id(value) in arrays and value._scalar else copy

    result = function(
        *_mapped(whole, tuple(args)), **{k: _mapped(whole, kwargs[k]) for k in kwargs}
    )
    for key, x in arrays.items():
        if x.flags.writeable and digest(copies[key], HOST) != before[key]:
            write(x, copies[key])
    if not arrays:
        return result
    originals = {id(copies[key]): x for key, x in arrays.items()}
    return _mapped(partial(_shared, originals, mesh_of(*arrays.values())), result)


def _shared(originals: Mapping[int, DistArray], mesh: DeviceMesh, value: Any) -> Any:
    if id(value) in originals:
        return originals[id(value)]
    is_numeric = type(value) is np.ndarray and value.dtype.kind in "biufc"
    return as_array(value, mesh) if is_numeric else value
