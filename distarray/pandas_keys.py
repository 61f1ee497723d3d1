"""Let distributed arrays index pandas' objects. This is imported once pandas has been.

pandas takes only NumPy's own arrays for masks, so ``table.iloc[mask]`` would pick the rows 0 and 1.
Its indexers first show each key to one of the two functions that are wrapped here.
"""

from importlib import import_module
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray

_common: Any = import_module("pandas.core.common")
_apply_if_callable, _is_bool_indexer = _common.apply_if_callable, _common.is_bool_indexer


def _as_key(*args: Any, **kwargs: Any) -> Any:
    key = _apply_if_callable(*args, **kwargs)
    return np.array(key)[()] if isinstance(key, DistArray) else key


def _is_mask(key: Any) -> Any:
    if isinstance(key, DistArray):
        return key.dtype == bool and not key._scalar
    return _is_bool_indexer(key)


_common.apply_if_callable, _common.is_bool_indexer = _as_key, _is_mask
