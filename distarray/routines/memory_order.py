"""Give a result the memory order that NumPy's has, which decides if ``ravel`` is a view of it."""

from typing import Any

from distarray.arrays.array import DistArray
from distarray.graph.sharded import with_strides
from distarray.layout.strides import Strides, fortran_strides, is_fortran, result_strides


def strides_for(order: str | None, x: DistArray) -> Strides:
    """The strides that NumPy gives a copy of `x` made in `order`."""
    order = (order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order == "F" or (order == "A" and x._strides and is_fortran(x.shape, x._strides)):
        return fortran_strides(x.shape)
    if order == "K" and x._strides:
        return result_strides(x.shape, ((x.shape, x._strides),))
    return None


def lies_in(order: str | None, x: DistArray) -> bool:
    """Whether `x` needs no copy to be in `order`."""
    letter = (order or "K").upper()
    return letter == "K" or x.flags[letter if letter in "CF" else "FORC"]


def c_ordered(fresh: Any) -> Any:
    """`fresh`, or a copy if it is a view or lies in another order than C's."""
    is_right = not isinstance(fresh, DistArray) or (fresh._base is None and not fresh._strides)
    return fresh if is_right else fresh.copy()


def fortran_if(x: DistArray, fresh: DistArray) -> DistArray:
    """`fresh` in Fortran order if `x` is, else in C order."""
    if x._strides and is_fortran(x.shape, x._strides):
        owner = fresh if fresh._base is None else fresh.copy("F")
        return with_strides(owner, fortran_strides(fresh.shape))
    ordered: DistArray = c_ordered(fresh)
    return ordered
