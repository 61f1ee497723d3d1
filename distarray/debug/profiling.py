"""`profile`: where a program's time goes, by line of the user's code."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from distarray.comm.agreement import from_root
from distarray.comm.mesh import default_mesh
from distarray.debug.costs import Line, lines_of, remedies
from distarray.debug.recording import Record, Recorder
from distarray.debug.reports import (
    LINES_SHOWN,
    Profile,
    best_changes,
    clipped,
    share,
    table,
    timeline_text,
)
from distarray.graph.queue import synchronize
from distarray.supervision.trace import format_bytes

_HEADINGS = (
    *("line", "runs", "total", "computing", "communicating", "waiting", "repeated", "imbalance"),
    *("bytes sent", "peak memory", "gathers", "replayed", "source"),
)


def _body(lines: list[Line]) -> list[str]:
    # A line that gathers, or is left to NumPy, is shown however little it has cost.
    shown = [x for k, x in enumerate(lines) if k < LINES_SHOWN or x.gathers or x.reasons]
    rows = [_HEADINGS, *[_row(x.location, str(x.runs), [x], clipped(x.source)) for x in shown]]
    rows.append(_row("all lines", "", lines, ""))
    notes = [f"{x.location} runs as plain NumPy: {why}" for x in shown for why in x.reasons]
    return ["times are in seconds, for the mean rank", *table(rows), *notes]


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
    return timeline_text(
        (f"rank {rank}" + " (cut short)" * record.is_cut_short, record.spans)
        for rank, record in enumerate(records)
    )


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
    lines = lines_of(records)
    advice = best_changes(lines, partial(remedies, ranks=group.size))
    result._fill(lines, group.size, advice, _body(lines))
    if timeline is not None:
        from_root(group, lambda: Path(timeline).write_text(_timeline(records)))
