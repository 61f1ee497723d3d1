"""Compaction: each rank selects from its own block, and the result stays as uneven as it falls.

A mask covers the first axes of its array. Only the very first may be cut, so that each block is
one run in C order; a mesh dimension that cuts another is moved, by all-to-all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.backends import loops, masking
from distarray.backends.host import HOST, Block
from distarray.graph import queue
from distarray.graph.selections import assign_in_one_pass, select_later
from distarray.graph.sharded import A, Sharded, assemble, blocks_of, grid_of, placed_blocks
from distarray.graph.storage import check_writeable, writing
from distarray.layout.caches import cached, charge
from distarray.layout.grid import (
    GridLayout,
    sized_split,
)
from distarray.layout.plans.alignment import plan_alignment
from distarray.layout.plans.views import permuted_layout, projected_layout, rescaled_layout
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.viewing.reshaping import reshape
from distarray.primitives.viewing.views import permute

_FEW_ROWS = 16
"""Up to one row in so many, those that a mask selects are quicker written one by one."""


def cut_lengths(like: Sharded, layout: GridLayout, own: int) -> Any:
    """How many items each cut of the first axis yields, given this rank's `own`. Collective."""
    mesh, split = like._mesh, layout.splits[0]
    if not layout.owners and len(split.dims) < 2:
        return mesh._group(split.dims).tabulate([own]).ravel()
    owners = dict(layout.owners)
    dims = tuple(sorted([*split.dims, *owners]))
    counts = mesh._group(dims).tabulate([own])
    counts = counts.reshape([mesh._shape[dim] for dim in dims])
    counts = counts[(*[owners.get(dim, slice(None)) for dim in dims], ...)]
    return counts.transpose([sorted(split.dims).index(dim) for dim in split.dims]).ravel()


def compacted_layout(layout: GridLayout, depth: int, lengths: Any) -> GridLayout:
    """`layout` with its first `depth` axes made one, whose cuts have `lengths`."""
    return _compacted(layout, depth, np.asarray(lengths, np.int64).tobytes())


@cached
def _compacted(layout: GridLayout, depth: int, counts: bytes) -> GridLayout:
    """A statement tends to use its mask several times."""
    first, lengths = layout.splits[0], np.frombuffer(counts, np.int64)
    charge(len(counts))
    return layout.replace(
        shape=(int(lengths.sum()), *layout.shape[depth:]),
        splits=[sized_split(lengths, first.dims, first.cuts.order), *layout.splits[depth:]],
    )


def _outcome(
    layout: GridLayout, chooser: A, count: Callable[[Block], Any]
) -> tuple[GridLayout, list[Block]]:
    """The layout of what `chooser` yields of an array with `layout`, and its part on this rank."""
    depth = len(chooser._layout.shape)
    blocks = fetch(chooser, _leading(layout, depth) if depth < len(layout.shape) else layout)
    if chooser._layout.replicated:
        lengths = [int(count(chooser._block[start:stop])) for start, stop in layout.splits[0].cuts]
    else:
        lengths = cut_lengths(chooser, layout, int(count(blocks[0])) if blocks else 0)
    return compacted_layout(layout, depth, lengths), blocks


def _in_runs(x: A, chooser: A) -> tuple[A, A]:
    """`x` with only the first of `chooser`'s axes cut. If it is too short, both are flattened."""
    if x._layout is chooser._layout and lies_in_runs(x, len(x._layout.shape)):
        return x, chooser
    same, x = x is chooser, gridded(x)
    chooser = x if same else gridded(chooser)
    inner = range(1, chooser.ndim)
    if x.shape[0] < x._mesh.size and (grid_of(x).dims_of(inner) or grid_of(chooser).dims_of(inner)):
        x = reshape(x, (chooser.size, *x.shape[chooser.ndim :]), copy=True)
        chooser = x if same else reshape(chooser, (chooser.size,), copy=True)
        inner = range(0)
    labels, grids = tuple(range(x.ndim)), (grid_of(x), grid_of(chooser))
    _, wanted = plan_alignment(grids, (labels, labels[: chooser.ndim]), labels, frozenset(inner))
    x = arranged(x, wanted[0])
    return x, x if same else chooser


