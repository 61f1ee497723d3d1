"""What an index selects: a view, a mask's elements, or positions that may repeat."""

import operator
from typing import Any

import numpy as np

from distarray.autodiff.operands import known
from distarray.autodiff.tape import is_array

_BASIC = int, np.integer, slice, type(None), type(Ellipsis)


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def plain_key(key: Any) -> Any:
    """`key` with arrays for sequences, and Python's integers for scalars that stand for them."""

    def item(each: Any) -> Any:
        if type(each) is slice:
            ends = each.start, each.stop, each.step
            return slice(*[None if end is None else operator.index(end) for end in ends])
        if isinstance(each := known(each), (list, tuple, range)):
            return np.asarray(each, None if len(each) else np.intp)
        whole = getattr(each, "_scalar", False) and each.dtype.kind in "iu"
        return operator.index(each) if whole else each

    return tuple(map(item, key)) if isinstance(key, tuple) else item(key)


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
