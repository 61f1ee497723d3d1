"""`loadtxt` and `genfromtxt`: each rank parses its share of the lines with NumPy's own parser."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice, zip_longest
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.registry import creator
from distarray.arrays.specs import resolve_layout
from distarray.backends.host import DType
from distarray.comm.agreement import from_all, from_root, together
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.comm.shared_files import require_same
from distarray.io import lines
from distarray.io.arguments import agree, identity, is_path, name_of
from distarray.io.diagnosis import Line, explain, misread, undecoded
from distarray.io.dialect import Dialect
from distarray.io.errors import FileFormatError
from distarray.io.progress import progress
from distarray.io.sources import filled
from distarray.io.transfer import spread
from distarray.layout.boxes import Box, Shape, extents, whole
from distarray.layout.grid import default_layout
from distarray.layout.plans.views import permuted_layout
from distarray.supervision.callers import warn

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
    cut_in_quotes: bool = False


@dataclass
class _Table:
    """A text's rows: every batch's report in order, and this rank's own batches."""

    mesh: DeviceMesh
    dialect: Dialect
    reports: list[_Report] = field(default_factory=list)
    parts: list[Any] = field(default_factory=list)

    def read(self, file: Any, skip: int, limit: int | None) -> None:
        """Parse `file`, split by bytes if it can be. Collective."""
        group, dialect = self.mesh._transport, self.dialect
        encoding, span = dialect.options["encoding"], None
        name = name_of(file)
        if from_root(group, lambda: lines.is_pipe(file)):
            file = from_root(group, partial(lines.drain, file, encoding))
        elif is_path(file):
            require_same(group, [name])
            if limit is None and not dialect.converts:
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
        for start, report in zip(starts, self.reports):
            if report.doubted:
                warn(f"{name}: line {start + report.doubted[0]} {report.doubted[1]}", UserWarning)
                break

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
            if dialect.forgives:
                causes = enumerate(map(partial(misread, dialect), batch))
                report.doubted = next(((k, cause) for k, cause in causes if cause), None)
            if part.size:
                report.shape, report.dtype = part.shape, part.dtype
                self.parts.append(part)
        return report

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
        raise FileFormatError(f"{name}: {explain(self.dialect, culprit, opening)}")

    def array(self, ndmin: int, transposed: bool, placements: Any) -> DistArray:
        """The rows as an array, with axes of length 1 dropped as NumPy drops them. Collective."""
        reports = [report for report in self.reports if report.dtype is not None]
        edges = list(accumulate([report.shape[0] for report in reports], initial=0))
        full = (edges[-1], *reports[0].shape[1:])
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


def _read(
    file: Any,
    dialect: Dialect,
    skip: int,
    limit: int | None,
    ndmin: int,
    unpack: bool,
    mesh: DeviceMesh,
    placements: Any,
) -> Any:
    def request() -> dict[str, Any]:
        if operator.index(skip) < 0 or (limit is not None and operator.index(limit) < 0):
            raise ValueError("the numbers of rows to skip and to read must not be negative")
        if ndmin not in (0, 1, 2):
            raise ValueError(f"ndmin must be 0, 1 or 2, not {ndmin!r}")
        dialect.parse([])
        return {"paths": identity(file), "rows to skip and to read": (skip, limit)}

    agree(mesh._transport, dialect.function.__name__, request)
    table = _Table(mesh, dialect)
    table.read(file, skip, limit)
    if not any([report.shape[0] for report in table.reports]):
        if limit != 0:
            message = f'{dialect.function.__name__}: input contained no data: "{name_of(file)}"'
            warnings.warn(message, stacklevel=3)
        return _distributed(dialect.call([], ndmin=ndmin, unpack=unpack), mesh, placements)
    fields = dialect.dtype.names
    x = table.array(ndmin, unpack and not fields, placements)
    return [x[name] for name in fields] if unpack and fields else x


def _distributed(result: Any, mesh: DeviceMesh, placements: Any) -> Any:
    """What NumPy has read on every rank; arrays of objects and masked ones stay as they are."""
    if isinstance(result, list):
        return [_distributed(column, mesh, placements) for column in result]
    fits = type(result) is np.ndarray and not result.dtype.hasobject
    return distribute(result, mesh, placements) if fits else result


