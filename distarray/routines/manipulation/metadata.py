"""Functions that look at shapes, dtypes and where blocks lie, but not at elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import map_nested
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.primitives.viewing.sharing import share_memory


def _on_proxies(function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(value: Any) -> Any:
        return proxy(value) if isinstance(value, DistArray) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: stand_in(value) for name, value in kwargs.items()}
        return function(*map_nested(stand_in, args), **keywords)

    return call


for _function in (
    np.can_cast,
    np.common_type,
    np.diag_indices_from,
    np.einsum_path,
    np.iscomplexobj,
    np.isrealobj,
    np.ndim,
    np.result_type,
    np.shape,
    np.size,
):
    routine(_function, metadata=True)(_on_proxies(_function))


@routine(np.min_scalar_type, metadata=True)
def min_scalar_type(a: DistArray, /) -> Any:
    return a.dtype if a.ndim else np.min_scalar_type(np.asarray(a))


@routine(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    # ``np.asarray(x)`` is read-only where NumPy's would share memory. Libraries ask this to learn
    # whether they must copy it before they write.
    if any([isinstance(x, np.ndarray) and not x.flags.writeable and x.size for x in (a, b)]):
        return True
    return share_memory(arrays(a, b), exactly=False)


@routine(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    return share_memory(arrays(a, b), exactly=max_work != 0)
