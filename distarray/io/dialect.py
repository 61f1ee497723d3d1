"""How lines of text become rows: NumPy's parser, and what people's files need besides."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from distarray.backends.host import DType
from distarray.io.lines import MARK, Batch, RawBatch

_END_OF_FILE = "\x1a"
_TYPESET = {0x2212: "-"} | {ord(c) + 0xFEE0: c for c in "0123456789+-."}
"""The minus sign and the full-width forms."""
_FAILURES = (
    "DIV/0 VALUE REF NUM NULL NAME SPILL CALC ERROR FIELD WERT BEZUG ZAHL VALEUR NOMBRE NOM NUL "
    "VALOR VALORE RIF NOME NULO WAARDE VERW GETAL NAAM DEEL/0"
)
SPREADSHEET_ERROR = rf"#(?:N/A(?: N/A)?|N/[DB]|N[VA]|[¡¿]?(?:{_FAILURES.replace(' ', '|')})[!?])"
"""What spreadsheets put in a cell that has no value, in the commonest languages."""
_ERROR_IN_BYTES = re.compile(SPREADSHEET_ERROR.replace("[¡¿]?", r"[\x80-\xff]*").encode())
_COMMENT = "\uffff"
"""A character that no text has, which stands in for the marks of real comments."""


def _holds_text(dtype: DType) -> bool:
    return any([_holds_text(dtype[name].base) for name in dtype.names or ()]) or dtype.kind in "SU"


def _has_error_cells(data: bytes) -> bool:
    return b"#" in data and bool(_ERROR_IN_BYTES.search(data))


def _as_text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value


class Dialect:
    """`np.loadtxt` or `np.genfromtxt`, with the `options` that apply to each line alike."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        if np.iterable(options["usecols"]) and not isinstance(options["usecols"], str):
            options["usecols"] = list(options["usecols"])
        self.function, self.options = function, options
        self.dtype = np.dtype(options["dtype"])
        self.delimiter = _as_text(options["delimiter"])
        self.quote = _as_text(options.get("quotechar"))
        self.skip = "skiprows" if function is np.loadtxt else "skip_header"
        self.converts = options.get("converters") is not None
        self.holds_text = _holds_text(self.dtype)
        missing = str(options.get("missing_values"))
        self.forgives = (
            function is np.genfromtxt
            and options["dtype"] is not None
            and isinstance(self.delimiter, (str, type(None)))
            and not (self.holds_text or self.dtype.hasobject or self.converts)
        )
        """Whether all cells are to be numbers, and one that is none passes for a missing value."""
        self._reads_notation = self.forgives and missing.isascii() and '"' not in missing
        marks = _as_text(options["comments"]) or ()
        self._comments = [marks] if isinstance(marks, str) else list(map(_as_text, marks))
        edge = re.escape(self.delimiter) if isinstance(self.delimiter, str) else r"\s"
        error = rf"{SPREADSHEET_ERROR}[ \"']*(?:{edge}|[;\t#\r\n]|$)"
        marked = "|".join(map(re.escape, filter(None, self._comments))) or "(?!)"
        self._comment = re.compile(f"(?!{error})(?:{marked})")

    def parse_batch(self, batch: Batch) -> Any:
        """As `parse`, but faster where the bytes need no tidying."""
        plain = self.function is np.loadtxt and not self.holds_text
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
        if self.converts or self.function is not np.loadtxt:
            return list(self.legible(lines))
        return list(map(self._in_plain_notation, lines))

    def legible(self, lines: Iterable[str]) -> Iterable[str]:
        """`lines`, such that genfromtxt takes no quoted or typeset number for a missing one."""
        return map(self._in_plain_notation, lines) if self._reads_notation else lines

    def _in_plain_notation(self, line: str) -> str:
        line = line if line.isascii() else line.translate(_TYPESET)
        if self.quote or '"' not in line:
            return line
        if self.delimiter is None:
            return re.sub(r'(?<!\S)"([^"\s]+)"(?!\S)', r"\1", line)
        edge = re.escape(self.delimiter)
        return re.sub(rf'(?<![^{edge}]) *"([^"{edge}]*)" *(?![^{edge}\r\n])', r"\1", line)

    def content(self, line: str) -> str:
        """`line` without its comment and its end."""
        found, _ = self._scan(line, False)
        return (line[: found.start()] if found else line).rstrip("\r\n")

    def is_row(self, line: str) -> bool:
        """Whether `line` is more than blanks and a comment."""
        content = self.content(line)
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