def compress(x: A, mask: A) -> A:
    """``x[mask]``."""
    x, mask = _in_runs(x, mask)
    xp = x._mesh._backend.xp
    queue.store(x, mask)  # The mask is often computed from `x`.
    layout, masks = _outcome(grid_of(x), mask, xp.count_nonzero)
    if (result := select_later(x, mask, layout)) is not None:
        return result
    blocks = [masking.compress(block, chosen) for block, chosen in zip(blocks_of(x), masks)]
    return assemble(type(x), x._mesh, layout, blocks, x.dtype)


def nonzero(x: A) -> list[A]:
    """The indices of the non-zero elements of `x`, in C order: an array for each axis."""
    rows, xp = _in_runs(x, x)[0], x._mesh._backend.xp
    found: list[Block] = []
    for box, block in placed_blocks(rows):
        found = masking.nonzero(block)
        if box[0][0]:
            found[0] += box[0][0]
        if rows.ndim < x.ndim:
            found = list(xp.unravel_index(found[0], x.shape)) if x.size else found * x.ndim
    lengths = cut_lengths(x, grid_of(rows), len(found[0]) if found else 0)
    layout = compacted_layout(grid_of(rows), rows.ndim, lengths)
    index = np.dtype(np.intp)
    return [assemble(type(x), x._mesh, layout, found[k : k + 1], index) for k in range(x.ndim)]


def repeat(x: A, counts: A | int, axis: int) -> A:
    """`x` with each entry along `axis` there `counts` times, none of them negative."""
    order = (axis, *range(axis), *range(axis + 1, x.ndim))
    back = tuple(map(order.index, range(x.ndim)))
    x = gridded(permute(x, order))
    if isinstance(counts, int):
        layout = rescaled_layout(x._layout, (x.shape[0] * counts, *x.shape[1:]))
        parts: list[Any] = [counts]
    else:
        x, counts = _in_runs(x, counts)
        layout, parts = _outcome(grid_of(x), counts, x._mesh._backend.xp.sum)
    blocks = [
        loops.repeat(block.transpose(back), part, axis) for block, part in zip(blocks_of(x), parts)
    ]
    return assemble(type(x), x._mesh, permuted_layout(layout, back), blocks, x.dtype)


def lies_in_runs(x: Sharded, depth: int) -> bool:
    """Whether `expand` can write to `x` through a mask of `depth` axes."""
    return _is_cut_in_runs(x._layout, depth)


@cached
def _is_cut_in_runs(layout: Any, depth: int) -> bool:
    is_grid = isinstance(layout, GridLayout) and not layout.partial
    return is_grid and not layout.dims_of(range(1, depth))


def fill_few_rows(x: Sharded, mask: Sharded, row: Sharded) -> bool:
    """``x[mask] = row``, if that is local and quicker than a pass over all. Ranks may differ."""
    layout, depth = x._layout, mask.ndim
    if not (x._mesh._backend is HOST and row._layout.replicated and isinstance(layout, GridLayout)):
        return False
    if layout.partial or layout.dims_of(range(depth, x.ndim)) or layout.largest < queue.large:
        return False
    if mask._layout is not _leading(layout, depth):
        return False
    if not 0 < np.count_nonzero(chosen := mask._block) * _FEW_ROWS < chosen.size:
        return False
    key, values = tuple(masking.nonzero(chosen)), row._block.copy()
    with writing(x):
        x._block[key] = values
    return True


@cached
def _leading(layout: GridLayout, depth: int) -> GridLayout:
    """That of a mask which covers `depth` axes of an array with `layout`."""
    return layout.replace(shape=layout.shape[:depth], splits=layout.splits[:depth])


def expand(x: A, mask: A, fit: Callable[[int], A]) -> None:
    """``x[mask] = fit(count)``, which has the dtype of `x` and all the axes of ``x[mask]``."""
    check_writeable(x)
    backend = x._mesh._backend
    layout, masks = _outcome(grid_of(x), gridded(mask), backend.xp.count_nonzero)
    value = gridded(fit(layout.shape[0]))
    if value._layout is layout and assign_in_one_pass(x, mask, value):
        return
    parts = fetch(value, projected_layout(layout, value.shape))
    with writing(x):
        for block, *read in zip(blocks_of(x), masks, parts):
            chosen, part = (backend.copy(s) if backend.may_overlap(s, block) else s for s in read)
            masking.expand(block, chosen, part)
