"""Let the operators of SciPy's own sparse matrices take distributed arrays, which are gathered.

They would refuse one as an operand that is neither dense nor a number, and ``matrix == x`` would
be False. A traced array would lose its gradient, so it gets to run its own operator. This is
imported once ``scipy.sparse`` has been.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from distarray.arrays.foreign import gathering
from distarray.arrays.tracing import RecordedArray

_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS = {
    *[f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")],
    *[f"__{name}__" for name in _COMPARISONS],
}


def _yielding(method: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that leaves its work to an operand that is traced."""

    @wraps(method)
    def wrapper(self: Any, other: Any, *rest: Any) -> Any:
        return NotImplemented if isinstance(other, RecordedArray) else method(self, other, *rest)

    return wrapper


_sparse: Any = import_module("scipy.sparse")
_classes = [*_sparse.sparray.__subclasses__(), *_sparse.spmatrix.__subclasses__()]
for _kind in {base for kind in _classes for base in kind.__mro__}:
    if _kind.__module__.startswith("scipy."):
        for _name in _OPERATORS.intersection(vars(_kind)):
            setattr(_kind, _name, gathering(vars(_kind)[_name]))
        for _name in {"__matmul__", "__mul__"}.intersection(vars(_kind)):
            setattr(_kind, _name, _yielding(vars(_kind)[_name]))
