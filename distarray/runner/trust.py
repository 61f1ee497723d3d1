"""Tell the code that may be given handles from libraries, which get NumPy's own arrays."""

import builtins
import sys
from functools import lru_cache
from types import GeneratorType
from typing import Any

from distarray.debug.authorship import is_own, is_own_module

_INDIFFERENT = {
    *("builtins", "abc", "asyncio", "collections", "concurrent", "contextlib", "copy", "queue"),
    *("dataclasses", "functools", "heapq", "itertools", "logging", "operator", "pprint", "timeit"),
    *("threading", "typing", "unittest", "weakref", "tqdm", "distarray"),
}
"""These keep their arguments, or use their operators, and never need their memory."""


@lru_cache(1024)
def is_trusted(module: Any) -> bool:
    """Whether the module of that name is the user's, or one that takes any kind of object."""
    if not isinstance(module, str):
        return False
    if module.partition(".")[0].lstrip("_") in _INDIFFERENT:
        return True
    filename = getattr(sys.modules.get(module), "__file__", None)
    return is_own_module(module, filename) and not str(filename).endswith((".so", ".pyd"))


def is_trusted_class(kind: type) -> bool:
    """The same for a class. A compiled one that names no module claims to be built in."""
    if kind.__module__ == "builtins":
        return kind is vars(builtins).get(kind.__name__) or kind is GeneratorType
    return is_trusted(kind.__module__)


def is_trusted_scope(scope: dict[str, Any]) -> bool:
    """The same for code with the globals `scope`."""
    return is_own(scope) or is_trusted(scope.get("__name__"))
