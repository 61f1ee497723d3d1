"""Passes over blocks too large for the cache, which wait so that they can share one sweep.

The queue hands its steps over as it runs. Whoever then reads or writes a block first has the rows
run that it depends on. For the strip that a neighbour needs, that is a narrow band of each pass, so
messages go out in program order while the interior of many time steps waits. Hold the queue's lock.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from math import prod
from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from distarray.backends import buffers
from distarray.backends.host import HOST, Block
from distarray.backends.insides import other_references
from distarray.graph.belts import belt_for
from distarray.graph.nodes import Node
from distarray.graph.steps import Allocation, Arrival, Launch, Step
from distarray.graph.tokens import Storage
from distarray.graph.wavefront import Front, Lagging, advance, due_rows

large = 12 << 20
"""A pass waits if its result stretches over this many bytes. Below it, the bands cost more."""
slab = 2 << 20
"""About how many bytes of an array a sweep goes through at a time."""

_MOST_PASSES = 24
"""Each one widens the bands, which are run a row at a time."""
_MOST_DROPPED = 3
"""How many blocks of dropped arrays the passes may keep alive, besides their own results."""
_BAND_SHARE = 8
"""For a block that reaches further in than this fraction of its array, all passes are finished."""

passes: list[Lagging] = []
touched: dict[int, tuple[int, int]] = {}
"""The lowest and the highest address that the passes use of each allocation."""
changed: set[int] = set()
"""The allocations that they write to."""
_owners: dict[int, tuple[Callable[[], Any], int]] = {}
"""For each allocation that they did not make: a weak reference to its array, and its bytes."""
_totals: set[int] = set()
"""The allocations of waiting reductions, and of the small results that are computed from them."""
_results: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""The memory that schedules have allocated, by its ``id``."""
observers: list[Callable[[list[Node], float], None]] = []
"""Each is told the nodes of every pass or sweep, and the seconds that it took."""


def take(step: Step, values: list[Any]) -> None:
    """Carry out a step of a schedule, or keep it for the next sweep."""
    if type(step) is Launch and step.backend is HOST:
        parts, count = step.parts(values), len(step.program.outputs)
        if step.words is not None and _may_wait(step, parts):
            return _add(step, parts, [values[slot + 1] for slot, _ in step.cuts])
        if step.fold:
            return _end_sweep(step, parts) if passes else step(values)
        clear(parts[:-count], parts[-count:])
    elif type(step) is Allocation and step.backend is HOST:
        return _allocate(step, values)
    elif type(step) is not Arrival:
        finish()
    return step(values)


def _may_wait(launch: Launch, parts: list[Any]) -> bool:
    """Whether the pass is large, or works on the results of a reduction that waits."""
    if fold := launch.fold:
        return fold.keeps_rows and prod(fold.shape) * fold.dtype.itemsize >= large
    return _is_large(parts[-1]) or bool(_totals and not _totals.isdisjoint(map(_root, parts)))


def _is_large(block: Block) -> bool:
    low, high = HOST.bounds(block)
    return high - low >= large


def _root(x: Any) -> int:
    return id(HOST.root(x))


def _add(launch: Launch, parts: list[Any], tags: list[Any]) -> None:
    if len(passes) >= _MOST_PASSES or _keeps_too_much():
        finish()
    new = [x for x in tags if type(x) is Storage and x.root and x.root not in touched]
    _owners.update({x.root: (x.owner, x.nbytes) for x in new})
    added = Lagging(launch, parts)
    for root, writes, low, high, stride in added.spans[0]:
        high += (added.rows - 1) * stride
        known = touched.get(root, (low, high))
        touched[root] = min(low, known[0]), max(high, known[1])
        changed.update([root] * writes)
    if launch.fold or not _is_large(parts[-1]):
        _totals.add(_root(parts[-1]))
    passes.append(added)


def entrust(totals: Block, errors: Callable[[str, int], None]) -> None:
    """The reduction that fills `totals` may outlast its call. `errors` is told of its errors."""
    for each in passes:
        if each.launch.fold and _root(each.parts[-1]) == _root(totals):
            each.errors = errors


