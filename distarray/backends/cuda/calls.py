"""Run any call of NumPy's on CuPy arrays: on the device if it is vetted, else on the host.

The host is also asked whenever CuPy raises, so a mistaken call gets NumPy's own error, and a gap in
CuPy that nobody listed costs time rather than the answer. Traces show each such detour.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import cupy
import cupyx
import numpy as np

from distarray.backends.cuda import corrections, gaps, scatter, vetted
from distarray.backends.cuda.copies import can_hold, download, upload
from distarray.backends.insides import error_state
from distarray.backends.programs import errstate_raises
from distarray.errors import DeviceError
from distarray.supervision.trace import record_detour

Function = Callable[..., Any]

REFUSALS = (
    *(TypeError, ValueError, IndexError, AttributeError, OverflowError),
    *(NotImplementedError, DeviceError, cupy.cuda.compiler.CompileException),
)
_MUTATORS = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_MUTATING_METHODS = {"__setitem__", "fill", "partition", "setfield", "sort"}
_OF_REALS = {"rfft", "ihfft"}
_ITERATIVE = {"eigh", "eigvalsh", "lstsq", "pinv", "svd"}
_SMALL_MATRICES = 1 << 14
"""Up to so many elements, those run on the host, where their vectors also get NumPy's signs."""
_NAMED_RESULTS: dict[Any, Any] = {
    function: type(function(np.ones((1, 1))))
    for function in (np.linalg.eigh, np.linalg.qr, np.linalg.slogdet, np.linalg.svd)
}
_NESTS = (list, tuple, dict)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def each(change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `change` applied to all that is not a list, tuple or dict."""
    if isinstance(value, dict):
        return value and {name: each(change, item) for name, item in value.items()}
    if not isinstance(value, _NESTS):
        return change(value)
    items = [each(change, item) if isinstance(item, _NESTS) else change(item) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def name_of(function: Function) -> str:
    """The function's name, if it has one."""
    return getattr(function, "__name__", "")


def is_method(function: Function) -> bool:
    """Whether `function` is a method of ``np.ndarray``."""
    return getattr(function, "__objclass__", None) is np.ndarray


def errors_raise() -> bool:
    """Whether ``np.errstate`` asks for exceptions. Only the host sees floating-point errors."""
    return _raises(error_state())


@lru_cache(16)
def _raises(present_state: object) -> bool:
    return errstate_raises()


def targets(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments to which a call writes."""
    found = args[_written_places(function)]
    if (out := kwargs.get("out")) is not None:
        found = [*(out if isinstance(out, tuple) else [out]), *found]
    return [target for target in found if target is not None]


@lru_cache(1024)
def _written_places(function: Function) -> slice:
    name = name_of(function)
    if name in _MUTATORS or (name in _MUTATING_METHODS and is_method(function)):
        return slice(1)
    if isinstance(function, np.ufunc):
        return slice(function.nin, None)
    names = _positional_names(function)
    return slice(names.index("out"), names.index("out") + 1) if "out" in names else slice(0)


def call(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NumPy's function, ufunc or method on plain CuPy arrays and host values."""
    written = targets(function, args, kwargs)
    raises = errors_raise() and isinstance(getattr(function, "__self__", function), np.ufunc)
    if not (raises or any([isinstance(x, np.ndarray) for x in written])):
        try:
            given = each(_uploaded, args)
            if name_of(function) in _MUTATORS and isinstance(given[0], cupy.ndarray):
                given = [given[0], *each(partial(corrections.apart, target=given[0]), given[1:])]
            named = {k: each(_uploaded, v) for k, v in kwargs.items() if v is not gaps.UNSET}
            result = _on_device(function)(*given, **named)
            # Some of CuPy's functions return a view of their `out`.
            return written[0] if len(written) == 1 and isinstance(result, cupy.ndarray) else result
        except REFUSALS:
            pass
    return _on_host(function, args, kwargs, written)


def _uploaded(value: Any) -> Any:
    return upload(value) if isinstance(value, np.ndarray) else value


@lru_cache(1024)
def _on_device(function: Function) -> Function:
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return partial(gaps.call_ufunc, function)
    if isinstance(owner, np.ufunc):
        if name in ("reduce", "accumulate"):
            return partial(getattr(gaps, name), owner)
        gaps.counterpart(owner)
        if name == "at":
            return partial(scatter.at, owner)
        return partial(corrections.ufunc_method, owner, name)
    # Of several writes to one element, CuPy's `put` keeps any.
    if not (name != "put" if is_method(function) else function in vetted.ALL):
        raise NotImplementedError(name)
    if substitute := gaps.SUBSTITUTES.get(function) or corrections.FUNCTIONS.get(function):
        return substitute
    if is_method(function):
        return lambda array, *args, **kwargs: getattr(array, name)(*args, **kwargs)
    if function is np.linalg.svdvals:
        return partial(_on_device(np.linalg.svd), compute_uv=False)
    _, *path = function.__module__.split(".")
    theirs = _translated(function, reduce(getattr, [*path, name], cupy))
    if name in _OF_REALS:
        return partial(corrections.only_for, "biuf", theirs)
    return partial(_linear_algebra, function, theirs) if path == ["linalg"] else theirs


def _linear_algebra(ours: Function, theirs: Function, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Left to itself, CuPy answers a singular matrix with NaNs, and does not name its results."""
    if ours.__name__ in _ITERATIVE and (a.size <= _SMALL_MATRICES or not corrections.is_finite(a)):
        raise NotImplementedError("NumPy is quicker, or has to raise")
    with cupyx.errstate(linalg="raise"):
        result = theirs(a, *args, **kwargs)
    named = _NAMED_RESULTS.get(ours)
    return named(*result) if named and isinstance(result, tuple) else result


@lru_cache(1024)
def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


@lru_cache(1024)
def _positional_names(function: Function) -> list[str]:
    return [name for name, each in _parameters(function).items() if each.kind in _POSITIONAL]


def _translated(ours: Function, theirs: Function) -> Function:
    """`theirs`, taking the arguments of `ours`: CuPy orders some differently, and lacks others."""
    known, accepted = _parameters(ours), _parameters(theirs)
    names, their_names = _positional_names(ours), _positional_names(theirs)
    if not known or not accepted or any([p.kind is p.VAR_POSITIONAL for p in accepted.values()]):
        return theirs
    # A parameter that CuPy merely calls by another name can still be passed by position.
    pairs = enumerate(zip(names, their_names))
    moved = (k for k, (a, b) in pairs if a != b and (a in accepted or b in known))
    shared = next(moved, min(len(names), len(their_names)))

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(names):
            return theirs(*args, **kwargs)
        named = dict(zip(names[shared:], args[shared:])) | kwargs
        given = {k: v for k, v in named.items() if k not in known or v is not known[k].default}
        out = None if "out" in accepted else given.pop("out", None)
        return gaps.into(out, theirs(*args[:shared], **given))

    return function


def _on_host(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], written: list[Any]
) -> Any:
    record_detour(function)
    copies: dict[int, Any] = {}
    originals = {id(target): target for target in written}

    def hosted(value: Any) -> Any:
        if not isinstance(value, cupy.ndarray):
            return value
        if id(value) not in copies:
            copies[id(value)] = download(value)
            originals[id(copies[id(value)])] = value
        return copies[id(value)]

    def returned(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        movable = isinstance(value, (np.ndarray, np.generic)) and can_hold(value.dtype)
        return upload(np.asarray(value)) if movable else value

    result = function(*each(hosted, args), **each(hosted, kwargs))
    for target in written:
        if isinstance(target, cupy.ndarray):
            target[...] = upload(copies[id(target)])
    return each(returned, result)
