"""How lines of text become rows: NumPy's parser, and what people's files need besides."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import DType
from distarray.io import cells
from distarray.io.cells import SPREADSHEET_ERROR
from distarray.io.errors import FileFormatError
from distarray.io.lines import MARK, Batch, RawBatch

_END_OF_FILE = "\x1a"
_ONLY_DECIMAL_COMMAS = re.compile(
    r"[ ;|\t]*(?:[-+]?\d++(?:,\d++)?(?:[eE][-+]?\d+)?\b[ ;|\t]*)+\s*", re.ASCII
)
_ERROR_IN_BYTES = re.compile(SPREADSHEET_ERROR.replace("[¡¿]?", r"[\x80-\xff]*").encode())
_COMMENT = "\uffff"
"""A character that no text has, which stands in for the marks of real comments."""


def _holds_text(dtype: DType) -> bool:
    return any([_holds_text(dtype[name].base) for name in dtype.names or ()]) or dtype.kind in "SU"


def _has_error_cells(data: bytes) -> bool:
    return b"#" in data and bool(_ERROR_IN_BYTES.search(data))


def _as_text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def counts_back(usecols: Any) -> bool:
    """Whether `usecols` counts some column from the end of the row."""
    columns = np.asarray(usecols)
    return bool(columns.dtype.kind == "i" and (columns < 0).any())


class Habits(NamedTuple):
    """How a file is laid out; see `habits_of`."""

    delimiter: Any
    heading: int = 0
    """The number of lines of titles and headers."""
    width: int | None = None
    """Empty cells after so many come from a delimiter at the end of the row."""
    numeric: frozenset[int] = frozenset()
    """The columns that hold numbers, rather than labels."""
    reads_commas: bool = True
    """Whether a comma inside a cell may be part of a number."""


class Dialect:
    """`np.loadtxt` or `np.genfromtxt`, with the `options` that apply to each line alike.

    It is `unaided` for `load`, whose caller gives no options, and gets NaN for missing values.
    """

    def __init__(self, function: Callable[..., Any], /, **options: Any) -> None:
        self.unaided: bool = options.pop("unaided", False)
        if np.iterable(options["usecols"]) and not isinstance(options["usecols"], str):
            options["usecols"] = list(options["usecols"])
        self.function, self.options = function, options
        self.dtype = np.dtype(options["dtype"])
        self.delimiter: str | None = _as_text(options["delimiter"])
        self.quote = _as_text(options.get("quotechar"))
        self.skip = "skiprows" if function is np.loadtxt else "skip_header"
        self.converts = options.get("converters") is not None
        self.holds_text = _holds_text(self.dtype)
        self.delimited = isinstance(self.delimiter, (str, type(None)))
        self.forgiving = function is np.genfromtxt
        """Whether a cell that is no number passes for a missing value."""
        self.numeric = (
            self.delimited
            and not (self.forgiving and options["dtype"] is None)
            and not (self.holds_text or self.dtype.hasobject or self.converts)
        )
        """Whether all cells that are used are to be numbers."""
        self._trims = not (self.forgiving or counts_back(options["usecols"]))
        """Whether empty cells at the end of a row may go. It would move the last column."""
        missing = str(options.get("missing_values"))  # A marker must stay as it is written.
        self.reads_notation = self.numeric and missing.isascii()
        self.reads_notation &= not re.search(r'"|\d,\d', missing)
        marks = _as_text(options["comments"]) or ()
        self._comments = [marks] if isinstance(marks, str) else list(map(_as_text, marks))
        self.adopt(Habits(self.delimiter))

    def adopt(self, habits: Habits) -> None:
        """Read lines from now on as those of a file with these `habits`."""
        if habits.delimiter != self.delimiter:
            self.delimiter = self.options["delimiter"] = habits.delimiter
        self.habits = habits
        edge = re.escape(self.delimiter) if isinstance(self.delimiter, str) else r"\s"
        error = rf"{SPREADSHEET_ERROR}[ \"']*(?:{edge}|[;,\t#\r\n]|$)"
        marked = "|".join(map(re.escape, filter(None, self._comments))) or "(?!)"
        self._comment = re.compile(f"(?!{error})(?:{marked})")

    def refusal(self, message: str) -> FileFormatError:
        """The error for a `message` that names arguments."""
        elsewhere = ". These arguments are those of distarray.loadtxt" * self.unaided
        return FileFormatError(message + elsewhere)

    def split(self, line: str) -> list[str]:
        """The cells of `line`."""
        return cells.split(self.content(line), self.delimiter, self.quote)

    def used(self, row: list[str]) -> dict[int, str]:
        """Those of the cells `row` that ``usecols`` asks for, by their columns."""
        asked = self.options["usecols"]
        if asked is None or np.asarray(asked).dtype.kind not in "iu":  # They may be names.
            return dict(enumerate(row))
        present = [k for k in np.ravel(asked).tolist() if -len(row) <= k < len(row)]
        return {k % len(row): row[k] for k in present}

    def parse_batch(self, batch: Batch) -> Any:
        """As `parse`, but faster where the bytes need no tidying."""
        plain = not (self.forgiving or self.holds_text)
        if plain and isinstance(batch, RawBatch) and not _has_error_cells(batch.data):
            with suppress(ValueError, OSError):
                return self.call(batch.as_path(), ndmin=2, encoding=batch.codec)
        return self.parse(list(batch))

    def parse(self, lines: list[str]) -> Any:
        """The rows of `lines`, with at least two axes. Raises `ValueError`."""
        if self.holds_text:
            "".join(map(self.content, lines)).encode()  # Fails on bytes that were not decoded.
        try:
            return self.call(list(self.legible(lines)), ndmin=2)
        except ValueError:
            if (tidied := self.tidy(lines)) == lines:
                raise
        return self.call(tidied, ndmin=2)

    def call(self, lines: list[str] | str, **options: Any) -> Any:
        """NumPy's function, which does not warn here if `lines` hold no row."""
        if isinstance(lines, list) and re.search(SPREADSHEET_ERROR, "".join(lines)):
            marked, options["comments"] = self.unmistakable(lines)
            lines = list(marked)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(contained no data|Empty input file)")
            return self.function(lines, **(self.options | options))

    def unmistakable(self, lines: Iterable[str], skip: int = 0) -> tuple[Iterator[str], Any]:
        """`lines`, and a ``comments=`` with which NumPy takes no cell like #N/A for a comment."""

        def marked() -> Iterator[str]:
            inside = False
            for number, line in enumerate(lines):
                found, inside = self._scan(line, inside) if number >= skip else (None, False)
                yield line[: found.start()] + _COMMENT + line[found.end() :] if found else line

        return marked(), _COMMENT if self._comments else None

    def accepts(self, lines: list[str]) -> bool:
        """Whether `lines` parse."""
        try:
            self.parse(lines)
        except ValueError:
            return False
        return True

    def first_refused(self, lines: list[str]) -> int:
        """The index of the line at which `lines` stop parsing."""
        return bisect_left(range(len(lines)), True, key=lambda k: not self.accepts(lines[: k + 1]))

    def tidy(self, lines: list[str]) -> list[str]:
        """`lines` without what NumPy refuses although its meaning is plain.

        A line that NumPy accepts keeps its meaning, or rows would depend on how they are batched.
        """
        if self.holds_text:
            return [line if self.is_row(line) else "" for line in lines]
        lines = [line.removeprefix(MARK) if self.is_row(line) else "" for line in lines]
        return list(map(self._in_plain_notation, lines)) if self.reads_notation else lines

    def legible(self, lines: Iterable[str]) -> Iterable[str]:
        """`lines`, such that genfromtxt takes no number in another notation for a missing one."""
        if not (self.forgiving and self.reads_notation):
            return lines
        signs = re.compile(r"[\"'\x80-\U0010ffff]" + "|," * (self.delimiter != ","))
        return (self._in_plain_notation(line) if signs.search(line) else line for line in lines)

    def _in_plain_notation(self, line: str) -> str:
        width, commas = self.habits.width, self.habits.reads_commas
        if commas and self.delimiter != "," and _ONLY_DECIMAL_COMMAS.fullmatch(line):
            plain = line.replace(",", ".")
            if all(map(str.strip, plain.split(self.delimiter))):
                return plain
        before = self.split(line)
        row = before.copy()
        if width and self._trims and not any(map(cells.bare, row[width:])):
            del row[width:]
        for column, cell in self.used(row).items():
            if cells.is_number(cell := cells.bare(cell)) and (commas or "," not in cell):
                row[column] = cells.in_plain_notation(cell)
            elif self.unaided and line and cells.is_missing(cell):
                row[column] = "nan"
        return line if row == before else (self.delimiter or " ").join(row) + "\n"

    def content(self, line: str) -> str:
        """`line` without its comment and its end."""
        found, _ = self._scan(line, False)
        return (line[: found.start()] if found else line).rstrip("\r\n")

    def is_row(self, line: str) -> bool:
        """Whether `line` is more than blanks and a comment."""
        content = self.content(line)
        if content == '""' and self.habits.width in (None, 1):  # pandas' lone missing value.
            return True
        if self.numeric and not self.forgiving:  # Spreadsheets save an empty row as its delimiters.
            return bool(content.strip(f' \t"{_END_OF_FILE}{self.delimiter or ""}').strip())
        if self.forgiving and self.delimiter == " ":  # genfromtxt strips a line before cutting it.
            content = content.strip(" ")
        if self.delimiter and self.delimiter in content:
            return True
        if self.holds_text and self.delimiter and not self.dtype.names:
            return bool(content)
        return content.strip() not in ("", _END_OF_FILE)

    def may_cut_quotes(self, batch: Batch) -> bool:
        """Whether cutting the file by bytes may have cut a quoted cell that spans lines."""
        if not self.quote or not isinstance(batch, RawBatch):
            return False
        quoted = not self.quote.isascii() or self.quote.encode() in batch.data
        return quoted and any([line.count(self.quote) % 2 for line in batch])

    def rows(self, lines: Iterable[str], limit: int | None) -> Iterator[tuple[str, bool]]:
        """The lines of the first `limit` rows, each with whether it ends outside quotes.

        No further line is taken, so that the next call can go on in the same open file.
        """
        count, inside = 0, False
        for line in lines if limit != 0 else ():
            if self.quote and self.quote in line:
                _, inside = self._scan(line, inside)
            yield line, not inside
            if limit is not None and not inside and self.is_row(line):
                count += 1
                if count == limit:
                    return

    def _scan(self, line: str, inside: bool) -> tuple[re.Match[str] | None, bool]:
        """The mark of the comment in `line`, and whether the line ends inside quotes.

        A quote opens only at the start of a cell, or right after the one that closed it.
        """
        if not inside and not (self.quote and self.quote in line):
            marked = any([mark in line for mark in self._comments])
            return self._comment.search(line) if marked else None, False
        may_open = not inside
        for position, character in enumerate(line):
            if character == self.quote and (inside or may_open):
                inside, may_open = not inside, True
            elif not inside:
                if found := self._comment.match(line, position):
                    return found, False
                may_open = character == self.delimiter if self.delimiter else character.isspace()
        return None, inside
