"""One rank's half of a profile: follow the user's lines, and note what each one costs.

Python's tracing tells when a line of the user's begins, and when distarray is entered or left, or
begins to wait. The clock stops while the tracer itself runs. Deferred work runs on some later line,
from which its time is moved back to the lines that asked for it.
"""

import os
import resource
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from inspect import unwrap
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from distarray.arrays import dispatch, small
from distarray.arrays.array import DistArray
from distarray.debug.authorship import PACKAGE, is_own
from distarray.debug.reports import Place, Span
from distarray.graph import backlog, queue
from distarray.graph.nodes import Node
from distarray.primitives.movement.gathering import check_gather
from distarray.routines.random import drawing
from distarray.supervision import status, trace
from distarray.supervision.deadlock import Wait

COMPUTING, COLLECTIVE, REPEATED = range(3)
"""What a rank is doing: its own share of the work, a collective, or what all ranks do alike."""

_USER, _LIBRARY, _OURS, _GATHER = range(3, 7)
_FRONTS = tuple(
    PACKAGE + name
    for name in ("debug", "arrays/small.py", "routines/creation/sized.py", "comm/agreement")
)
"""Files that only decide who is to do the work."""
_REPEATED_CODE = (dispatch.run_locally.__code__, drawing.streamed.__code__)

_MOST_RECORDS = 200_000
"""Of collectives, and of spans of the timeline."""
_NOTABLE_SECONDS = 1e-4
"""A shorter line has touched too little memory to be worth asking about."""


@dataclass
class Tally:
    """What one line has cost one rank."""

    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """For each of the three activities."""
    runs: int = 0
    collectives: int = 0
    bytes_sent: int = 0
    gathers: int = 0
    peak_bytes: int = 0
    reasons: set[str] = field(default_factory=set)
    """Why large work was left to NumPy."""
    replayed: int = 0
    planned: int = 0


@dataclass
class Record:
    """All that one rank has noted."""

    tallies: dict[Place, Tally] = field(default_factory=partial(defaultdict, Tally))
    collectives: dict[Wait, tuple[Place, float]] = field(default_factory=dict)
    """The line and the length of each. All members of a collective know it by one key."""
    spans: list[Span] = field(default_factory=list)
    is_cut_short: bool = False


def _high_water() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 * (sys.platform != "darwin")


def _resident() -> int:
    if sys.platform != "linux":
        return 0
    descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 99).split()[1]) * resource.getpagesize()
    finally:
        os.close(descriptor)


