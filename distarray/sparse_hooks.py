"""Let the operators of SciPy's own sparse matrices take distributed arrays, which are gathered.

They would refuse one as an operand that is neither dense nor a number, and ``matrix == x`` would
be False. This is imported once ``scipy.sparse`` has been.
"""

from importlib import import_module
from typing import Any

from distarray.arrays.foreign import gathering

_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS = {
    *[f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")],
    *[f"__{name}__" for name in _COMPARISONS],
}

_sparse: Any = import_module("scipy.sparse")
_classes = [*_sparse.sparray.__subclasses__(), *_sparse.spmatrix.__subclasses__()]
for _kind in {base for kind in _classes for base in kind.__mro__}:
    if _kind.__module__.startswith("scipy."):
        for _name in _OPERATORS.intersection(vars(_kind)):
            setattr(_kind, _name, gathering(vars(_kind)[_name]))
