"""This rank's elementwise work that has yet to run.

Nothing here sends. Which arrays are still alive, and what the trie remembers, may differ between
ranks. So they decide what a rank computes and stores, and nothing else.
"""

import os
import threading
from collections.abc import Collection, Iterable
from operator import call
from time import perf_counter
from types import NoneType
from typing import Any, NoReturn

from distarray.backends.folds import Fold
from distarray.backends.host import Block
from distarray.comm.devices import gpus
from distarray.comm.requests import arrivals
from distarray.graph import aliasing, backlog
from distarray.graph.backlog import observers
from distarray.graph.lowering import Remainder, Request, Schedule, lower, remainder_of
from distarray.graph.nodes import EMPTY, Node
from distarray.graph.steps import errors, warn_of_interruption
from distarray.graph.tokens import Storage, Token, anchor, token_for
from distarray.layout.boxes import Box, volume
from distarray.layout.caches import charge
from distarray.layout.grid import SMALL_BLOCK

large = SMALL_BLOCK
"""From this many elements a block on, work is worth deferring even if it is done only once."""
first_sight = 4
"""A chain that is new takes long to schedule. For that, blocks must be so many times as large."""
patience = 48
"""So many runs may cost more than they save, before the lines that they serve stop deferring."""

ops: list[Node] = []
"""The waiting nodes, in the order of their calls."""
values: list[Any] = []
"""The operands and results of the waiting nodes: a value in each even slot, then its tag.

The tag of a block is its `Storage`, and that of a number is its ``id``. A waiting node has None for
its value, and its tag is a weak reference to the array that it will fill.
"""
written: set[int] = set()
"""The allocations that waiting nodes write to."""

lock = threading.RLock()
"""A fork waits for it, since the child would lack the thread that holds it."""
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_WRITES, EVERYTHING = Request(), Request(None)
_MOST_SCHEDULES = 64
"""With this many at one position, its views keep moving past each other. See `aliasing`."""
_MOST_RIDING = 1000
"""A result that is kept but not used makes each run slower, so in the end it is computed."""
_MOST_TRAVELLING = 32
"""Exchanges of halos that may be unfinished. A rank that only sends has no other reason to wait."""
_BYSTANDER_NODES = 4
"""A call on the spot counts as so many nodes that ride along."""
_RUN_SECONDS = 15e-6
"""Roughly what a run costs besides its passes."""


class _State:
    __slots__ = ("calls", "epoch", "issued", "position", "replayed", "riding", "saved")

    def __init__(self) -> None:
        self.position = EMPTY
        self.epoch = 1
        """It changes whenever the queue runs, and is 0 meanwhile."""
        self.issued = 0
        """How many nodes `issue` has queued."""
        self.calls = self.replayed = 0
        """How many elementwise calls on sharded arrays were not replayed, and how many were."""
        self.riding = 0
        """The nodes that each run has left waiting, summed since the oldest of them came."""
        self.saved = 0.0
        """The `Schedule.saving` of all runs so far, which is a measure of the work done."""


state = _State()


def refuse_reentry() -> NoReturn:
    """Raise because the queue is in the middle of something."""
    raise RuntimeError(
        "a signal handler or finaliser used a distributed array while deferred work was running; "
        "set a flag there, as stop_flag() does, and act on it in the main loop"
    )


def run(request: Request = _WRITES, partials: Block = None) -> Any:
    """Do the queued writes and what `request` says. Returns its answer, if it has one.

    Passes over very large blocks may only reach the `backlog`; see `catch_up`.
    """
    with lock:
        if not (epoch := state.epoch):
            refuse_reentry()
        if not ops:
            return arrivals.wait()
        try:
            state.epoch, state.position.request = 0, (request, epoch)
            oldest = values[ops[0].slot + 1]
            answer = _follow(_schedule_for(request), partials)
        finally:
            state.epoch = epoch + 1
        # A part is for a halo that is yet to be sent, and is to travel beside the others.
        if len(arrivals.pending) > (_MOST_TRAVELLING if request.part else 0):
            arrivals.wait()
        state.riding = state.riding + len(ops) if ops and values[ops[0].slot + 1] is oldest else 0
        if state.riding > _MOST_RIDING and not request.part:
            run(EVERYTHING)
    if errors:
        _warn_of_errors()
    return answer


def note_bystander() -> None:
    """A call has run on the spot. It had to look out for what waits, as many more may have to."""
    state.calls += 1
    if ops:
        state.riding += _BYSTANDER_NODES
        if state.riding > _MOST_RIDING:
            run(EVERYTHING)


def catch_up(read: Iterable[Block] | None = None, written: Iterable[Block] = ()) -> None:
    """Run as much of the backlog as these blocks wait for; by default all of it."""
    with lock:
        if not (epoch := state.epoch):
            refuse_reentry()
        try:
            state.epoch = 0
            backlog.finish() if read is None else backlog.clear(read, written)
        finally:
            state.epoch = epoch
    _warn_of_errors()


def _warn_of_errors() -> None:
    while errors:
        del errors[error := next(iter(errors))]
        site, watch, message = error
        site.warn(message, watch)