def _end_sweep(launch: Launch, parts: list[Any]) -> None:
    """A reduction across rows cannot wait, and runs close behind the passes that it needs."""
    last = Lagging(launch, parts)
    stride = max([span.stride for span in last.spans[0]], default=0)
    unit = last.unit * max(slab // (stride * last.unit), 1) if stride else last.rows
    for stop in [*range(unit, last.rows, unit), last.rows]:
        front = Front()
        last.reach(0, stop, front)
        advance(passes, 0, front)
        last.run(0, stop)
    finish()


def _keeps_too_much() -> bool:
    """Whether too many dropped inputs are kept. For a small total, even one is too many."""
    dropped = [nbytes for owner, nbytes in _owners.values() if owner() is None]
    return sum(dropped) > (0 if _totals else _MOST_DROPPED * max(dropped, default=0))


def _allocate(step: Allocation, values: list[Any]) -> None:
    """Prefer memory that is idle, or that only waiting passes use, so that no more is needed.

    If they hold any other that the program has dropped, they are finished, which frees that.
    """
    block = None
    if passes and step.nbytes >= buffers.POOLED_BYTES:
        if step.order is None:
            block = buffers.reuse(step.shape, step.dtype, _held())
        if block is None and _holds_waste():
            finish()
    if block is None:
        step(values)
    else:
        values[step.slot] = block
        _owners.pop(_root(block), None)
    memory = values[step.slot] if values[step.slot].base is None else values[step.slot].base
    _results[id(memory)] = memory


def _holds_waste() -> bool:
    """Whether the passes keep dropped memory alive. A few results that get belts do not count."""
    if any([owner() is None for owner, _ in _owners.values()]):
        return True
    dropped = [memory for memory in _dropped() if memory.nbytes >= buffers.POOLED_BYTES]
    return len(dropped) > _MOST_DROPPED or not all([belt_for(x, passes) for x in dropped])


def _held() -> Counter[int]:
    """How many views the passes have of each memory, by its ``id``."""
    return Counter([id(x.base) for each in passes for x in each.parts if type(x) is np.ndarray])


def _dropped() -> list[Any]:
    """The memory of results that only the passes still have."""
    held, found = _held(), []
    for key in [key for key in held if key in _results]:
        found.append(_results[key])
        if other_references(found) > held[key] + buffers.is_pooled(key):
            found.pop()
    return found


def clear(read: Iterable[Block], written: Iterable[Block] = ()) -> None:
    """Run the rows that have to come before these blocks are read and written."""
    fronts = Front(), Front()
    for blocks, writes, awaited in ((read, False, changed), (written, True, touched)):
        for block in blocks:
            if type(block) is not np.ndarray or (root := _root(block)) not in awaited:
                continue
            (low, high), (first, last) = HOST.bounds(block), touched[root]
            if min(high - first, last - low) * _BAND_SHARE > last - first:
                return finish()
            end = last - low < high - first
            fronts[end].extend(root, writes, -low if end else high)
    for side, front in enumerate(fronts):
        if front.touched:
            advance(passes, side, front)
    return None


def finish() -> None:
    """Run all that waits, in one sweep."""
    if not passes:
        return
    start, longest = perf_counter(), max([high - low for low, high in touched.values()])
    slabs = -(-longest // slab) if len(passes) > 1 else 1
    belts = [x for memory in _dropped() if slabs > 1 and (x := belt_for(memory, passes))]
    try:
        for number in range(1, slabs + 1):
            targets = due_rows(passes, 0, Front(), number / slabs)
            for belt in belts:
                belt.prepare(targets)
            shifts = {id(belt.memory): belt.shift for belt in belts}
            for each, target in targets.items():
                each.run(0, target, shifts)
    finally:
        for belt in belts:
            belt.move(0)
    for observe in observers:
        nodes = [node for each in passes for own in each.launch.nodes for node in own]
        observe(nodes, perf_counter() - start)
    passes.clear()
    changed.clear()
    touched.clear()
    _owners.clear()
    _totals.clear()
