"""Imports under the runner: the user's modules get stand-ins, and libraries the real thing."""

import builtins
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

from distarray.debug.authorship import is_own, is_own_module
from distarray.runner.arrays.rewriting import compile_own
from distarray.runner.modules import REDIRECTED, stand_in

_adapters: dict[str, Callable[[Any], None]] = {}


def when_imported(name: str, adapt: Callable[[Any], None]) -> None:
    """Call `adapt` on the module `name` as soon as anyone has imported it."""
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        _adapters[name] = adapt


class OwnLoader(SourceFileLoader):
    """Loads a module of the user's. Its code is not Python's own, and so is never cached."""

    def get_code(self, fullname: str | None) -> CodeType:
        return compile_own(decode_source(self.get_data(self.path)), self.path)


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapters.pop(self.name, lambda _: None)(module)


class _Finder(MetaPathFinder):
    """Lets the other finders find a module, and chooses its loader."""

    def __init__(self) -> None:
        self._sought: set[str] = set()
        """Another finder may ask all others too, and so this one again."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self._sought:
            return None
        finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        self._sought.add(fullname)
        try:
            spec = next(filter(None, (f.find_spec(fullname, path, target) for f in finders)), None)
        finally:
            self._sought.remove(fullname)
        if spec is not None and spec.origin and type(spec.loader) is SourceFileLoader:
            if fullname in _adapters:
                spec.loader = _AdaptingLoader(fullname, spec.origin)
            elif is_own_module(fullname, spec.origin):
                spec.loader = OwnLoader(fullname, spec.origin)
        return spec


def install() -> None:
    """Redirect the imports of the user's code from now on."""
    plain_import, plain_import_module = builtins.__import__, importlib.import_module

    def redirected(name: str, module: Any) -> Any:
        if name.partition(".")[0] in REDIRECTED and is_own(sys._getframe(2).f_globals):
            return stand_in(module)
        return module

    def __import__(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = plain_import(name, globals, locals, fromlist, level)
        return module if level or not sys._getframe().f_back else redirected(name, module)

    def import_module(name: str, package: str | None = None) -> Any:
        return redirected(name, plain_import_module(name, package))

    builtins.__import__, importlib.import_module = __import__, import_module
    sys.meta_path.insert(0, _Finder())
