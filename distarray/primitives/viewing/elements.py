"""Give all ranks one element of a sharded array. In a loop with a fixed stride, fetch ahead.

Ranks fetch ahead only if none has ever lent its block to the program, which could change it unseen.
They stop at the first write.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.errors import StaleViewError
from distarray.graph.lineage import call_lineage, lineage_of, run_as
from distarray.graph.links import Link, version_of
from distarray.graph.loans import is_on_loan
from distarray.graph.sharded import is_ready_grid, placed_blocks
from distarray.graph.storage import storage_of
from distarray.layout.grid import replicated_layout

_STREAK, _BATCH, _LONGEST_BATCH = 8, 512, 4096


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
    ahead: list[tuple[tuple[int, ...], Any]] = field(default_factory=list)
    """The indices and elements that lie further along, the nearest last."""


def iterate(x: Any) -> Iterator[Any]:
    """``x[0]``, ``x[1]`` and so on, each as it is when the loop gets there.

    Numbers are NumPy's own scalars, on which the loop's arithmetic is far quicker.
    """
    if x.ndim > 1 or x.dtype.kind not in "biufc":
        yield from map(x.__getitem__, range(len(x)))
        return
    # `quiet` counts the steps since the last write. The more they are, the more is fetched.
    at, quiet, may_batch = 0, _BATCH // _STREAK, not x._layout.replicated
    while at < len(x):
        batch = None
        if may_batch and quiet >= _STREAK:
            batch = _batch_from(x, at, min(_STREAK * quiet, _LONGEST_BATCH))
            may_batch = batch is not None
        layout, version = x._layout, version_of(x)
        for value in [np.asarray(x[at])[()]] if batch is None else batch:
            if x._storage.lendings and batch is not None:
                _check_own(x, at, value)
            yield value
            at, quiet = at + 1, quiet + 1
            if x._layout is not layout or version_of(x) != version:
                quiet = 0
                break


def _batch_from(x: Any, start: int, most: int) -> Any:
    """The next elements of a vector, or None if they cannot be fetched ahead."""
    if not (is_ready_grid(x) and x.dtype.isnative and _is_stored(x)):
        return None
    group, asked = x._mesh._transport, np.arange(start, min(start + most, len(x)))
    code = call_lineage(operator.getitem, (lineage_of(x),), (), group, 2)
    return run_as(code, group, _read_ahead, x, asked[:, None])


def _check_own(x: Any, at: int, value: Any) -> None:
    """Raise if this rank holds element `at` of a vector, and it no longer has that `value`."""
    for ((start, stop),), block in placed_blocks(x):
        if start <= at < stop:
            _require_same(x._mesh._backend.to_host(block[at - start]), value)


def _require_same(own: Any, fetched: Any) -> None:
    if own.tobytes() != fetched.tobytes():
        raise StaleViewError(
            "an array was written through to_local() inside a loop over its elements, which "
            "other ranks cannot see; call to_local() once before the loop"
        )


def _is_stored(x: Any) -> bool:
    # A reshape can be a view on one rank and linked on another, so links must not decide this.
    pending = storage_of(x).pending
    return pending is None or isinstance(pending, Link)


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
    walk.last, value = walk.ahead.pop()
    walk.streak += 1
    result = x._make(x._mesh, walk.layout, np.asarray(value))
    result._scalar = True
    return result


def shared_element(x: Any, key: Any, own: Block | None, holder: int) -> Block:
    """``x[key]``, which is `own` on the ranks that hold it, and None on the others."""
    storage, mesh = storage_of(x), x._mesh
    at = tuple(map(operator.index, key)) if type(key) is tuple else (operator.index(key),)
    walk, state = x._walk, (x._layout, version_of(x))
    if walk is None or walk.state != state:
        walk = x._walk = Walk(state, replicated_layout(mesh._shape, ()), at)
    elif at == tuple(map(operator.add, walk.last, walk.step)):
        walk.streak += 1
    else:
        walk.step, walk.streak, walk.ahead = tuple(map(operator.sub, at, walk.last)), 0, []
    walk.last = at
    is_due = walk.streak % _BATCH == _STREAK and any(walk.step)
    if is_due and mesh._backend is HOST and _is_stored(x):
        walk.ahead = _walk_ahead(x, at, walk.step)
    if walk.ahead:
        value = np.asarray(walk.ahead.pop()[1])
        if storage.lendings and own is not None:
            _require_same(own, value)
        return value
    value = mesh._backend.empty((), x.dtype) if own is None else mesh._backend.adopt(own)
    mesh._group(x._layout.dividing_dims).broadcast([value], holder, mesh._backend)
    return value


def _walk_ahead(x: Any, start: tuple[int, ...], step: tuple[int, ...]) -> list[Any]:
    ends = [(n - 1 if k > 0 else -n, at, k) for n, at, k in zip(x.shape, start, step) if k]
    count = min(_BATCH, *[(end - at) // k + 1 for end, at, k in ends])
    asked = np.arange(count)[:, None] * step + start
    values = _read_ahead(x, asked)
    return [] if values is None else list(zip(map(tuple, asked.tolist()), values))[::-1]


def _read_ahead(x: Any, asked: Any) -> Any:
    """The elements whose indices are the rows of `asked`. None if any rank has lent its block."""
    block, backend, count = x._block, x._mesh._backend, len(asked)
    # Each rank sets the bits of the elements that it has, and the last word if it has lent any.
    words = np.zeros(-(-count * x.dtype.itemsize // 8) + 1, np.int64)
    words[-1] = x._storage.lendings or is_on_loan(id(backend.root(block)))
    values = words.view(np.uint8)[: count * x.dtype.itemsize].view(x.dtype)
    for box in x._layout.boxes(x._mesh._rank):
        path = asked % x.shape - [first for first, _ in box]
        mine = ((path >= 0) & (path < block.shape)).all(1)
        values[mine] = backend.to_host(block[tuple(path[mine].T)])
    x._mesh._transport.all_reduce(words, "or", HOST)
    return None if words[-1] else values
