"""Let ``distarray.sum([x, y], axis=0)`` and its like stack the list, which NumPy would gather.

NumPy does not look for distributed arrays inside a list that stands for one array.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import NESTS, find_arrays
from distarray.arrays.operands import mesh_of, operand
from distarray.graph.sharded import all_replicated

_REDUCING = "sum prod mean std var median min max argmin argmax percentile quantile cumsum cumprod"
_OTHERS = (
    "amin amax ptp any all average count_nonzero cov corrcoef unique diff "
    "transpose permute_dims expand_dims moveaxis swapaxes reshape ravel squeeze"
)
TAKE_LISTS = frozenset(
    [*_OTHERS.split(), *[prefix + name for name in _REDUCING.split() for prefix in ("", "nan")]]
)
"""The functions to which programs often give a list of arrays."""


class Stacking:
    """A function of NumPy's that first stacks its first argument, if that lists sharded arrays.

    It is equal to NumPy's own, since pandas, SciPy and Numba look such functions up in tables.
    """

    __slots__ = ("__dict__",)  # Numba would look for a weak reference, which NumPy's cannot have.
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) in NESTS and _is_stack(args[0]):
            args = operand(args[0], mesh_of(args[0])), *args[1:]
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other == self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return Stacking, (self.__wrapped__,)


def _is_stack(items: Any) -> bool:
    """Whether nested lists hold only arrays of numbers, of which some are sharded."""
    return _holds_numbers(items) and not all_replicated(find_arrays(items, []))


def _holds_numbers(item: Any) -> bool:
    if isinstance(item, NESTS):
        return all(map(_holds_numbers, item))
    return type(item) in (DistArray, np.ndarray) and item.dtype.kind in "biufc"
