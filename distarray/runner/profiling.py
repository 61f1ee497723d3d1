"""The runner's profile: where each line's time went, and where the large arrays lay.

A thread looks at the script's line a few hundred times a second, so no line runs slower for it.
"""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from types import FrameType
from typing import Any

from distarray.debug.authorship import is_own
from distarray.debug.reports import (
    LINES_SHOWN,
    Place,
    Profile,
    SourceLine,
    Span,
    best_changes,
    clipped,
    share,
    table,
    timeline_text,
)
from distarray.runner.arrays import calls, costs, placement
from distarray.runner.ranks.leader import Leader, leader

_SAMPLE_SECONDS = 0.004
_EVENTS_SHOWN = 20
_NOTABLE_SHARE = 0.03
"""A change that would gain less of the run than this is not worth advising."""
_ACTIVITIES = {
    **dict.fromkeys(["copy_home", "scatter", "even_out"], "moving"),
    **dict.fromkeys(["_join", "wake"], "starting"),
}
"""By the runner's function, what the time inside it counts as."""


@dataclass
class Line(SourceLine):
    """What one line of the script has cost, in seconds of rank 0."""

    filename: str
    number: int
    computing: float = 0
    """In calls that all ranks make."""
    moving: float = 0
    """On moving arrays between home and the ranks."""
    alone: float = 0
    """On Python, libraries and arrays at home, while the other ranks wait."""
    starting: float = 0
    """On starting the ranks."""
    calls: int = 0
    """How many calls the ranks have made for it."""
    elements: int = 0
    """The sizes of the largest operands of those calls, added up."""
    replayed: int = 0
    planned: int = 0
    """How many of its elementwise calls were replayed, and how many were not."""
    events: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """How often each array, told by its shape and dtype, was made or moved here, and why."""

    @property
    def seconds(self) -> float:
        """All of its time."""
        return self.computing + self.moving + self.alone + self.starting

    def reasons(self, *events: str) -> str:
        """Why any of `events` happened here."""
        return ", and ".join({why: None for _, event, why in self.events if event in events})


def _body(lines: list[Line]) -> list[str]:
    rows = [("line", "total", "all ranks", "moving", "rank 0 alone", "calls", "replayed", "source")]
    rows += [_row(x.location, [x], clipped(x.source)) for x in lines[:LINES_SHOWN] if x.seconds]
    rows.append(_row("all lines", lines, ""))
    starting = sum([line.starting for line in lines])
    events = [
        f"  {line.location}: {array} {event}{f' {count} times' * (count > 1)}"
        + f", because {why}" * bool(why)
        for line in sorted(lines, key=lambda line: (line.filename, line.number))
        for (array, event, why), count in line.events.items()
    ]
    return [
        "times in seconds",
        *table(rows),
        *[f"Of the total, starting the ranks took {starting:.3f}."] * bool(starting),
        "The large arrays:" if events else "No array was large enough to be spread.",
        *events[:_EVENTS_SHOWN],
        *[f"  and {len(events) - _EVENTS_SHOWN} more"] * (len(events) > _EVENTS_SHOWN),
    ]


def _row(name: str, lines: list[Line], source: str) -> Any:
    times = [
        sum([getattr(x, k) for x in lines]) for k in ("seconds", "computing", "moving", "alone")
    ]
    replayed = share(sum([x.replayed for x in lines]), sum([x.planned for x in lines]))
    calls_made = str(sum([x.calls for x in lines]))
    return name, *[f"{each:.3f}" for each in times], calls_made, replayed, source


