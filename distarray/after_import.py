"""Run a module of ours once another library is imported, without importing that library."""

import importlib
import sys
import warnings
from importlib.machinery import ModuleSpec
from typing import Any


def import_after(library: str, module: str) -> None:
    """Import `module` as soon as `library` has been, which may be now."""
    if library in sys.modules:
        _follow(library, module)
    else:
        sys.meta_path.insert(0, _Watcher(library, module))


def _follow(library: str, module: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, AttributeError) as error:
        # The program may use the library for something else, so it must still import.
        warnings.warn(f"distarray does not fit this version of {library}: {error}", stacklevel=2)


class _Watcher:
    """A finder that lets the others find the library, and adds a step to its loading."""

    def __init__(self, library: str, module: str) -> None:
        self._library, self._module = library, module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._library:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._module)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, loader: Any, module: str) -> None:
        self._loader, self._module = loader, module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, library: Any) -> None:
        library.__loader__ = library.__spec__.loader = self._loader
        self._loader.exec_module(library)
        _follow(library.__name__, self._module)
