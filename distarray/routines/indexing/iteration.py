"""``nditer`` and ``ndenumerate``. NumPy's own would visit a gathered copy, and miss writes."""

from typing import Any, Self

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.registry import CREATORS
from distarray.errors import UnsupportedError
from distarray.graph.links import version_of
from distarray.layout.strides import memory_order
from distarray.primitives.movement.gathering import check_gather


def _laid_out_as(x: DistArray, values: Any) -> Any:
    """`values`, with axes in the order and directions in memory that NumPy would give `x`."""
    order = memory_order(x.shape, x._strides)
    flips = (*[slice(None, None, -1 if step < 0 else 1) for step in x.strides], ...)
    return values[flips].transpose(order).copy().transpose(np.argsort(order))[flips]


def _numbers(x: DistArray) -> Any:
    """The number in C order of each element of `x`."""
    check_gather(x.size * np.dtype(np.intp).itemsize, "nditer")
    return np.arange(x.size).reshape(x.shape)


class _Visitor:
    """Has NumPy's `iterator` visit the numbers of the `spread` operands' elements; yields views."""

    def __init__(self, iterator: Any, spread: dict[int, DistArray]) -> None:
        self._iterator, self._spread = iterator, spread

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    @property
    def operands(self) -> tuple[Any, ...]:
        return tuple([self._spread.get(k, x) for k, x in enumerate(self._iterator.operands)])

    @property
    def value(self) -> Any:
        return self[0] if self.nop == 1 else tuple([self[k] for k in range(self.nop)])

    def __getitem__(self, k: int) -> Any:
        item, x = self._iterator[k], self._spread.get(k % self.nop)
        return item if x is None else x[(*np.unravel_index(item, x.shape), ...)]

    def __setitem__(self, k: int, value: Any) -> None:
        self[k][...] = value

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        next(self._iterator)
        return self.value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def nditer(
    op: Any, flags: Any = None, op_flags: Any = None, op_dtypes: Any = None, *args: Any, **kw: Any
) -> Any:
    """As ``numpy.nditer``. Collective; to write to a sharded array, it yields views of elements."""
    operands = list(op) if isinstance(op, (list, tuple)) else [op]
    spread = {
        k: x
        for k, x in enumerate(operands)
        if isinstance(x, DistArray) and not (x._layout.replicated and x.device == "cpu")
    }
    nested = op_flags and not isinstance(op_flags[0], str)
    modes = op_flags if nested else [op_flags or ()] * len(operands)
    writes = any(
        [{"readwrite", "writeonly"} & {*own} for k, own in enumerate(modes) if k in spread]
    )
    if writes and (op_dtypes is not None or {"external_loop", "common_dtype"} & {*(flags or ())}):
        raise UnsupportedError(
            "nditer can write to a sharded or GPU array only one element at a time and in its "
            "own dtype; drop external_loop, common_dtype and op_dtypes, or use distarray.vectorize"
        )
    if writes and any([x is None for x in operands]):
        raise UnsupportedError("nditer cannot allocate one output while it writes to a sharded one")
    for k, x in spread.items():
        operands[k] = _laid_out_as(x, _numbers(x) if writes else np.asarray(x))
    iterator = np.nditer(operands, flags, op_flags, op_dtypes, *args, **kw)
    return _Visitor(iterator, spread) if writes else iterator


def ndenumerate(arr: Any) -> Any:
    """As ``numpy.ndenumerate``. Collective: it gathers, and after a write fetches each element."""
    if not isinstance(arr, DistArray) or arr._layout.replicated:
        return np.ndenumerate(arr)
    version = version_of(arr)
    return (
        (index, value if version_of(arr) == version else np.asarray(arr[index])[()])
        for index, value in np.ndenumerate(arr)
    )


CREATORS.update(nditer=nditer, ndenumerate=ndenumerate)
