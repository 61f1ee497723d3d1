"""NumPy arrays distributed over MPI ranks.

Every public NumPy name resolves here too, so ``import distarray as np`` distributes a script.
Importing the package does not start MPI; the first mesh or array does.
"""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

__version__ = "0.2.0"

_EXPORTED = ("__all__", "__array_api_version__", "__array_namespace_info__")


def _load() -> _Any:
    """Load the engine, and show the names of `namespace` here."""
    namespace = _import_module(f"{__name__}.namespace")
    names = vars(namespace).items()
    shown = {name: x for name, x in names if name in _EXPORTED or not name.startswith("__")}
    globals().update({name: x for name, x in shown.items() if name != "look_up"})
    return namespace


def __getattr__(name: str) -> _Any:
    namespace = _sys.modules.get(f"{__name__}.namespace")
    if name not in globals() and "__all__" not in globals():
        if namespace and not hasattr(namespace, "look_up"):  # It is importing a submodule.
            raise AttributeError(f"module {__name__!r} has no attribute {name!r} yet")
        namespace = _load()
    if name not in globals():
        globals()[name] = namespace.look_up(name)  # type: ignore[union-attr]
    return globals()[name]


def load_ipython_extension(shell: _Any) -> None:
    """What ``%load_ext distarray`` calls: from then on, cells run on the ranks."""
    _import_module(f"{__name__}.runner.notebook").load(shell)


def unload_ipython_extension(shell: _Any) -> None:
    """What ``%unload_ext distarray`` calls."""
    _import_module(f"{__name__}.runner.notebook").unload(shell)


def __dir__() -> list[str]:
    return sorted({*_load().__all__, "print"})


def _is_command() -> bool:
    """Whether this process is the ``distarray`` command, whose script may never need the engine."""
    if _sys.argv[:1] == ["-m"]:  # Python is still looking for the module to run.
        return _sys.orig_argv[-len(_sys.argv)] == __name__
    return [*map(_os.path.basename, _sys.argv[:1])] == [__name__]


if not _is_command():
    _load()
