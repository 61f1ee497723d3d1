"""Cut a region of a formula into slabs that are computed one by one, and batch what they read.

Slabs follow from metadata alone, so the bits of a result do too. Batches also depend on how much
memory there is, but decide only how much is read at a time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from distarray.io.sources import Region
from distarray.streaming.formulas import Formula, Need, Stored
from distarray.streaming.rearranging import place_in

SLAB_BYTES = 4 << 20
"""The largest array that computing a slab makes, if the formula can be cut that finely."""

_BATCH_SLABS = 4
"""How many slabs' worth of long runs are read at a time."""
_KEPT_BATCH_SLABS = 32
"""Ranks wait for each other after each batch, and what is kept is mostly at hand already."""
_PIECES_TRIED = 64


class Slab:
    """A region of a formula, with the steps that compute it, each after those that it needs."""

    def __init__(self, formula: Formula, region: Region) -> None:
        self.region = region
        self._places: dict[Need, int] = {}
        self._inputs: list[list[int]] = []
        self._visit((formula, region))
        self.reads = [need for need in self._places if _is_read(need[0])]
        self.bytes_read = Counter[Formula]()
        for need in self.reads:
            self.bytes_read[need[0]] += nbytes_of(need)
        self.cost = max([*map(nbytes_of, self._places), *self.bytes_read.values()])
        """The bytes of the largest step, or of all that is read of one array."""

    def _visit(self, need: Need) -> int:
        if (place := self._places.get(need)) is None:
            formula, region = need
            inputs = [] if _is_read(formula) else list(map(self._visit, formula.needs(region)))
            place = self._places[need] = len(self._inputs)
            self._inputs.append(inputs)
        return place

    def compute(self, read: Mapping[Need, Any]) -> Any:
        """The slab's values, given those of its `reads`."""
        last_use = {k: place for place, inputs in enumerate(self._inputs) for k in inputs}
        values: list[Any] = []
        for place, (need, inputs) in enumerate(zip(self._places, self._inputs)):
            if need in read:
                # How a sum rounds depends on strides, and those of a piece depend on its batch.
                values.append(np.asarray(read[need], order="C"))
            else:
                values.append(need[0].compute(need[1], *[values[k] for k in inputs]))
            for k in inputs:
                if last_use[k] == place:
                    values[k] = None
        return values[-1]


def _is_read(formula: Formula) -> bool:
    return formula.kept is not None or isinstance(formula, Stored)


def nbytes_of(need: Need) -> int:
    """The size of its values."""
    return prod(map(len, need[1])) * need[0].dtype.itemsize


def cut(formula: Formula, region: Region, limit: int = 0) -> Iterator[Slab]:
    """Slabs that fill `region`, in ascending order. They may take `limit` bytes if that is more."""
    waiting = [Slab(formula, region)] if all(region) else []
    while waiting:
        slab = waiting.pop()
        for halves in _halvings(formula, slab.region) if slab.cost > max(limit, SLAB_BYTES) else ():
            first, second = (Slab(formula, half) for half in halves)
            if min(first.cost, second.cost) < 0.8 * slab.cost:
                waiting += second, first
                break
        else:
            yield slab


def _halvings(formula: Formula, region: Region) -> Iterator[tuple[Region, Region]]:
    """The best come first: between chunks rather than through them, and across the slowest axis."""
    axes = sorted(range(len(region)), key=lambda axis: -formula.grains[axis].step)
    for chunk in (formula.chunk, (1,) * len(region)):
        for axis in axes:
            start, stop, n = region[axis].start, region[axis].stop, chunk[axis]
            middle = (start // n + -(-stop // n)) // 2 * n
            if start < middle < stop:
                before, after = region[:axis], region[axis + 1 :]
                yield (
                    (*before, range(start, middle), *after),
                    (*before, range(middle, stop), *after),
                )


@dataclass
class Batch:
    """Slabs whose reads are made together, as few and large pieces."""

    slabs: list[Slab] = field(default_factory=list)
    pieces: dict[Formula, list[Region]] = field(default_factory=dict)
    nbytes: int = 0
    _homes: dict[Need, int] = field(default_factory=dict)
    """For each read, which of its formula's pieces holds it."""

    def add(self, slab: Slab) -> None:
        """Grow a piece to hold each read of `slab`, where that reads nothing in vain."""
        self.slabs.append(slab)
        for need in slab.reads:
            formula, region = need
            pieces = self.pieces.setdefault(formula, [])
            for k in range(len(pieces))[: -_PIECES_TRIED - 1 : -1]:
                if (both := _union(pieces[k], region)) is not None:
                    self.nbytes -= nbytes_of((formula, pieces[k]))
                    pieces[k] = both
                    break
            else:
                k = len(pieces)
                pieces.append(region)
            self.nbytes += nbytes_of((formula, pieces[k]))
            self._homes[need] = k

    def values_for(self, slab: Slab, found: Mapping[Formula, list[Any]]) -> dict[Need, Any]:
        """What `slab` reads, given the values of all pieces."""
        values = {}
        for need in slab.reads:
            formula, k = need[0], self._homes[need]
            values[need] = found[formula][k][place_in(self.pieces[formula][k], need[1])]
        return values

    def reads_well(self) -> bool:
        """Whether it takes nothing from files but long runs of whole chunks."""
        return all(
            _is_long_run(formula, region)
            for formula, pieces in self.pieces.items()
            if formula.kept is None
            for region in pieces
        )


def _union(a: Region, b: Region) -> Region | None:
    """The elements of both, if they form a region."""
    outside = [k for k, (x, y) in enumerate(zip(a, b)) if not _holds(x, y)]
    if not outside:
        return a
    k = outside[0]
    x, y = a[k], b[k]
    touching = x.step == y.step == 1 and x.start <= y.stop and y.start <= x.stop
    if not touching or a[:k] + a[k + 1 :] != b[:k] + b[k + 1 :]:
        return None
    return (*a[:k], range(min(x.start, y.start), max(x.stop, y.stop)), *a[k + 1 :])


def _holds(x: range, y: range) -> bool:
    return y[0] in x and y[-1] in x and (len(y) == 1 or y.step % x.step == 0)


def _is_long_run(formula: Formula, region: Region) -> bool:
    run, has_gaps = formula.dtype.itemsize, False
    for axis in sorted(range(len(region)), key=lambda axis: formula.grains[axis].step):
        indices, length = region[axis], formula.shape[axis]
        if indices[-1] + 1 != length and (indices[-1] + 1) % formula.chunk[axis]:
            return False
        run *= 1 if has_gaps else len(indices)
        has_gaps |= len(indices) < length
    return 2 * run >= SLAB_BYTES


def batches(slabs: Iterable[Slab], most_bytes: int) -> Iterator[Batch]:
    """Short runs and parts of chunks are dear to read, so they are put off until they add up."""
    batch = Batch()
    for slab in slabs:
        batch.add(slab)
        reads_files = any([formula.kept is None for formula in batch.pieces])
        enough = (_BATCH_SLABS if reads_files else _KEPT_BATCH_SLABS) * SLAB_BYTES
        is_enough = batch.nbytes >= enough and batch.reads_well()
        if is_enough or batch.nbytes >= most_bytes:
            yield batch
            batch = Batch()
    if batch.slabs:
        yield batch
