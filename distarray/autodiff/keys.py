"""What an index selects: a view, a mask's elements, or positions that may repeat."""

import operator
from typing import Any

import numpy as np

from distarray.autodiff.operands import known
from distarray.autodiff.tape import is_array

_BASIC = int, np.integer, slice, type(None), type(Ellipsis)
_PLAIN_ENDS = frozenset([int, type(None)])


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def plain_key(key: Any) -> Any:
    """`key` with arrays for sequences, and Python's integers for scalars that stand for them."""
    return tuple(map(_plain_item, key)) if isinstance(key, tuple) else _plain_item(key)


def _plain_item(item: Any) -> Any:
    if type(item) is slice:
        if _PLAIN_ENDS.issuperset(map(type, ends := (item.start, item.stop, item.step))):
            return item
        return slice(*[None if end is None else operator.index(end) for end in ends])
    if isinstance(item := known(item), (list, tuple, range)):
        return np.asarray(item, None if len(item) else np.intp)
    whole = getattr(item, "_scalar", False) and item.dtype.kind in "iu"
    return operator.index(item) if whole else item


def is_basic(key: Any) -> bool:
    """Whether `key` selects a view, or one element."""
    return all([isinstance(each, _BASIC) and type(each) is not bool for each in _items(key)])


def has_indices(key: Any) -> bool:
    """Whether `key` has an array of integers in it."""
    return any([is_array(each) and each.dtype != bool for each in _items(key)])


def may_repeat(key: Any) -> bool:
    """Whether `key` may select a position twice. It errs on the side of yes, and sends nothing."""
    if not has_indices(key):
        return False
    arrays = list(filter(is_array, _items(key)))
    if not all([type(x) is np.ndarray and x.dtype != bool and (x >= 0).all() for x in arrays]):
        return True
    positions = np.stack([each.ravel() for each in np.broadcast_arrays(*arrays)], axis=1)
    return len(np.unique(positions, axis=0)) < len(positions)
