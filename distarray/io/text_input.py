"""`loadtxt`, `genfromtxt`, and the tables that `load` reads."""

import inspect
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.registry import creator
from distarray.comm.agreement import from_all, from_root, together
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.comm.shared_files import require_same
from distarray.comm.transport import Transport
from distarray.io import lines
from distarray.io.arguments import agree, identity, is_path, name_of
from distarray.io.commas import Commas
from distarray.io.diagnosis import Line, misread, undecoded
from distarray.io.dialect import Dialect, Habits, counts_back
from distarray.io.errors import FileFormatError
from distarray.io.habits import habits_of
from distarray.io.tables import Table
from distarray.supervision.callers import warn


def _prepared(
    file: Any, dialect: Dialect, skip: int, limit: int | None, group: Transport
) -> tuple[Any, int]:
    """Fit `dialect` to `file`. Gives what to read in its place, and how many lines to skip."""
    name, encoding = name_of(file), dialect.options["encoding"]
    if from_root(group, lambda: lines.is_pipe(file)):
        file = from_root(group, partial(lines.drain, file, encoding))
    elif is_path(file):
        require_same(group, [name])
    infers = dialect.forgiving and dialect.delimited and dialect.options["dtype"] is None
    if not (dialect.numeric or infers) or (dialect.dtype.names and not dialect.forgiving):
        return file, skip

    def look() -> tuple[Habits, int]:
        nonlocal file
        opening, file = lines.peek(file, encoding, skip, limit)
        return _habits(dialect, opening, name, skip, limit), _lines_of_names(dialect, opening)

    if is_path(file):
        habits, expected = from_root(group, look)
    else:
        habits, expected = from_all(group, look)[0]
    if not dialect.forgiving:
        dialect.adopt(habits)
        return file, skip + habits.heading
    # NumPy's genfromtxt takes any line for a row, and programs that drop the first count on that.
    if habits.heading > expected:
        warn(
            f"{name}: line {skip + habits.heading} looks like a header or title, but is read as "
            f"data; pass skip_header={skip + habits.heading - bool(expected)}",
            UserWarning,
        )
        habits = habits._replace(numeric=frozenset())
    if not infers:
        dialect.adopt(habits)
    elif habits.delimiter != dialect.delimiter:
        warn(f"{name} seems to need delimiter={habits.delimiter!r}", UserWarning)
    return file, skip


def _habits(
    dialect: Dialect, opening: list[str], name: str, skip: int, limit: int | None
) -> Habits:
    """What NumPy reads as it is keeps its meaning."""
    wanted = [line for line, _ in dialect.rows(opening, limit)]
    if dialect.forgiving:
        return habits_of(dialect, wanted, name, skip)
    if not dialect.unaided:
        with suppress(ValueError):
            columns = dialect.call(wanted, ndmin=2).shape[1]
            return Habits(
                dialect.delimiter, 0, columns if dialect.options["usecols"] is None else None
            )
    return habits_of(dialect, opening, name, skip)


def _lines_of_names(dialect: Dialect, opening: list[str]) -> int:
    """How many lines genfromtxt goes through for ``names=True``."""
    if dialect.options.get("names") is not True:
        return 0
    return next((k for k, line in enumerate(opening, 1) if line.strip()), 0)


def read_table(path: str, mesh: DeviceMesh) -> DistArray:
    """The numbers of a text table, as rows and columns; one column has one axis. Collective."""
    options = {"dtype": float, "comments": "#", "delimiter": ",", "usecols": None, "encoding": None}
    dialect = Dialect(np.loadtxt, unaided=True, **options)
    file, skip = _prepared(path, dialect, 0, None, mesh._transport)
    table = Table(mesh, dialect)
    table.read(file, path, skip, None)
    if not table.shape[0]:
        raise FileFormatError(f"{path} has no rows of numbers")
    return table.array(1 if table.shape[1] == 1 else 2, False, None)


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
    name, table = name_of(file), Table(mesh, dialect)
    file, skip = _prepared(file, dialect, skip, limit, mesh._transport)
    if doubt := table.read(file, name, skip, limit):
        warn(doubt, UserWarning)
    if not table.shape[0]:
        if limit != 0:
            message = f'{dialect.function.__name__}: input contained no data: "{name}"'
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

    What has only one reading needs no argument: a title and a header, another delimiter, decimal
    commas, quotes around numbers, blank lines and a byte order mark. A line that cannot be read
    raises on every rank, with its number, the cause and the remedy.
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
    name, dtype, doubts, commas = name_of(file), options["dtype"], list[str](), Commas()
    plain = isinstance(dtype, (type, str, np.dtype))  # genfromtxt takes more than np.dtype does.
    dialect = Dialect(function, **(options | {"dtype": dtype if plain else None}))
    limit = options["max_rows"]
    file, skip = _prepared(file, dialect, options[dialect.skip], limit, mesh._transport)
    options = options | {key: dialect.options[key] for key in ("delimiter", "usecols")}

    def checked(texts: Iterable[str]) -> Iterator[str]:
        names_follow = options.get("names") is True
        footer: deque[Line] = deque()
        for number, text in enumerate(texts, 1):
            text = text.removeprefix(lines.MARK)
            if number > skip and not text.isascii() and (cause := undecoded(dialect.content(text))):
                raise FileFormatError(f"{name}: line {number} {cause}")
            if number > skip and names_follow:
                names_follow = not text.strip()
            elif number > skip and dialect.numeric and dialect.is_row(text):
                footer.append(Line(number, text))
                if len(footer) > options["skip_footer"]:
                    look_at(footer.popleft())
            yield text

    def look_at(line: Line) -> None:
        commas.look_at(dialect, line)
        if not doubts and (cause := misread(dialect, line.text)):
            doubts.append(f"{name}: line {line.number} {cause}")

    with together(mesh._transport), lines.all_lines(file, options["encoding"]) as texts:
        marked, marks = dialect.unmistakable(dialect.legible(checked(texts)), skip)
        result = function(marked, **(options | {"comments": marks}))
        commas.check(dialect, name)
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
    whole_file |= counts_back(options["usecols"])  # NumPy does so from the end of the first row.
    if not numeric or whole_file or fixed_width or not options["invalid_raise"]:
        return _on_every_rank(np.genfromtxt, fname, options, mesh, placements)
    skip, limit, ndmin, unpack = map(options.pop, ("skip_header", "max_rows", "ndmin", "unpack"))
    dialect = Dialect(np.genfromtxt, **options)
    return _read(fname, dialect, skip, limit, ndmin, bool(unpack), mesh, placements)