def _remedies(line: Line) -> Iterator[tuple[float, str]]:
    """Each change that `line` suggests, with the most seconds that it could gain."""
    if why := line.reasons("came home", "was copied to the ranks"):
        yield line.moving, f"moves an array because {why}; do so less often, or with a part of it"
    if line.reasons("lay on one rank") and not any(
        ["split along" in event for _, event, _ in line.events]
    ):
        text = "one rank works while the others wait, as the index fixes the axis that is split"
        yield line.computing * (1 - 1 / leader.size), text
    elif line.calls and line.elements < line.calls * costs.call:
        size = line.elements // line.calls
        text = f"makes {line.calls} calls on about {size} elements each"
        yield line.computing, f"{text}, which would be faster as plain NumPy; take larger parts"
    else:
        yield line.computing / 2, "is spread already; more ranks would shorten it"
    if why := line.reasons("came home", "stayed home"):
        yield line.alone, f"rank 0 works alone because {why}; more ranks would not help"
    else:
        yield (
            line.alone,
            (
                "rank 0 works alone, on Python, a library or arrays at home, so more ranks would "
                "not help; only operations on whole, large arrays are shared"
            ),
        )


class _Sampler:
    """Follows the thread that makes it."""

    def __init__(self) -> None:
        self.lines: dict[Place, Line] = {}
        self.spans: list[Span] = []
        self._counts = leader.commands.count_calls() if leader.commands else (0, 0)
        self._followed, self._stop = threading.get_ident(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="distarray profile", daemon=True)

    def __enter__(self) -> None:
        placement.observers.append(self._on_event)
        calls.observers.append(self._on_call)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        placement.observers.remove(self._on_event)
        calls.observers.remove(self._on_call)

    def _line(self, filename: str, number: int) -> Line:
        if (filename, number) not in self.lines:
            self.lines[filename, number] = Line(filename, number)
        return self.lines[filename, number]

    def _state(self, frame: FrameType | None) -> tuple[Line | None, str]:
        """The script's innermost line, and what is being done for it."""
        line, activity = None, "alone"
        while frame is not None:
            code = frame.f_code
            if code is Leader.run.__code__ and activity == "alone":
                activity = "computing"
            elif code.co_name in _ACTIVITIES and "distarray.runner" in frame.f_globals["__name__"]:
                activity = _ACTIVITIES[code.co_name]
            elif line is None and is_own(frame.f_globals):
                line = self._line(code.co_filename, frame.f_lineno or 1)
            frame = frame.f_back
        return line, activity

    def _run(self) -> None:
        last = time.time()
        while not self._stop.wait(_SAMPLE_SECONDS):
            line, activity = self._state(sys._current_frames().get(self._followed))
            began, last = last, time.time()
            if line is not None:
                setattr(line, activity, getattr(line, activity) + last - began)
                place = line.filename, line.number
                if self.spans and self.spans[-1][0] == place:
                    began = self.spans.pop()[2]
                self.spans.append((place, None, began, last))

    def _on_event(self, array: Any, event: str, why: str) -> None:
        if line := self._state(sys._getframe())[0]:
            line.events[f"{array.dtype} {array.shape}", event, why] += 1

    def _on_call(self, site: Any, size: int) -> None:
        line = self._line(site.filename, site.line)
        line.calls, line.elements = line.calls + 1, line.elements + size
        (replayed, planned), self._counts = self._counts, leader.commands.count_calls()
        line.replayed += self._counts[0] - replayed
        line.planned += self._counts[1] - planned


@contextmanager
def profile(timeline: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Measure what each line of the script costs inside a ``with`` block: see docs/running.md."""
    result, sampler, origin = Profile(), _Sampler(), time.time()
    if timeline is not None:  # A path that cannot be written is to fail before the work is done.
        Path(timeline).write_text(timeline_text([]))
        leader.ask(leader.join().keep_spans, True)
    try:
        with sampler:
            yield result
    finally:
        lines = sorted(sampler.lines.values(), key=lambda line: -line.seconds)
        least = _NOTABLE_SHARE * sum([line.seconds for line in lines]) or inf
        result._fill(lines, leader.size, best_changes(lines, _remedies, least), _body(lines))
        if timeline is not None:
            spans = [sampler.spans, *leader.ask(leader.commands.keep_spans, False)[1:]]
            rows = [(f"rank {rank}", own) for rank, own in enumerate(spans)]
            Path(timeline).write_text(timeline_text(rows, origin))
