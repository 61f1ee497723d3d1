"""The stubs of what is made at run time, written from the objects themselves."""

import inspect
import textwrap
from importlib.util import find_spec

import numpy as np

import distarray as da
from distarray.arrays.lists import Stacking
from distarray.arrays.methods import Methods
from distarray.arrays.operators import Operators
from distarray.arrays.registry import CREATORS, routine_for
from tests.launcher import ROOT
from tests.stubs.results import ARRAY, FIRST_OVERLOADS, OF_SEQUENCES, RESULTS, SWITCHES

PACKAGE = ROOT / "distarray"
STAMP = f"# Written by `make stubs`, with NumPy {'.'.join(np.__version__.split('.')[:2])}."
SUBPACKAGES = "autodiff fft io linalg nn parallel random scipy special testing torch xarray"

_HEADER = f"""{STAMP}
# mypy: disable-error-code="attr-defined, overload-overlap, override"
import builtins
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np

from distarray.arrays.array import DistArray as DistArray
from distarray.comm.mesh import DeviceMesh as DeviceMesh
"""

_UFUNC = """
_R = TypeVar("_R")

class Ufunc(Generic[_R]):
    nin: int
    nout: int
    nargs: int
    ntypes: int
    types: list[str]
    identity: Any
    signature: str | None
    __name__: str
    @overload
    def __call__(self, x1: DistArray, /, *rest: Any, **options: Any) -> _R: ...
    @overload
    def __call__(self, x1: Any, x2: DistArray, /, *rest: Any, **options: Any) -> _R: ...
    @overload
    def __call__(self, x1: Any, /, *rest: Any, **options: Any) -> Any: ...
    def at(self, a: Any, indices: Any, b: Any = ..., /) -> None: ...
    def resolve_dtypes(self, dtypes: Any, /, **options: Any) -> tuple[np.dtype[Any], ...]: ...
""" + "".join(
    f"    @overload\n    def {name}(self, a: {kind}, /, *rest: Any, **more: Any) -> {kind}: ...\n"
    for name in ("reduce", "accumulate", "reduceat", "outer")
    for kind in (ARRAY, "Any")
)

_KNOWN = {"mesh": "DeviceMesh | None"}


class _Text(str):
    __repr__ = str.__str__


def _signature(function, result, types=None, required=()):
    """That of `function` as text. Parameters are `Any` but for `types`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        kind = {**_KNOWN, **(types or {})}.get(parameter.name, "Any")
        default = parameter.default
        if parameter.name in required:
            default = parameter.empty
        elif default is not parameter.empty:
            plain = type(default) in (bool, int, str, type(None)) and kind == "Any"
            default = default if plain else _Text("...")
        annotation = parameter.empty if parameter.name == "self" else _Text(kind)
        parameters.append(parameter.replace(annotation=annotation, default=default))
    return f"{inspect.Signature(parameters)} -> {result}"


def _define(name, signatures):
    mark = "@overload\n" * (len(signatures) > 1)
    return "".join(f"{mark}def {name}{signature}: ...\n" for signature in signatures)


def _result(name, function):
    """What `function` returns: that of a list above, or else its own word for it."""
    if name in RESULTS:
        result = RESULTS[name]
    else:
        declared = getattr(function, "__annotations__", {}).get("return", ...)
        result = "None" if declared is None else ARRAY
    return result.replace("bool", "builtins.bool")


def _switched_off(name):
    return dict.fromkeys(SWITCHES.get(name, "").split(), "Literal[False]")


def _creator(name, function):
    signatures = [_signature(function, _result(name, function), _switched_off(name))]
    return _define(name, signatures + [_signature(function, "Any")] * (name in SWITCHES))


def _dispatcher(name, function):
    """A function of NumPy's, whose result is distributed if its first argument is."""
    result = _result(name, function)
    if ARRAY not in result:
        return _define(name, [_signature(function, result)])
    first = next(iter(inspect.signature(function).parameters))
    kind = "Sequence[DistArray]" if name in OF_SEQUENCES.split() else ARRAY
    ours = FIRST_OVERLOADS.get(name) or [
        _signature(function, result, {first: kind, **_switched_off(name)})
    ]
    return _define(name, [*ours, _signature(function, "Any")])


def _entry(name, value, numpys):
    """The lines that declare `name`, in the counterpart of the module `numpys`."""
    value = value.__wrapped__ if isinstance(value, Stacking) else value
    if value is getattr(numpys, name, ...):
        if isinstance(value, np.ufunc):
            return f"{name}: _Ufunc[{_result(name, value)}]\n"
        if callable(value) and routine_for(value):
            return _dispatcher(name, value)
        return f"from {numpys.__name__} import {name} as {name}\n"
    if name in ("argsort", "lexsort", "sort"):
        return _dispatcher(name, value)
    if inspect.isfunction(value) and (name in CREATORS or name.endswith("fftfreq")):
        return _creator(name, value)
    if name in CREATORS and not inspect.isclass(value):
        return f"{name}: Any\n"
    if name == "ndarray":
        return "ndarray = DistArray\n"
    return f"from {value.__module__} import {name} as {name}\n"


