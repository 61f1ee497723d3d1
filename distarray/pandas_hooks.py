"""Let pandas take distributed arrays as keys and operands. This is imported once pandas has been.

pandas takes only NumPy's own arrays for masks, so ``table.iloc[mask]`` would pick the rows 0 and 1.
Its indexers first show each key to one of two functions, which are wrapped here, as are the methods
that take the keys of groups and of single cells, or prepare an operand for arithmetic.
"""

from importlib import import_module
from typing import Any

from distarray.arrays.array import DistArray
from distarray.arrays.foreign import gathered, gathering

_pandas: Any = import_module("pandas")
_common: Any = import_module("pandas.core.common")
_indexing: Any = import_module("pandas.core.indexing")
_apply_if_callable, _is_bool_indexer = _common.apply_if_callable, _common.is_bool_indexer


def _as_key(*args: Any, **kwargs: Any) -> Any:
    return gathered(_apply_if_callable(*args, **kwargs))


def _is_mask(key: Any) -> Any:
    if isinstance(key, DistArray):
        return key.dtype == bool and not key._scalar
    return _is_bool_indexer(key)


_common.apply_if_callable, _common.is_bool_indexer = _as_key, _is_mask
for _kind in (_pandas.DataFrame, _pandas.Series):
    _kind._align_for_op, _kind.groupby = gathering(_kind._align_for_op), gathering(_kind.groupby)
for _kind in (_indexing._AtIndexer, _indexing._iAtIndexer):
    _kind.__getitem__, _kind.__setitem__ = map(gathering, (_kind.__getitem__, _kind.__setitem__))
