"""Run through a formula: each rank computes its slabs, while a thread reads the next ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.backends.buffers import release_buffers
from distarray.comm.agreement import from_all, from_root, together
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import placed_blocks
from distarray.io import transfer
from distarray.io.errors import FileFormatError
from distarray.io.handles import keeping_open
from distarray.io.memory import check_room, room
from distarray.io.progress import progress
from distarray.io.sources import Region, read_array, region_of
from distarray.layout.box_layout import Layout, box_layout
from distarray.layout.boxes import Box, extents, volume
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.viewing import views
from distarray.settings import config
from distarray.streaming import slabs
from distarray.streaming.formulas import Formula, Stored, whole_region
from distarray.streaming.rearranging import place_in
from distarray.streaming.slabs import Batch, Slab

_KEPT_SHARE, _BATCH_SHARE = 3, 8
"""A variable is kept if it takes a third of the room, and a batch may take an eighth."""
_MOST_BATCH_SLABS = 256
_REUSED_SLABS = 7

_kept: WeakSet[Stored] = WeakSet()


def _room(mesh: DeviceMesh) -> int:
    return room(mesh, sum([leaf.kept.local_nbytes for leaf in _kept if leaf.kept is not None]))


def name_of(formula: Formula) -> str:
    """What `formula` is, for a message."""
    if isinstance(formula, Stored):
        return formula.source.name
    return f"an array made from {formula.files[0].source.name}" if formula.files else "an array"


def keep_what_fits(mesh: DeviceMesh, formula: Formula, besides: int = 0) -> None:
    """Read in the variables of which `formula` needs most, if they fit `besides` other bytes."""
    for leaf, nbytes in Slab(formula, whole_region(formula.shape)).bytes_read.items():
        if not isinstance(leaf, Stored) or leaf.kept is not None or 2 * nbytes <= leaf.nbytes:
            continue
        if _KEPT_SHARE * leaf.layout.largest * leaf.dtype.itemsize <= _room(mesh) - besides:
            leaf.kept = _read_whole(mesh, leaf)
            _kept.add(leaf)


def _read_whole(mesh: DeviceMesh, leaf: Stored) -> DistArray:
    with _naming_changes(mesh, leaf):
        array = read_array(leaf.source, mesh, leaf.layout)
    verify(mesh, leaf)
    return array


def verify(mesh: DeviceMesh, formula: Formula) -> None:
    """Raise on all ranks if a file that `formula` reads has changed. Call it after the reading."""
    reads = Slab(formula, whole_region(formula.shape)).reads
    leaves = {leaf: None for leaf, _ in reads if isinstance(leaf, Stored) and leaf.kept is None}
    stamps = [stamp for leaf in leaves for stamp in leaf.stamps]
    if stamps:
        from_root(mesh._transport, lambda: [stamp.verify() for stamp in stamps])


@contextmanager
def _naming_changes(mesh: DeviceMesh, formula: Formula) -> Iterator[None]:
    """Around a collective read. A file that has been replaced may look corrupt, which it is not."""
    try:
        yield
    except FileFormatError:
        verify(mesh, formula)
        raise


def run(
    mesh: DeviceMesh, own: Iterable[Slab], take: Callable[[Region, Any], object], formula: Formula
) -> None:
    """Hand `take` the region and the values of each of this rank's `own` slabs of `formula`.

    Collective, and so are errors. `take` must send nothing and open no file.
    """
    group, most = mesh._transport, max(_room(mesh) // _BATCH_SHARE, slabs.SLAB_BYTES)
    waiting = slabs.batches(own, min(most, _MOST_BATCH_SLABS * slabs.SLAB_BYTES))
    kept = list(_kept_in(formula, {}))
    # Once glibc has freed a block of this size, it reuses the temporaries of one slab for the next.
    # Otherwise it returns them to the system, and each slab starts with page faults.
    np.empty(min(_REUSED_SLABS * slabs.SLAB_BYTES, 2 * most), np.uint8)
    with _naming_changes(mesh, formula), ExitStack() as stack:
        stack.enter_context(config.override(pool_limit=min(config.pool_limit, most)))
        stack.enter_context(keeping_open())
        reader = stack.enter_context(ThreadPoolExecutor(1, "distarray-reader"))

        def start() -> tuple[Batch, Callable[[], dict[Formula, list[Any]]]]:
            batch = next(waiting, Batch())
            return batch, reader.submit(copy_context().run, _read_files, batch).result

        with together(group):
            batch, arrival = start()
        while any(wishes := from_all(group, partial(_wishes, batch, kept))):
            found = {}
            for k, each in enumerate(kept):
                found[each] = _fetch(each, [wish[k] if wish else [] for wish in wishes])
            with together(group):
                found |= arrival()
                done, (batch, arrival) = batch, start()
                for slab in done.slabs:
                    take(slab.region, slab.compute(done.values_for(slab, found)))
        with together(group):  # No rank goes on while another has a file locked.
            stack.close()


def _kept_in(formula: Formula, seen: dict[Formula, None]) -> Iterator[Formula]:
    if formula not in seen:
        seen[formula] = None
        if formula.kept is not None:
            yield formula
        else:
            for operand in formula.operands:
                yield from _kept_in(operand, seen)


def _wishes(batch: Batch, kept: Sequence[Formula]) -> dict[int, list[Region]] | None:
    """What this rank needs of each kept array; None once it has no slabs left."""
    wishes = {k: batch.pieces.get(each, []) for k, each in enumerate(kept)}
    return (wishes or {0: []}) if batch.slabs else None


def _read_files(batch: Batch) -> dict[Formula, list[Any]]:
    found: dict[Formula, list[Any]] = {}
    for leaf, regions in batch.pieces.items():
        if isinstance(leaf, Stored) and leaf.kept is None:
            order: Any = "F" if leaf.source.fortran else "C"
            found[leaf] = [np.empty(list(map(len, each)), leaf.dtype, order) for each in regions]
            for region, out in zip(regions, found[leaf]):
                leaf.source.read(region, out)
    return found


def _fetch(formula: Formula, wanted: Sequence[Sequence[Region]]) -> list[Any]:
    """This rank's regions of a kept array, given those of all ranks. Collective."""
    x, values = formula.kept, dict[Region, Any]()
    assert x is not None

    def lattice(region: Region) -> Region:
        """The strided view of the array in which `region` is a box."""
        steps = [indices.step if len(indices) > 1 else 1 for indices in region]
        return tuple([range(r[0] % step, n, step) for r, step, n in zip(region, steps, x.shape)])

    for selection in {lattice(region): None for own in wanted for region in own}:
        chosen = [[region for region in own if lattice(region) == selection] for own in wanted]
        boxes = [
            [tuple([(s.start, s.stop) for s in place_in(selection, each)[:-1]]) for each in own]
            for own in chosen
        ]
        view = views.select(x, selection)
        blocks = fetch(view, box_layout(x._mesh._shape, view.shape, boxes))
        values.update(zip(chosen[x._mesh._rank], blocks))
    return [values[region] for region in wanted[x._mesh._rank]]


