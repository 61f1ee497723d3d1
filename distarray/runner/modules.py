"""The modules that the user's code gets in place of NumPy, SciPy and a few of Python's own."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from inspect import isfunction
from types import ModuleType
from typing import Any

import numpy as np

from distarray import testing
from distarray.routines.creation.sized import SIZED
from distarray.runner.arrays import array_files, draws, purity, results
from distarray.runner.effects import clocks

_CALLING_BACK = {"vectorize": purity.vectorize, "apply_along_axis": purity.apply_along_axis}
_CHANGES: dict[str, Callable[[], Mapping[str, Any]]] = {
    "numpy": lambda: SIZED | array_files.FUNCTIONS | _CALLING_BACK,
    "numpy.random": lambda: draws.NAMES,
    "numpy.testing": lambda: {name: getattr(testing, name) for name in np.testing.__all__},
    **clocks.CHANGES,
}
"""For each module, what its stand-in has of its own."""

REDIRECTED = frozenset(["scipy", *_CHANGES])


class StandIn(ModuleType):
    """Has the names of the module ``__wrapped__``. What is assigned to it reaches that too."""

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, original(value))
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)
        vars(self).pop(name, None)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return import_module, (self.__name__,)


def _scipy_name(module: ModuleType, name: str) -> Any:
    value = getattr(module, name)
    if isinstance(value, ModuleType) or name.startswith("_"):
        return value
    ours = getattr(import_module(f"distarray.{module.__name__}"), name)
    return results.following_policy(ours, value) if isfunction(ours) else ours


@cache
def stand_in(module: ModuleType) -> ModuleType:
    """What the user's code gets for `module`, which may be that itself."""
    name = module.__name__
    is_scipy = name.partition(".")[0] == "scipy" and "._" not in name
    if not is_scipy and name not in _CHANGES:
        return module
    shown = StandIn(name, module.__doc__)

    def look_up(attribute: str) -> Any:
        value = _scipy_name(module, attribute) if is_scipy else getattr(module, attribute)
        if isinstance(value, ModuleType) and value.__name__.startswith(name + "."):
            value = stand_in(value)
        if name != "time":  # Its `tzname` and the like change.
            vars(shown)[attribute] = value
        return value

    vars(shown).update(
        _CHANGES.get(name, dict)(),
        __getattr__=look_up,
        __dir__=lambda: dir(module),
        __wrapped__=module,
        __spec__=module.__spec__,
        __all__=getattr(module, "__all__", [each for each in dir(module) if each[0] != "_"]),
    )
    return shown


def original(value: Any) -> Any:
    """What `value` stands in for, if it is a stand-in."""
    if value is purity.vectorize:
        return np.vectorize
    home = getattr(value, "__module__", None)
    ours = isinstance(value, StandIn) or (isinstance(home, str) and home.startswith("distarray."))
    return getattr(value, "__wrapped__", value) if ours else value