@creator(np.loadtxt)
def loadtxt(
    fname: Any,
    dtype: Any = float,
    comments: Any = "#",
    delimiter: Any = None,
    converters: Any = None,
    skiprows: int = 0,
    usecols: Any = None,
    unpack: bool = False,
    ndmin: int = 0,
    encoding: str | None = None,
    max_rows: int | None = None,
    *,
    quotechar: Any = None,
    like: Any = None,
    mesh: DeviceMesh | None = None,
    placements: Any = None,
    device: str | None = None,
) -> Any:
    """As ``numpy.loadtxt``. Collective; each rank parses its own share of the file's bytes.

    A byte order mark, lines of blanks and quotes around numbers need no argument. A line that
    cannot be read raises on every rank, with its number, the cause and the remedy.
    """
    mesh = resolve_mesh(mesh or getattr(like, "mesh", None), device)
    options = {"dtype": dtype, "comments": comments, "delimiter": delimiter, "usecols": usecols}
    options |= {"converters": converters, "encoding": encoding, "quotechar": quotechar}
    dialect = Dialect(np.loadtxt, **options)
    if dialect.dtype.hasobject:
        rest = {"skiprows": skiprows, "unpack": unpack, "ndmin": ndmin, "max_rows": max_rows}
        return _on_every_rank(np.loadtxt, fname, dialect.options | rest, mesh, placements)
    return _read(fname, dialect, skiprows, max_rows, ndmin, unpack, mesh, placements)


def _on_every_rank(
    function: Callable[..., Any],
    file: Any,
    options: dict[str, Any],
    mesh: DeviceMesh,
    placements: Any,
) -> Any:
    agree(mesh._transport, function.__name__, lambda: {"paths": identity(file)})
    require_same(mesh._transport, [name_of(file)] * is_path(file))
    dtype, doubts = options["dtype"], list[str]()
    plain = isinstance(dtype, (type, str, np.dtype))  # genfromtxt takes more than np.dtype does.
    dialect = Dialect(function, **(options | {"dtype": dtype if plain else None}))

    def checked(texts: Iterable[str]) -> Iterator[str]:
        for number, text in enumerate(texts, 1):
            suspect = number > options[dialect.skip] and not text.isascii()
            if suspect and (cause := undecoded(dialect.content(text))):
                raise FileFormatError(f"{name_of(file)}: line {number} {cause}")
            if number > options[dialect.skip] and not doubts and (cause := misread(dialect, text)):
                doubts.append(f"{name_of(file)}: line {number} {cause}")
            yield text.removeprefix(lines.MARK)

    with together(mesh._transport), lines.all_lines(file, options["encoding"]) as texts:
        marked, marks = dialect.unmistakable(dialect.legible(checked(texts)), options[dialect.skip])
        result = function(marked, **(options | {"comments": marks}))
    for doubt in doubts:
        warn(doubt, UserWarning)
    shapes = [column.shape for column in (result if isinstance(result, list) else [result])]
    agree(mesh._transport, function.__name__, lambda: {"text, with shapes": shapes})
    return _distributed(result, mesh, placements)


@creator(np.genfromtxt)
def genfromtxt(
    fname: Any,
    *args: Any,
    like: Any = None,
    mesh: DeviceMesh | None = None,
    placements: Any = None,
    device: str | None = None,
    **kwargs: Any,
) -> Any:
    """As ``numpy.genfromtxt``. Collective.

    A table of one numeric dtype is shared out as in `loadtxt`. Where the result hangs on the file
    as a whole (inferred dtypes, names, footers, converters), every rank reads all of it.
    """
    mesh = resolve_mesh(mesh or getattr(like, "mesh", None), device)
    bound = inspect.signature(np.genfromtxt).bind(fname, *args, **kwargs)
    bound.apply_defaults()
    options = {k: value for k, value in bound.arguments.items() if k not in ("fname", "like")}
    dtype = options["dtype"]
    numeric = isinstance(dtype, (type, str, np.dtype)) and np.dtype(dtype).kind in "biufc"
    whole_file = any([options[k] for k in ("names", "skip_footer", "converters", "usemask")])
    fixed_width = not isinstance(options["delimiter"], (str, bytes, type(None)))
    if not numeric or whole_file or fixed_width or not options["invalid_raise"]:
        return _on_every_rank(np.genfromtxt, fname, options, mesh, placements)
    skip, limit, ndmin, unpack = map(options.pop, ("skip_header", "max_rows", "ndmin", "unpack"))
    dialect = Dialect(np.genfromtxt, **options)
    return _read(fname, dialect, skip, limit, ndmin, bool(unpack), mesh, placements)
