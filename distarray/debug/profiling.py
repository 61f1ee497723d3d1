"""`profile`: where a program's time goes, by line of the user's code."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from distarray.comm.agreement import from_root
from distarray.comm.mesh import default_mesh
from distarray.debug.costs import Line, advice_for, lines_of
from distarray.debug.recording import Record, Recorder
from distarray.debug.tables import clipped, share, table
from distarray.graph.queue import synchronize
from distarray.supervision.trace import format_bytes

_LINES_SHOWN = 20
_HEADINGS = (
    *("line", "runs", "total", "computing", "communicating", "waiting", "repeated", "imbalance"),
    *("bytes sent", "peak memory", "gathers", "replayed", "source"),
)


@dataclass
class Profile:
    """What `profile` gives. It is filled in, alike on all ranks, when the block ends."""

    lines: list[Line] = field(default_factory=list)
    """Every line of the user's that has run, the costliest first."""
    advice: list[str] = field(default_factory=list)
    """The three changes that would gain most."""
    ranks: int = 0

    def __repr__(self) -> str:
        if not self.ranks:
            return "<a profile, which is ready when its block ends>"
        # A line that gathers, or is left to NumPy, is shown however little it has cost.
        shown = [x for k, x in enumerate(self.lines) if k < _LINES_SHOWN or x.gathers or x.reasons]
        rows = [_HEADINGS, *[_row(x.location, str(x.runs), [x], clipped(x.source)) for x in shown]]
        rows.append(_row("all lines", "", self.lines, ""))
        notes = [f"{x.location} runs as plain NumPy: {why}" for x in shown for why in x.reasons]
        ranks = f"{self.ranks} rank{'s' * (self.ranks > 1)}"
        return "\n".join(
            [
                f"distarray profile on {ranks}; times are in seconds, for the mean rank",
                *table(rows),
                *notes,
                "The changes that would gain most:",
                *[f"{k}. {text}" for k, text in enumerate(self.advice, 1)],
            ]
        )


def _row(name: str, runs: str, lines: Sequence[Line], source: str) -> tuple[str, ...]:
    times = ("seconds", "computing", "communicating", "waiting", "repeated", "imbalance")
    peak = max([line.peak_bytes for line in lines], default=0)
    return (
        name,
        runs,
        *[f"{sum([getattr(line, time) for line in lines]):.3f}" for time in times],
        format_bytes(sum([line.bytes_sent for line in lines])),
        format_bytes(peak) if peak else "",
        str(sum([line.gathers for line in lines])),
        share(sum([line.replayed for line in lines]), sum([line.planned for line in lines])),
        source,
    )


def _timeline(records: Sequence[Record]) -> str:
    """Chrome's trace event format, with a thread for each rank."""
    events: list[dict[str, object]] = []
    for rank, record in enumerate(records):
        row = {"pid": 0, "tid": rank}
        title = f"rank {rank}" + " (cut short)" * record.is_cut_short
        events.append({**row, "ph": "M", "name": "thread_name", "args": {"name": title}})
        for (filename, number), collective, start, end in record.spans:
            name = collective or f"{os.path.basename(filename)}:{number}"
            times = {"ts": round(start * 1e6, 3), "dur": round((end - start) * 1e6, 3)}
            kind = "collective" if collective else "line"
            events.append({**row, **times, "ph": "X", "name": name, "cat": kind})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


@contextmanager
def profile(timeline: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Measure what each line of your code costs, inside a ``with`` block.

    Collective on the default mesh, when the block begins and when it ends.

    Parameters
    ----------
    timeline : path, optional
        Where rank 0 is to write a timeline that Perfetto opens, with one row for each rank.

    Returns
    -------
    Profile
        Once the block has ended, it prints as a table. Its ``lines`` have the figures, and its
        ``advice`` the three changes that would gain most.

    Examples
    --------
    >>> with da.profile() as p:
    ...     total = da.ones(1000).sum()
    >>> da.print(p)  # doctest: +SKIP
    """
    group, result = default_mesh()._transport, Profile()
    if timeline is not None:  # A path that cannot be written is to fail before the work is done.
        from_root(group, lambda: Path(timeline).write_text(_timeline([])))
    synchronize()
    group.barrier()
    recorder = Recorder(with_spans=timeline is not None)
    recorder.start(sys._getframe())
    try:
        yield result
        synchronize()
    finally:
        recorder.stop()
    records = group.all_gather_objects(recorder.record)
    result.lines, result.ranks = lines_of(records), group.size
    result.advice = advice_for(result.lines, group.size)
    if timeline is not None:
        from_root(group, lambda: Path(timeline).write_text(_timeline(records)))