def fill(
    mesh: DeviceMesh,
    formula: Formula,
    targets: Sequence[tuple[Box, Any]],
    advance: Callable[[int], object] = int,
) -> None:
    """Write the values in each of this rank's boxes to its NumPy array. Collective."""
    homes: dict[Region, Any] = {}

    def own() -> Iterator[Slab]:
        for box, out in targets:
            for slab in slabs.cut(formula, region := region_of(box)):
                homes[slab.region] = out[place_in(region, slab.region)]
                yield slab

    def take(region: Region, values: Any) -> None:
        homes.pop(region)[...] = values
        advance(prod(map(len, region)))

    run(mesh, own(), take, formula)


def tiles(
    mesh: DeviceMesh, formula: Formula, rounds: Iterable[Sequence[Box]]
) -> Iterator[list[Any]]:
    """For each round, the values in this rank's boxes. Collective."""
    for boxes in rounds:
        parts = [np.empty(extents(box), formula.dtype) for box in boxes]
        fill(mesh, formula, list(zip(boxes, parts)))
        yield parts
    verify(mesh, formula)


def read_in(mesh: DeviceMesh, formula: Formula, layout: Layout) -> DistArray:
    """A new array with the values of `formula`. Collective; all raise if it would not fit."""
    if isinstance(formula, Stored) and formula.layout is layout:
        array, formula.kept = formula.kept, None
        if array is not None:
            return array
        _make_room(mesh, formula, layout)
        return _read_whole(mesh, formula)
    _make_room(mesh, formula, layout)
    result = empty(mesh, layout, formula.dtype)
    if not formula.size:
        return result
    keep_what_fits(mesh, formula, layout.largest * formula.dtype.itemsize)
    label = f"computing {name_of(formula)}"
    if formula.nbytes > slabs.SLAB_BYTES and transfer.shares_chunks(result, formula.chunk):
        with progress(label, result.size, mesh._rank) as advance:
            rounds = list(transfer.even_rounds(result, formula.chunk))
            own = tiles(mesh, formula, [tiles_of[mesh._rank] for tiles_of in rounds])
            for parts, tiles_of in zip(own, rounds, strict=True):
                transfer.spread(result, tiles_of, parts)
                advance(sum([volume(box) for boxes in tiles_of for box in boxes]))
        return result
    blocks = placed_blocks(result)
    with progress(label, sum([block.size for _, block in blocks]), mesh._rank) as advance:
        fill(mesh, formula, blocks, advance)
    verify(mesh, formula)
    return result


def _make_room(mesh: DeviceMesh, formula: Formula, layout: Layout) -> None:
    """Variables are kept only while nothing else needs their memory."""
    try:
        check_room(name_of(formula), mesh, layout, formula.dtype)
    except MemoryError:
        for leaf in list(_kept):
            if leaf.kept is not None and leaf.kept._mesh._transport is mesh._transport:
                leaf.kept = None
        release_buffers()
    else:
        return
    check_room(name_of(formula), mesh, layout, formula.dtype)