class Recorder:
    """Traces the thread that starts it."""

    def __init__(self, with_spans: bool) -> None:
        self.record = Record()
        self._with_spans = with_spans
        self._kinds: dict[CodeType, int] = {}
        self._traffic = trace.Trace()
        self._place: Place = ("", 0)
        self._tally, self._activity = self.record.tallies[self._place], REPEATED
        self._stack: list[tuple[Place, int, bool, float]] = []
        """For each frame that is followed, the state to go back to and when it was entered."""
        self._is_inside = False
        """Whether the innermost of those is distarray's."""
        self._computed: list[tuple[float, float]] = []
        """When this line has computed, from and until, since the last pass."""
        self._calls = queue.state.replayed, queue.state.calls
        self._high = _high_water()
        self._origin = self._mark = self._line_began = perf_counter()

    def start(self, frame: FrameType | None) -> None:
        """Begin, in the user's frames from `frame` outwards and in all that they call."""
        self._outer: dict[FrameType, Any] = {}
        self._previous = sys.gettrace()
        while frame is not None:
            if is_own(frame.f_globals):
                self._outer[frame], frame.f_trace = frame.f_trace, self._on_line
            frame = frame.f_back
        self._tracing = trace.traces.set((*trace.traces.get(), self._traffic))
        small.on_plain.append(self._on_plain)
        backlog.observers.append(self._on_pass)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """End, and give the frames back to any debugger."""
        sys.settrace(self._previous)
        self._move(("", 0), self._charge())
        for frame, tracer in self._outer.items():
            frame.f_trace = tracer
        trace.traces.reset(self._tracing)
        small.on_plain.remove(self._on_plain)
        backlog.observers.remove(self._on_pass)

    def _on_plain(self, reason: str) -> None:
        self._tally.reasons.add(reason)

    def _on_pass(self, ops: list[Node], seconds: float) -> None:
        """Share the computing of a pass among its operations' lines, by what each costs alone."""
        began = self._charge() - seconds
        spent = sum([end - max(start, began) for start, end in self._computed if end > began])
        self._computed.clear()
        self._tally.seconds[COMPUTING] -= spent
        weights = [op.recipe.kernel.cost for op in ops]
        share = spent / sum(weights)
        for op, weight in zip(ops, weights):
            site = op.site
            place = (site.code.co_filename, site.line) if is_own(site.scope) else self._place
            self.record.tallies[place].seconds[COMPUTING] += share * weight
        self._mark = perf_counter()

    def _kind(self, frame: FrameType) -> int:
        code = frame.f_code
        if code in status._blocking:
            return COLLECTIVE
        if code in (check_gather.__code__, unwrap(DistArray.to_numpy).__code__):
            return _GATHER
        if code in _REPEATED_CODE:
            return REPEATED
        if code.co_filename.startswith(PACKAGE):
            return _LIBRARY if code.co_filename.startswith(_FRONTS) else _OURS
        return _USER if is_own(frame.f_globals) else _LIBRARY

    def _charge(self) -> float:
        now = perf_counter()
        self._tally.seconds[self._activity] += now - self._mark
        if self._activity == COMPUTING:
            self._computed.append((self._mark, now))
        return now

    def _move(self, place: Place, now: float) -> None:
        """Leave the present line for `place`."""
        tally = self._tally
        self._computed.clear()
        (replayed, planned), self._calls = self._calls, (queue.state.replayed, queue.state.calls)
        tally.replayed += self._calls[0] - replayed
        tally.planned += self._calls[1] - planned
        if self._traffic.events:
            tally.collectives += len(self._traffic.events)
            tally.bytes_sent += self._traffic.bytes_sent
            self._traffic.events.clear()
        if now - self._line_began > _NOTABLE_SECONDS:
            high, self._high = self._high, _high_water()
            tally.peak_bytes = max(
                tally.peak_bytes, self._high if self._high > high else _resident()
            )
            self._span("", self._line_began, now)
        self._place, self._tally, self._line_began = place, self.record.tallies[place], now

    def _span(self, name: str, start: float, end: float) -> None:
        if self._with_spans and self._place[0]:
            if len(self.record.spans) < _MOST_RECORDS:
                span = self._place, name, start - self._origin, end - self._origin
                self.record.spans.append(span)
            else:
                self.record.is_cut_short = True

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        kind = self._kinds.get(frame.f_code)
        if kind is None:
            kind = self._kinds[frame.f_code] = self._kind(frame)
        if kind == _LIBRARY or (kind == _OURS and self._is_inside):
            return None
        now = self._charge()
        self._stack.append((self._place, self._activity, self._is_inside, now))
        self._is_inside = kind != _USER
        if kind == _GATHER:
            self._tally.gathers += self._is_gather(frame)
        if kind != _USER:
            frame.f_trace_lines = False
            if self._activity != COLLECTIVE:
                self._activity = kind if kind in (COLLECTIVE, REPEATED) else COMPUTING
        elif self._activity == COMPUTING and small.in_step():
            self._activity = REPEATED  # A solver has called back, on all ranks alike.
        self._mark = perf_counter()
        return self._on_line if kind == _USER else self._on_return

    def _is_gather(self, frame: FrameType) -> bool:
        """An implicit gather is checked first, so `to_numpy` counts only if the user calls it."""
        if frame.f_code is check_gather.__code__:
            return True
        asked = frame.f_back is not None and is_own(frame.f_back.f_globals)
        return asked and not frame.f_locals["self"]._layout.replicated

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        now = self._charge()
        if event == "line":
            self._move((frame.f_code.co_filename, frame.f_lineno), now)
            self._tally.runs += 1
        elif event == "return" and self._stack:
            place, self._activity, self._is_inside, _ = self._stack.pop()
            self._move(place, now)
        self._mark = perf_counter()
        return self._on_line

    def _on_return(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return" and self._stack:
            now = self._charge()
            left = self._activity
            _, self._activity, self._is_inside, began = self._stack.pop()
            if left == COLLECTIVE != self._activity:
                self._note_collective(frame, began, now)
            elif self._activity == COMPUTING and self._kinds[frame.f_code] == _GATHER:
                self._activity = REPEATED  # The rest of the call is on the whole array.
            self._mark = perf_counter()
        return self._on_return

    def _note_collective(self, frame: FrameType, began: float, now: float) -> None:
        self._span(frame.f_code.co_name, began, now)
        if len(self.record.collectives) < _MOST_RECORDS:
            self.record.collectives[frame.f_locals["self"].awaited] = self._place, now - began
