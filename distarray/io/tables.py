"""The rows of a text, which the ranks parse in batches with NumPy's own parser."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice, zip_longest
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.specs import resolve_layout
from distarray.backends.host import DType
from distarray.comm.agreement import from_all, from_root
from distarray.comm.mesh import DeviceMesh
from distarray.io import lines
from distarray.io.arguments import agree, is_path
from distarray.io.commas import Commas
from distarray.io.diagnosis import Line, explain, misread, rounded
from distarray.io.dialect import Dialect
from distarray.io.errors import FileFormatError
from distarray.io.progress import progress
from distarray.io.sources import filled
from distarray.io.transfer import spread
from distarray.layout.boxes import Box, Shape, extents, whole
from distarray.layout.grid import default_layout
from distarray.layout.plans.views import permuted_layout

_OPENING_ROWS = 30
"""How many rows are kept to tell how long a header is."""


@dataclass
class _Report:
    """What all ranks learn of a batch. Its lines are numbered from 0."""

    position: int
    rank: int
    line_count: int
    opening: list[Line]
    shape: Shape = (0,)
    dtype: DType | None = None
    refused: Line | None = None
    doubted: tuple[int, str] | None = None
    """The first line that was read, though hardly as it is meant, and the cause."""
    commas: Commas = field(default_factory=Commas)
    cut_in_quotes: bool = False
    gaps: list[int] = field(default_factory=list)
    """The first of each run of lines that have only delimiters."""
    last_row: int = 0
    """The last line of data. It is looked for only if there are gaps."""


@dataclass
class Table:
    """A text's rows: every batch's report in order, and this rank's own batches."""

    mesh: DeviceMesh
    dialect: Dialect
    reports: list[_Report] = field(default_factory=list)
    parts: list[Any] = field(default_factory=list)

    def read(self, file: Any, name: str, skip: int, limit: int | None) -> str | None:
        """Parse `file`, split by bytes if it can be, and say what may be misread. Collective."""
        group, dialect = self.mesh._transport, self.dialect
        encoding, span = dialect.options["encoding"], None
        if is_path(file) and limit is None and not dialect.converts:
            span = from_root(group, lambda: lines.survey(name, encoding, skip))
        if span:
            start, stop = span.share(group.rank, group.size)
            with progress(f"reading {span.path}", stop - start, group.rank) as advance:
                self._gather(span.batches(group.rank, group.size), advance)
        if not span or any([report.cut_in_quotes for report in self.reports]):
            stream = lines.Stream(file, encoding, skip)
            self._gather(stream.batches(partial(dialect.rows, limit=limit)))
            if not any([report.refused for report in self.reports]):
                agree(group, "reading text", lambda: {"text, with checksums": stream.checksum})
        self._check(name, skip)
        starts = accumulate([report.line_count for report in self.reports], initial=skip + 1)
        commas, doubts, gaps, rows = Commas(), [], list[int](), list[int]()
        for start, report in zip(starts, self.reports):
            commas.extend(report.commas, start)
            gaps += [start + k for k in report.gaps]
            if report.opening:
                rows += [start + report.opening[0].number, start + report.last_row]
            if report.doubted:
                doubts.append(f"{name}: line {start + report.doubted[0]} {report.doubted[1]}")
        commas.check(dialect, name)
        end = max(rows, default=0)
        if gap := next((k for k in gaps if k < end and k > rows[0]), None):
            raise FileFormatError(
                f"{name}: line {gap} has only empty cells, so it may be a blank row or one of "
                "missing values; use genfromtxt, which reads it as NaN, and drop it if it is blank"
            )
        if doubts and dialect.unaided:
            raise dialect.refusal(doubts[0])
        return next(iter(doubts), None)

    def _gather(
        self, batches: Iterable[lines.Batch], advance: Callable[[int], object] | None = None
    ) -> None:
        """Parse this rank's share of `batches`: all that it cut itself, or its turns."""

        def parse_all() -> list[_Report]:
            reports: list[_Report] = []
            for batch in batches:
                turn = batch.position % self.mesh.size == self.mesh._rank
                if turn or isinstance(batch, lines.RawBatch):
                    reports.append(self._parse(batch, 1 if reports else _OPENING_ROWS))
                    if reports[-1].refused or reports[-1].cut_in_quotes:
                        break
                    if advance:
                        advance(lines.BATCH_BYTES)
                elif self.dialect.converts:
                    # A converter may have a memory, as one that numbers labels does.
                    self.dialect.accepts(list(batch))
            return reports

        self.parts = []
        shares = from_all(self.mesh._transport, parse_all)
        self.reports = sorted([r for share in shares for r in share], key=lambda r: r.position)

    def _parse(self, batch: lines.Batch, kept: int) -> _Report:
        dialect = self.dialect
        rows = (Line(k, text) for k, text in enumerate(batch) if dialect.is_row(text))
        report = _Report(batch.position, self.mesh._rank, batch.count(), [*islice(rows, kept)])
        if dialect.may_cut_quotes(batch):
            report.cut_in_quotes = True
            return report
        try:
            part = dialect.parse_batch(batch)
        except ValueError:
            texts = list(batch)
            index = min(dialect.first_refused(texts), len(texts) - 1)
            report.refused = Line(index, texts[index])
        else:
            report.commas.look_through(dialect, batch)
            if dialect.forgiving or (dialect.unaided and (np.abs(part) >= 2.0**53).any()):
                doubt = misread if dialect.forgiving else rounded
                causes = enumerate(map(partial(doubt, dialect), batch))
                report.doubted = next(((k, cause) for k, cause in causes if cause), None)
            has_skipped = len(part) < report.line_count and not dialect.forgiving
            if has_skipped and dialect.delimiter and batch.may_start_empty(dialect.delimiter):
                self._find_gaps(batch, report)
            if part.size:
                report.shape, report.dtype = part.shape, part.dtype
                self.parts.append(part)
        return report

    def _find_gaps(self, batch: lines.Batch, report: _Report) -> None:
        """A spreadsheet saves a blank row as pandas does one whose values are all missing."""
        dialect, in_gap, is_closed = self.dialect, False, True
        for number, (text, closes) in enumerate(dialect.rows(batch, None)):
            if not is_closed or text[:1].isdigit() or dialect.is_row(text):
                report.last_row, in_gap = number, False
            elif not in_gap and len(dialect.split(text)) > 1:
                report.gaps.append(number)
                in_gap = True
            is_closed = closes

    def _check(self, name: str, skip: int) -> None:
        """Raise for the first line of the file that is refused, or is not as wide as the first."""
        widths = {report.shape[1:] for report in self.reports if report.shape[0]}
        if len(widths) <= 1 and not any([report.refused for report in self.reports]):
            return
        opening, suspects, start = [], [], skip + 1
        for report in self.reports:
            numbered = [Line(start + k, text) for k, text in report.opening]
            opening += numbered
            suspects += [(line, False) for line in numbered[:1]]
            if report.refused:
                suspects.append((Line(start + report.refused.number, report.refused.text), True))
            start += report.line_count
        opening = opening or [suspects[0][0]]
        culprit = next(
            (
                line
                for line, refused in suspects
                if refused or not self.dialect.accepts([opening[0].text, line.text])
            ),
            opening[-1],
        )
        raise self.dialect.refusal(f"{name}: {explain(self.dialect, culprit, opening)}")

    @property
    def shape(self) -> Shape:
        """The numbers of rows and of columns."""
        shapes = [report.shape for report in self.reports if report.dtype is not None] or [(0,)]
        return (sum([shape[0] for shape in shapes]), *shapes[0][1:])

    def array(self, ndmin: int, transposed: bool, placements: Any) -> DistArray:
        """The rows as an array, with axes of length 1 dropped as NumPy drops them. Collective."""
        reports = [report for report in self.reports if report.dtype is not None]
        edges = list(accumulate([report.shape[0] for report in reports], initial=0))
        full = self.shape
        axes = [axis for axis, n in enumerate(full) if n != 1 or ndmin == 2] or [0] * ndmin
        shape = tuple([full[axis] for axis in axes])
        boxes: list[list[Box]] = [[] for _ in range(self.mesh.size)]
        for report, start, stop in zip(reports, edges, edges[1:]):
            box = ((start, stop), *whole(full[1:]))
            boxes[report.rank].append(tuple([box[axis] for axis in axes]))

        def fill(x: DistArray) -> None:
            self.parts.reverse()
            for dealt in zip_longest(*boxes):
                tiles_of = [[] if box is None else [box] for box in dealt]
                own = [self.parts.pop().reshape(extents(box)) for box in tiles_of[x._mesh._rank]]
                spread(x, tiles_of, [part.astype(x.dtype, copy=False) for part in own])

        if transposed and placements is None:
            order = tuple(range(len(shape)))[::-1]
            placements = permuted_layout(default_layout(self.mesh._shape, shape), order)
        layout = resolve_layout(placements, shape[::-1] if transposed else shape, self.mesh)
        # Strings are as wide as the longest of any batch.
        dtype = max([np.dtype(report.dtype) for report in reports], key=lambda d: d.itemsize)
        return filled(self.mesh, layout, dtype, fill, transposed)
