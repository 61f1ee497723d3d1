"""Loop over the first axis. The elements of a vector are fetched many at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distarray.backends.host import HOST
from distarray.errors import StaleViewError
from distarray.graph.loans import is_on_loan
from distarray.graph.sharded import Sharded, placed_blocks
from distarray.graph.storage import storage_of
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.settings import CHECK

_BATCH = 256


def iterate(x: Any) -> Iterator[Any]:
    """``x[0]``, ``x[1]`` and so on, each as it is when the loop gets there."""
    layout, start = x._layout, 0
    spread = type(layout) is GridLayout and layout.sharded_axes and not layout.partial
    numbers = x.ndim == 1 and x.dtype.kind in "biufc" and x._mesh._backend is HOST
    if spread and numbers and not CHECK and not (storage := storage_of(x)).pending:
        version, scalar = storage.version, replicated_layout(x._mesh._shape, ())
        for value in _read_ahead(x, lambda: (x._storage, storage.version) == (storage, version)):
            element = x._make(x._mesh, scalar, np.asarray(value))
            element._scalar, start = True, start + 1
            yield element
    yield from map(x.__getitem__, range(start, len(x)))


def _read_ahead(x: Sharded, unchanged: Any) -> Iterator[Any]:
    """The first elements, for as long as the program can be seen not to write to `x`."""
    layout: Any = x._layout
    group, ((((low, high),), block),) = x._mesh._group(layout.dividing_dims), _own(x)
    for start in range(0, x.size, _BATCH):
        if not unchanged():
            return
        own, lent = block[max(start - low, 0) : max(start + _BATCH - low, 0)], _is_lent(block)
        parts = group.all_gather_objects((low, own.tobytes(), lent))
        if any([lent for *_, lent in parts]):
            return
        values = np.frombuffer(b"".join([data for _, data, _ in sorted(parts)]), x.dtype)
        for k, value in enumerate(values, start):
            if not unchanged():
                return
            if low <= k < high and block[k - low].tobytes() != value.tobytes():
                raise StaleViewError(
                    "an array was written through to_local() inside a loop over its elements, "
                    "which other ranks cannot see; call to_local() before the loop, or index it"
                )
            yield value


def _own(x: Sharded) -> list[tuple[Any, Any]]:
    return placed_blocks(x) or [(((0, 0),), x._block)]


def _is_lent(block: Any) -> bool:
    return is_on_loan(id(HOST.root(block)))
