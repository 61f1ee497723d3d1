"""SciPy's special functions, as the ufuncs that run on each rank's own block.

In array API mode SciPy looks for them here, and failing that converts its operands to NumPy arrays.
"""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

import numpy as _np


def __getattr__(name: str) -> _np.ufunc:
    if not name.startswith("_") and _find_spec("scipy"):
        function = getattr(_import_module("scipy.special"), name, None)
        function = getattr(function, "__wrapped__", function)  # That mode hides it in a wrapper.
        if isinstance(function, _np.ufunc):
            return function
    raise AttributeError(f"distarray.special offers SciPy's ufuncs, and found none named {name!r}")