def _operands() -> aliasing.Operands:
    position = state.position
    position.operands = position.operands or aliasing.operands_of(ops, values)
    operands: aliasing.Operands = position.operands
    return operands


def _schedule_for(request: Request) -> Schedule:
    schedules, operands = state.position.schedules, state.position.operands or _operands()
    kinds = tuple(map(type, map(call, operands.arrays(values))))  # A dropped array is now None.
    key = len(schedules) < _MOST_SCHEDULES and aliasing.distances(operands, values)
    schedule: Schedule | None = schedules.get((request, kinds, key))
    if schedule is None:
        general = request, kinds, aliasing.relations(operands, values)
        if (schedule := schedules.get(general)) is None:
            alive = [node.slot for node, kind in zip(ops, kinds) if kind is not NoneType]
            charge(32 * len(values))
            schedule = schedules[general] = lower(ops, values, alive, request)
        if key is not False:
            charge(32 * len(values))
            schedules[request, kinds, key] = schedule
    return schedule


def _follow(schedule: Schedule, partials: Block) -> Any:
    answer, done, lags = len(values), 0, schedule.is_large or backlog.passes
    try:
        values.extend((partials, None))
        for steps, nodes, stores, spent in schedule.stages:
            start = perf_counter() if observers else 0
            for step in steps:
                backlog.take(step, values) if lags else step(values)
            done += 1
            for node in stores:
                _hand_over(node)
            for slot in spent:
                values[slot] = None
            for observe in observers:
                observe(nodes, perf_counter() - start)
    except BaseException:
        _recover(schedule, done, answer)
        raise
    result = values[answer]
    state.saved += schedule.saving
    if schedule.saving < _RUN_SECONDS:
        _note_waste(schedule)
    _keep(schedule.remainder)
    return result


def _note_waste(schedule: Schedule) -> None:
    """A run has cost more than it saved. That is to be expected while a loop warms up."""
    for stage in schedule.stages:
        for node in stage.nodes:
            if volume(node.recipe.box) < large:
                node.site.lone_runs += 1
                node.site.is_wasteful = node.site.lone_runs > patience


def _hand_over(node: Node) -> None:
    """Give a block that has just been computed its storage, and its array if that is alive."""
    block, array = values[node.slot], values[node.slot + 1]()
    anchor(storage := Storage(), block, node.recipe.backend, array)
    values[node.slot + 1] = storage
    if array is not None:
        token = token_for(array._form, block.strides, 0)
        array._held, array._storage, array._token = block, storage, token  # No thread cuts in.


def _recover(schedule: Schedule, done: int, count: int) -> None:
    """Restore the queue after `done` stages and a failure. Only that stage's writes are lost."""
    stages = schedule.stages[done:]
    left = {node.slot: node for stage in stages for node in stage.nodes if node.slot < count}
    lost = [n for stage in stages[:1] for n in stage.nodes if n.writes or n.watch.words is None]
    for node in lost:
        del left[node.slot]
    left |= {node.slot: node for node in schedule.staying}
    nodes = [left[slot] for slot in sorted(left)]
    # Some blocks have been stored or copied. With new tokens they match no known schedule.
    blocks = [s for node in nodes for s in node.sources if type(values[s + 1]) is Storage]
    for slot in left:
        values[slot] = None
    _keep(remainder_of(nodes, {slot: Token(True) for slot in blocks}))
    written.update([values[node.sources[-1] + 1].root for node in ops if node.writes])
    for node in lost:
        if node.watch.words is not None:
            warn_of_interruption(node)


def _keep(remainder: Remainder) -> None:
    """Leave only `remainder` in the queue."""
    state.position, ops[:], values[:] = remainder.position, remainder.nodes, remainder.pick(values)
    written.clear()
    for node in ops:
        if (array := values[node.slot + 1]()) is not None:
            array._held, array._token = node, token_for(array._form, None, node.slot)


def store(*arrays: Any) -> None:
    """Compute the blocks of those `arrays` that are still deferred, in one pass if they can be."""
    with lock:
        if slots := tuple([x._held.slot for x in arrays if type(x._held) is Node]):
            run(Request(slots))


def free(roots: Collection[int]) -> None:
    """Run all work that has yet to read or write the allocations `roots`."""
    with lock:
        if slots := [slot for slot, _ in _operands().blocks if values[slot + 1].root in roots]:
            run(Request((), tuple(slots)))


def synchronize() -> None:
    """Finish all the work that this rank has deferred, or queued on its GPU. Not collective.

    Results never depend on it. Call it before reading the clock, to time the work itself.

    Examples
    --------
    >>> y = 2 * da.ones(100_000) + 1
    >>> da.synchronize()
    """
    if ops or arrivals.pending or not state.epoch:
        run(EVERYTHING)
    if backlog.passes:
        catch_up()
    for gpu in gpus:
        gpu.synchronize()


def stream(x: Node, fold: Fold, partials: Block) -> None:
    """Reduce `x` to `partials`, without storing it."""
    run(Request(stream=(x.slot, fold)), partials)


def compute_part(x: Node, box: Box) -> Block:
    """A C-ordered copy of the values of `x` in a small `box`."""
    part = run(Request(part=(x.slot, box)))
    if backlog.passes:
        catch_up([part])
    return part
