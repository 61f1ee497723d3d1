"""Import the user's modules rewritten, and keep their code beside Python's own in __pycache__."""

import marshal
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source, source_hash
from types import CodeType, ModuleType

import numpy as np

from distarray.after_import import import_after
from distarray.debug.authorship import is_own_module
from distarray.runner.source.rewriting import compile_own


@cache
def _stamp() -> bytes:
    """What rewritten code depends on, besides its source."""
    files = sorted(os.scandir(os.path.dirname(__file__)), key=lambda entry: entry.name)
    times = [entry.stat().st_mtime_ns for entry in files if entry.name.endswith(".py")]
    return repr((np.__version__, sys.flags.optimize, times)).encode()


class OwnLoader(SourceFileLoader):
    """Loads a module of the user's."""

    def get_code(self, fullname: str | None) -> CodeType:
        source = self.get_data(self.path)
        if fullname is None:  # Python keeps no code of the script itself.
            return compile_own(source, self.path)
        key = source_hash(source + _stamp() + os.fsencode(self.path))
        cached = cache_from_source(self.path, optimization="distarray")
        with suppress(OSError, EOFError, ValueError, TypeError):
            if (data := self.get_data(cached)).startswith(key):
                code: CodeType = marshal.loads(data[len(key) :])
                return code
        code = compile_own(source, self.path)
        if not sys.dont_write_bytecode:
            self.set_data(cached, key + marshal.dumps(code))
        return code


class _Finder:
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
        is_source = spec is not None and type(spec.loader) is SourceFileLoader
        if spec and is_source and spec.origin and is_own_module(fullname, spec.origin):
            spec.loader = OwnLoader(fullname, spec.origin)
        return spec


def install() -> None:
    """Rewrite the user's modules from now on."""
    sys.meta_path.insert(0, _Finder())
    import_after("numba", "distarray.runner.source.jit")
