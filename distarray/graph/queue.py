"""This rank's elementwise work that has yet to run.

Nothing here sends. Which arrays are still alive may differ between ranks, so it decides what a rank
computes and stores, and nothing else.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from itertools import count
from operator import attrgetter
from typing import Any

from distarray.backends.host import Block
from distarray.backends.programs import select
from distarray.graph.ops import Op, Region, chain_of
from distarray.graph.passes import Error, Pass, arrivals, await_halos, copy_of, fresh_region
from distarray.graph.schedule import Group, choose
from distarray.graph.sites import Site, current_site
from distarray.layout.boxes import Box, extents, volume
from distarray.layout.grid import SMALL_BLOCK
from distarray.layout.plans.tiles import Tile

Consumer = Callable[[Iterator[tuple[Tile, Block]]], Any]

large = SMALL_BLOCK
"""From this many elements a block on, work is worth deferring."""

_LONGEST = 512
_LOOP_LENGTH = 32
"""A queue this long runs when a loop comes round, so that the same chains keep recurring."""
_ORPHAN_BLOCKS, _ORPHAN_BYTES = 3, 1 << 23
"""How much memory the queue alone may keep alive: the larger of these."""

ops: list[Op] = []
written: set[int] = set()
"""The allocations that queued operations write to."""
read: dict[int, tuple[Callable[[], Any], int]] = {}
"""The allocations that they read or write, each with `Region.array` and its bytes."""
observers: list[Callable[[list[Op], float], None]] = []
"""Each is told the operations of every pass, and the seconds that it took."""

lock = threading.RLock()
_positions = count(1)
_position = attrgetter("position")


class _State:
    running = False
    seen: set[Site] = set()  # noqa: RUF012
    loop_head: Site | None = None
    length = 0
    """How many operations have been submitted since the queue last ran."""


def make_room() -> Site:
    """Run the queue if it has grown long. Returns the site of the operation that is to come."""
    site = current_site()
    if _State.running:
        _refuse_reentry()
    if _State.loop_head is None and site in _State.seen:
        _State.loop_head = site
    if len(ops) >= _LONGEST or (site is _State.loop_head and _State.length >= _LOOP_LENGTH):
        synchronize()
    _State.seen.add(site)
    return site


def submit(*new: Op) -> None:
    """Queue operations, of which the last needs the others. They may run before this returns."""
    known = len(read)
    for op in new:
        op.position = next(_positions)
        ops.append(op)
        _note_memory(op)
    _State.length += len(new)
    if len(read) > max(known, _ORPHAN_BLOCKS):
        orphans = sum([size for array, size in read.values() if array() is None])
        if orphans > max(_ORPHAN_BYTES, _ORPHAN_BLOCKS * volume(op.box) * op.dtype.itemsize):
            synchronize()


def _note_memory(op: Op) -> None:
    for x in op.regions:
        if x.block is not None:
            read[x.root] = x.array, x.block.nbytes
    if (x := op.target) is not None:
        written.add(x.root)
        read[x.root] = x.array, x.block.nbytes


def _refuse_reentry() -> None:
    raise RuntimeError(
        "a signal handler or finaliser used a distributed array while deferred work was running; "
        "set a flag there, as stop_flag() does, and act on it in the main loop"
    )


def run(
    wanted: Collection[Op] = (), changing: Collection[int] = (), consume: Consumer | None = None
) -> Any:
    """Do the queued writes, store what is `wanted`, and free the allocations `changing` of readers.

    With `consume`, the last operation is not stored: `consume` gets its tiles, and its answer is
    returned.
    """
    answer, errors = None, list[Error]()
    with lock:
        if _State.running:
            _refuse_reentry()
        if not ops:
            return await_halos()
        streamed = ops[-1] if consume else None
        chosen, staying = choose(ops, set(wanted), changing)
        chosen.reverse()
        try:
            _State.running = True
            ops.clear()  # Blocks that only finished operations read are freed on the way.
            while chosen:
                group = Group(chosen[-1])
                while len(group.roots) < len(chosen) and group.admit(chosen[-1 - len(group.roots)]):
                    pass
                last = streamed if group.roots[-1] is streamed else None
                answer = _run_group(group, errors, last, consume)
                del chosen[-len(group.roots) :]
            await_halos()
        finally:
            left = [op for op in chosen if op.inputs and op is not streamed]
            ops[:] = sorted(chain_of(left + staying), key=_position) if chosen else staying
            _State.running, _State.loop_head, _State.length = False, None, 0
            for memory in (_State.seen, written, read):
                memory.clear()
            for op in ops:
                _note_memory(op)
    for op, words in errors:
        op.warn(words)
    return answer


def _run_group(group: Group, errors: list[Error], last: Op | None, consume: Any) -> Any:
    start, first = time.perf_counter(), group.roots[0]
    if first.kernel.function is select:
        _store(first, select(*[x.block for x in first.inputs]))
        return _observe([first], start)
    results = {op: op.target or fresh_region(op) for op in group.results()}
    work, answer = Pass(group.ops, results, staged=group.closed), None
    try:
        if last:
            answer = consume(work.stream(last))
        else:
            work.run()
    except BaseException:
        # Anything else can be tried again.
        for op in [op for op in results if op.target and op is not last]:
            op.inputs = op.regions = []
            op.site.warn("a deferred write was interrupted, and left its target half updated")
        raise
    errors += work.errors()
    _observe(work.ops, start)
    for op, region in results.items():
        _store(op, region.block)
    return answer


def _observe(done: list[Op], start: float) -> None:
    for observe in observers:
        observe(done, time.perf_counter() - start)


def _store(op: Op, block: Block) -> None:
    op.inputs = op.regions = []
    if op.target is None:
        op.place(block, op.backend)
        if (array := op.array()) is not None:
            array._computed(block)


def synchronize() -> None:
    """Finish all the work that this rank has deferred. Not collective.

    Results never depend on it. Call it before reading the clock, to time the work itself.

    Examples
    --------
    >>> y = 2 * da.ones(100_000) + 1
    >>> da.synchronize()
    """
    if ops or arrivals or _State.running:
        with lock:
            run([op for op in ops if op.array() is not None])


def stream(x: Op, consume: Consumer) -> Any:
    """What `consume` makes of the tiles of `x`, which need not be stored for that."""
    with lock:
        window = Region(x.box, x.backend.empty((0,), x.dtype), x.backend)
        ops.append(copy_of(x, window))
        ops[-1].position, ops[-1].site = next(_positions), x.site
        return run(consume=consume)


def compute_part(x: Op, box: Box) -> Block:
    """A copy of the values of `x` in a small `box`."""
    with lock:
        if written and any([r.block is not None and r.root in written for r in _regions(x)]):
            run()
        if picks := [op for op in chain_of([x]) if op.inputs and op.kernel.function is select]:
            run(picks)
        if x.block is not None:
            return x.backend.copy(x.at(box))
        part = Region(box, x.backend.empty(extents(box), x.dtype), x.backend)
        work = Pass(chain_of([x]), {x: part})
        work.run()
    for op, words in work.errors():
        op.warn(words)
    return part.block


def _regions(x: Op) -> list[Region]:
    return [region for op in chain_of([x]) for region in op.regions]
