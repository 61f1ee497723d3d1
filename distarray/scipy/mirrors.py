"""Modules that show the names of one of SciPy's, with its functions made to take our arrays."""

import inspect
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from distarray.scipy.calls import entrance

_PREFIX = "distarray."


def mirror(name: str) -> Callable[[str], Any]:
    """Have our module `name` answer for each name of SciPy's that it does not define itself.

    Returns its ``__getattr__``, which type checkers must see assigned.
    """
    module, original = sys.modules[name], import_module(name.removeprefix(_PREFIX))

    def look_up(attribute: str) -> Any:
        if attribute == "__all__" and not hasattr(original, attribute):
            return [each for each in dir(original) if not each.startswith("_")]
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        value = getattr(original, attribute)
        if isinstance(value, ModuleType) and value.__name__.startswith("scipy."):
            value = import_module(_PREFIX + value.__name__)
        elif isinstance(getattr(value, "__wrapped__", None), np.ufunc):
            value = value.__wrapped__  # SciPy's array API mode hides ufuncs in wrappers.
        elif inspect.isroutine(value) and not attribute.startswith("_"):
            value = entrance(value, name, attribute)
        setattr(module, attribute, value)
        return value

    vars(module).update(__getattr__=look_up, __dir__=lambda: dir(original))
    return look_up


class _Mirrors(MetaPathFinder, Loader):
    """Makes the mirror of a module of SciPy's for which we have no file."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{_PREFIX}scipy."):
            return None
        original = find_spec(fullname.removeprefix(_PREFIX))
        if original is None:
            return None
        is_package = original.submodule_search_locations is not None
        return ModuleSpec(fullname, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        mirror(module.__name__)


def install() -> None:
    """Make every submodule of SciPy's importable from ours. Our own files come first."""
    if find_spec("scipy") is None:
        raise ModuleNotFoundError("distarray.scipy needs SciPy: pip install scipy", name="scipy")
    sys.meta_path.append(_Mirrors())


def stand_in(
    original: Any, module: str, make: Callable[..., Any], counts: Callable[[Any], bool]
) -> Any:
    """A class to show in place of SciPy's `original`, for which calling it means `make`.

    Its instances are those of `original`, and whatever `counts`. A class derived from it is an
    ordinary subclass of `original`.
    """

    class StandIn(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (make if cls is shown else super().__call__)(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return issubclass(type(value), cls) or (cls is shown and counts(value))

        def __subclasscheck__(cls, kind: type) -> bool:
            return (original if cls is shown else cls) in kind.__mro__

    fields = {"__module__": module, "__doc__": vars(make).get("__doc__") or original.__doc__}
    shown = StandIn(original.__name__, (original,), fields)
    return shown