def _module(module, numpys, names):
    entries = [_entry(name, getattr(module, name), numpys) for name in sorted(names)]
    listed = textwrap.fill(", ".join(f'"{name}"' for name in sorted(module.__all__)), 96)
    return "".join(
        [
            _HEADER,
            "from distarray.arrays.signatures import Ufunc as _Ufunc\n",
            *sorted(entries, key=lambda entry: not entry.startswith("from")),
            f"\n__all__ = [\n{textwrap.indent(listed, '    ')}\n]\n",
        ]
    )


def _package():
    subpackages = [name for name in SUBPACKAGES.split() if find_spec(f"distarray.{name}")]
    names = {*da.__all__, "print"} - {*subpackages, "DistArray", "DeviceMesh"}
    return "".join(
        [
            _module(da, np, names),
            "__version__: str\n__array_api_version__: str\n__array_namespace_info__: Any\n",
            *[f"from distarray import {name} as {name}\n" for name in subpackages],
        ]
    )


def _array_methods():
    """All whose own annotation does not tell what they return."""
    lines = []
    for name, member in {**vars(Operators), **vars(Methods)}.items():
        function = member.fget if isinstance(member, property) else member
        private = name.startswith("_") and not name.endswith("__")
        if private or name in ("data", "ctypes") or not inspect.isfunction(function):
            continue
        if name == "__iter__":
            lines.append("def __iter__(self) -> Iterator[Any]: ...\n")
        elif getattr(function.__annotations__.get("return"), "__name__", None) == "Any":
            text = _define(name, [_signature(function, _result(name, function))])
            if isinstance(member, property):
                setter = f"@{name}.setter\ndef {name}(self, value: Any) -> None: ...\n"
                text = "@property\n" + text + setter * bool(member.fset)
            lines.append(text)
    return f"{_HEADER}{_UFUNC}\nclass Signatures:\n{textwrap.indent(''.join(lines), '    ')}"


def _draw(name, function):
    """A distribution gives an array if it is given a size."""
    parameters = list(inspect.signature(function).parameters)
    if name in ("rand", "randn"):
        own = "self, " * (parameters[0] == "self")
        sized = [f"({own}d0: int, /, *shape: int, **where: Any) -> DistArray", f"({own}) -> float"]
        return _define(name, sized)
    if "size" not in parameters:
        return _define(name, [_signature(function, "Any")])
    size = {"size": "int | Sequence[int]"}
    positional = _signature(function, ARRAY, size, parameters[: parameters.index("size") + 1])
    named = _signature(function, ARRAY, size).replace(", *,", ",")
    named = named.replace(f"size: {size['size']} = ...", f"*, size: {size['size']}")
    optional = "=" in named.partition("size:")[0]
    return _define(name, [positional, *[named] * optional, _signature(function, "Any")])


def _random():
    text = _HEADER + "from numpy.random import BitGenerator as BitGenerator\n"
    classes = (da.random.Generator, da.random.RandomState)
    for kind in classes:
        methods = [
            _draw(name, method)
            for name, method in inspect.getmembers(kind, inspect.isfunction)
            if name.startswith("rand") or "size" in inspect.signature(method).parameters
            if not name.startswith("_")
        ]
        if kind is da.random.Generator:
            methods.append("def spawn(self, n_children: int) -> list[Generator]: ...\n")
        text += f"from {kind.__module__} import {kind.__name__} as _{kind.__name__}\n\n"
        text += f"class {kind.__name__}(_{kind.__name__}):\n"
        text += textwrap.indent("".join(methods), "    ") + "\n"
    for name in sorted(da.random.__all__):
        value = getattr(da.random, name)
        if name == "default_rng":
            text += _define(name, [_signature(value, "Generator")])
        elif inspect.isfunction(value):
            text += _draw(name, value)
        elif value not in (*classes, np.random.BitGenerator):
            text += f"from numpy.random import {name} as {name}\n"
    return text


def render():
    """The text of each stub, by its path."""
    return {
        PACKAGE / "__init__.pyi": _package(),
        PACKAGE / "arrays" / "signatures.pyi": _array_methods(),
        PACKAGE / "fft.pyi": _module(da.fft, np.fft, da.fft.__all__),
        PACKAGE / "linalg.pyi": _module(da.linalg, np.linalg, da.linalg.__all__),
        PACKAGE / "random.pyi": _random(),
        PACKAGE / "testing.pyi": f"{STAMP}\nfrom numpy.testing import *\n",
    }
