"""Let pandas take distributed arrays as keys and operands. This is imported once pandas has been.

pandas takes only NumPy's own arrays for masks, so ``table.iloc[mask]`` would pick the rows 0 and 1.
Its indexers first show each key to one of two functions, which are wrapped here, as are the methods
that take data, operands and other keys. So is the function that infers a dtype, or a column of our
scalars would hold objects.
"""

from importlib import import_module
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.foreign import gathered, gathering

_pandas: Any = import_module("pandas")
_common: Any = import_module("pandas.core.common")
_library: Any = import_module("pandas._libs.lib")
_indexing: Any = import_module("pandas.core.indexing")
_apply_if_callable, _is_bool_indexer = _common.apply_if_callable, _common.is_bool_indexer
_convert_objects = _library.maybe_convert_objects
_SHARED = "__init__ __array_ufunc__ _align_for_op groupby"


def _as_key(*args: Any, **kwargs: Any) -> Any:
    return gathered(_apply_if_callable(*args, **kwargs))


def _is_mask(key: Any) -> Any:
    if isinstance(key, DistArray):
        return key.dtype == bool and not key._scalar
    return _is_bool_indexer(key)


def _inferring(objects: Any, *args: Any, **kwargs: Any) -> Any:
    if objects.ndim == 1 and DistArray in map(type, objects):
        objects = np.fromiter(map(gathered, objects), object)
    return _convert_objects(objects, *args, **kwargs)


_common.apply_if_callable, _common.is_bool_indexer = _as_key, _is_mask
_library.maybe_convert_objects = _inferring
for _kind, _names in {
    _pandas.DataFrame: f"{_SHARED} _sanitize_column set_index",
    _pandas.Series: _SHARED,
    _indexing._AtIndexer: "__getitem__ __setitem__",
    _indexing._iAtIndexer: "__getitem__ __setitem__",
}.items():
    for _name in _names.split():
        setattr(_kind, _name, gathering(getattr(_kind, _name)))
