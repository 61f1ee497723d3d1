"""Give all ranks one element of a sharded array. In a loop with a fixed stride, fetch ahead.

Ranks fetch ahead only if none has ever lent its block to the program, which could change it unseen.
They stop at the first write.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import add, index, sub
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.errors import StaleViewError
from distarray.graph.links import Link, version_of
from distarray.graph.loans import is_on_loan
from distarray.graph.storage import storage_of
from distarray.layout.grid import replicated_layout

_STREAK, _BATCH = 8, 512


@dataclass(slots=True)
class Walk:
    """The latest elements that were read from one version of an array.

    It belongs to the array, since which arrays share a storage can differ between ranks.
    """

    state: object
    """Its layout and version."""
    layout: Any
    """That of each element."""
    last: tuple[int, ...]
    step: tuple[int, ...] = ()
    streak: int = 0
    ahead: list[tuple[tuple[int, ...], Block]] = field(default_factory=list)
    """The indices and elements that lie further along, the nearest last."""


def _state(x: Any) -> object:
    return x._layout, version_of(x)


def _scalar_layout(x: Any) -> Any:
    return replicated_layout(x._mesh._shape, ())


def iterate(x: Any) -> Iterator[Any]:
    """``x[0]``, ``x[1]`` and so on, each as it is when the loop gets there."""
    if x.ndim == 1 and not x._layout.replicated:
        x._walk = Walk(_state(x), _scalar_layout(x), (-1,), (1,), _STREAK - 1)
    yield from map(x.__getitem__, range(len(x)))


def element_ahead(x: Any, key: Any) -> Any:
    """``x[key]`` if it is the next that was fetched ahead, and is still valid; else None."""
    storage = x._storage
    walk, at = x._walk, key if type(key) is tuple else (key,)
    if not walk.ahead or storage.lendings or storage.pending:
        return None
    for item in at:
        if type(item) is not int:
            return None
    if at != walk.ahead[-1][0] or walk.state != (x._layout, storage.version):
        return None
    walk.last, block = walk.ahead.pop()
    walk.streak += 1
    result = x._make(x._mesh, walk.layout, block)
    result._scalar = True
    return result


def shared_element(x: Any, key: Any, own: Block | None, holder: int) -> Block:
    """``x[key]``, which is `own` on the ranks that hold it, and None on the others."""
    storage, mesh = storage_of(x), x._mesh
    at = tuple(map(index, key)) if type(key) is tuple else (index(key),)
    walk, state = x._walk, _state(x)
    if walk is None or walk.state != state:
        walk = x._walk = Walk(state, _scalar_layout(x), at)
    elif at == tuple(map(add, walk.last, walk.step)):
        walk.streak += 1
    else:
        walk.step, walk.streak, walk.ahead = tuple(map(sub, at, walk.last)), 0, []
    walk.last = at
    # A reshape can be a view on one rank and linked on another, so links must not decide this.
    stored = storage.pending is None or isinstance(storage.pending, Link)
    if walk.streak % _BATCH == _STREAK and any(walk.step) and stored:
        walk.ahead = _read_ahead(x, at, walk.step) if mesh._backend is HOST else []
    if walk.ahead:
        value = walk.ahead.pop()[1]
        if storage.lendings and own is not None and own.tobytes() != value.tobytes():
            raise StaleViewError(
                "an array was written through to_local() inside a loop over its elements, which "
                "other ranks cannot see; call to_local() once before the loop"
            )
        return value
    value = mesh._backend.empty((), x.dtype) if own is None else mesh._backend.adopt(own)
    mesh._group(x._layout.dividing_dims).broadcast([value], holder, mesh._backend)
    return value


def _read_ahead(x: Any, start: tuple[int, ...], step: tuple[int, ...]) -> list[Any]:
    ends = [(n - 1 if k > 0 else -n, at, k) for n, at, k in zip(x.shape, start, step) if k]
    count = min(_BATCH, *[(end - at) // k + 1 for end, at, k in ends])
    asked, block = np.arange(count)[:, None] * step + start, x._block
    # Each rank sets the bits of the elements that it has, and the last word if it has lent any.
    words = np.zeros(-(-count * x.dtype.itemsize // 8) + 1, np.int64)
    words[-1] = x._storage.lendings or is_on_loan(id(HOST.root(block)))
    values = words.view(np.uint8)[: count * x.dtype.itemsize].view(x.dtype)
    for box in x._layout.boxes(x._mesh._rank):
        path = asked % x.shape - [first for first, _ in box]
        mine = ((path >= 0) & (path < block.shape)).all(1)
        values[mine] = block[tuple(path[mine].T)]
    x._mesh._transport.all_reduce(words, "or", HOST)
    if words[-1]:
        return []
    return [(tuple(at), values[k, ...].copy()) for k, at in enumerate(asked.tolist())][::-1]
