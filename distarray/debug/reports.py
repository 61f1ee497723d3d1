"""What a profile gives, whether it has traced every rank or sampled the runner's script."""

import json
import linecache
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

Place = tuple[str, int]
"""A file and a line of it."""
Span = tuple[Place, str | None, float, float]
"""A line, the collective if the time went there, and a start and an end in seconds."""

LINES_SHOWN = 20
_SOURCE_WIDTH, _ADVICE_SHOWN = 44, 3


@dataclass
class Profile:
    """What `profile` gives. It is filled in when the block ends, and then prints as a table."""

    lines: list[Any] = field(default_factory=list)
    """Every line of the user's that has run, the costliest first."""
    advice: list[str] = field(default_factory=list)
    """The changes that would gain most."""
    ranks: int = 0
    _text: str = "<a profile, which is ready when its block ends>"

    def __repr__(self) -> str:
        return self._text

    def _fill(self, lines: list[Any], ranks: int, advice: list[str], body: list[str]) -> None:
        """The `body` starts with what the times are."""
        self.lines, self.ranks, self.advice = lines, ranks, advice
        title = f"distarray profile on {ranks} rank{'s' * (ranks > 1)}; {body[0]}"
        changes = [f"{k}. {text}" for k, text in enumerate(advice, 1)]
        heading = ["The changes that would gain most:"] * bool(advice)
        self._text = "\n".join([title, *body[1:], *heading, *changes])


class SourceLine:
    """The base of a profile's lines."""

    filename: str
    number: int

    @property
    def location(self) -> str:
        """As in ``job.py:12``."""
        return f"{os.path.basename(self.filename)}:{self.number}"

    @property
    def source(self) -> str:
        """Its text."""
        return linecache.getline(self.filename, self.number).strip()


def share(replayed: int, planned: int) -> str:
    """How much of the elementwise calls was replayed; nothing if there were none."""
    return f"{replayed / (replayed + planned):.0%}" if replayed + planned else ""


def clipped(source: str) -> str:
    """As much of a line of `source` as a table shows."""
    return source if len(source) <= _SOURCE_WIDTH else source[: _SOURCE_WIDTH - 3] + "..."


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """`rows` of a name, some figures and a line of source, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), source]).rstrip()
        for name, *cells, source in rows
    ]


def best_changes(
    lines: Sequence[SourceLine],
    remedies: Callable[[Any], Iterable[tuple[float, str]]],
    least: float = 0,
) -> list[str]:
    """Of each line's `remedies` the one that gains most seconds, and of those the best few."""
    others = [line for line in lines if not line.source.startswith(("import ", "from "))]
    best = sorted([(*max(remedies(line)), line) for line in others], key=lambda each: -each[0])
    chosen = [change for change in best[:_ADVICE_SHOWN] if change[0] >= least]
    return [f"{line.location} (up to {gain:.3g} s): {text}" for gain, text, line in chosen]


def timeline_text(rows: Iterable[tuple[str, Iterable[Span]]], origin: float = 0) -> str:
    """Chrome's trace event format, with a thread for each rank's title and spans."""
    events: list[dict[str, object]] = []
    for rank, (title, spans) in enumerate(rows):
        row = {"pid": 0, "tid": rank}
        events.append({**row, "ph": "M", "name": "thread_name", "args": {"name": title}})
        for (filename, number), collective, start, end in spans:
            name = collective or f"{os.path.basename(filename)}:{number}"
            times = {"ts": round((start - origin) * 1e6, 3), "dur": round((end - start) * 1e6, 3)}
            kind = "collective" if collective else "line"
            events.append({**row, **times, "ph": "X", "name": name, "cat": kind})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
