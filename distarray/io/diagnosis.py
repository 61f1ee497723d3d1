"""Say why a line of text was refused or may be misread, and which argument mends it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from distarray.io.cells import SPREADSHEET_ERROR, bare, is_number, is_plain_number, is_word
from distarray.io.dialect import Dialect

_DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", None: "spaces"}
_WITH_COMMAS = re.compile(r"[-+]?[\d.]*,[\d.,]*\d([eE][-+]?\d+)?")
_DECIMAL_COMMAS = "converters=lambda s: float(s.replace(',', '.'))"
_DRESSED = re.compile(r"\(?[-+]?[$€£]? ?\d[\d.,']*( \d{3}[\d.,]*)* ?[-)%€]?")
"""A number as accountants and other countries write it."""
_CUT = re.compile(r"[;\t|] *[-+]?\d+,\d+")
_SHOWN = 80


class Line(NamedTuple):
    """A line, and its number in the file."""

    number: int
    text: str


def _is_number(cell: str) -> bool:
    return is_plain_number(cell.strip().strip("\"'"))


def _is_numeric(cell: str) -> bool:
    return _is_number(cell) or bool(_WITH_COMMAS.fullmatch(cell.strip().strip("\"'")))


def _has_words(text: str) -> bool:
    return not all(map(_is_number, re.findall(r"[^\s,;|\"']+", text)))


def explain(dialect: Dialect, refused: Line, opening: Sequence[Line]) -> str:
    """The message for `refused`, in a file whose first rows are `opening`."""
    text = dialect.content(refused.text)
    shown = refused.text[:_SHOWN].rstrip("\r\n") + "..." * (len(refused.text) > _SHOWN)
    cause = (
        _title(dialect, refused, opening)
        or _encoding(text)
        or _delimiter(dialect, text)
        or _cells(dialect, refused, opening[0])
    )
    return f"line {refused.number} ({shown!r}) {cause}"


def misread(dialect: Dialect, text: str) -> str | None:
    """The complaint about a line that genfromtxt reads, though hardly as it is meant."""
    whole_numbers = dialect.dtype.kind in "iu"
    if not dialect.numeric or not _signs_of_doubt(dialect.delimiter, whole_numbers).search(text):
        return None
    row, declared = dialect.split(text), str(dialect.options["missing_values"])
    uncut = len(row) == 1 and not dialect.habits.numeric
    if uncut and (cause := _other_delimiter(dialect, row[0])):
        return cause
    cut = dialect.delimiter == "," and _CUT.search(dialect.content(text))
    if cut and any(map(is_word, map(bare, row))):
        return (
            f"has {cut[0]!r}, which is cut at its comma; if that is a decimal comma, pass "
            f"delimiter={cut[0][0]!r}"
        )
    for column, cell in dialect.used(row).items():
        has = f"has {(cell := bare(cell))!r} in column {column + 1}"
        if is_number(cell):
            if whole_numbers and re.search(r"[.,]0*[1-9]", cell):
                return f"{has}, which does not fit {dialect.dtype}; pass a dtype= that holds it"
        elif _DRESSED.fullmatch(cell) and cell not in declared:
            return f"{has}, which is taken for a missing value; pass converters= to read it"
        elif column in dialect.habits.numeric and is_word(cell) and cell not in declared:
            return (
                f"{has}, which is taken for a missing value; pass missing_values={cell!r} if it is "
                "one, or skip_header= or skip_footer= if the line is no data"
            )
    return None


def rounded(dialect: Dialect, text: str) -> str | None:
    """The complaint about a line with an integer that a float cannot hold."""
    for column, cell in enumerate(map(bare, dialect.split(text)), 1):
        if re.fullmatch(r"[-+]?\d{16,20}", cell) and int(cell) != float(cell):
            return f"has {cell} in column {column}, which a float would round; pass dtype="
    return None


@cache
def _signs_of_doubt(delimiter: str | None, whole_numbers: bool) -> re.Pattern[str]:
    plain = re.escape(delimiter or " \t") + "." * (not whole_numbers)
    # A search for one class of characters is quick. A minus or a blank counts only after a digit.
    return re.compile(rf"[^+0-9\r\neE{plain}](?:(?<![- ])|(?<=\d-)|(?<=\d )\d)")


def _title(dialect: Dialect, refused: Line, opening: Sequence[Line]) -> str | None:
    cells = _split(dialect.content(refused.text), dialect.delimiter)
    failed = any([re.fullmatch(SPREADSHEET_ERROR, cell.strip()) for cell in cells])
    dated = len(cells) > 1 and any([re.match(r"\W*\d", cell) for cell in cells])
    if refused != opening[0] or failed or dated or not all(map(_has_words, cells)):
        return None
    # A row of data with one bad cell must not be taken for a header: skipping it would lose it.
    for line in opening[1:]:
        text = dialect.content(line.text)
        if dialect.accepts([line.text]) or (re.search(r"\d", text) and not _has_words(text)):
            return f"looks like a header or title; pass {dialect.skip}={line.number - 1} to skip it"
    return None


def undecoded(text: str) -> str | None:
    """The complaint about `text`, if it has bytes that could not be decoded."""
    if re.search("[\udc80-\udcff]", text):
        return "has bytes that are not in its encoding; pass encoding=, such as 'cp1252'"
    return None


def _encoding(text: str) -> str | None:
    if "\0" in text:
        return "has null bytes; pass the encoding= that it has, or use load if it is binary"
    return undecoded(text)


def _delimiter(dialect: Dialect, text: str) -> str | None:
    if dialect.forgiving or '"' in text.replace('";"', "").strip('"'):
        return None
    return _other_delimiter(dialect, text)


def _other_delimiter(dialect: Dialect, text: str) -> str | None:
    if all([_is_numeric(cell) for cell in _split(text, dialect.delimiter)]) and (
        dialect.delimiter or len(text.split()) > 1
    ):
        return None
    for delimiter, name in _DELIMITERS.items():
        cells = _split(text, delimiter)
        if delimiter != dialect.delimiter and len(cells) > 1 and all(map(_is_numeric, cells)):
            advice = f"is separated by {name}; pass delimiter={delimiter!r}"
            if any(["," in cell for cell in cells]):
                return f"{advice}, and for its decimal commas {_DECIMAL_COMMAS}"
            if delimiter == "," and len(cells) == 2:
                return f"{advice}, or if that is a decimal comma {_DECIMAL_COMMAS}"
            return advice
    return None


def _split(text: str, delimiter: str | None) -> list[str]:
    """The cells that are not empty."""
    return [cell for cell in text.split(delimiter) if cell.strip()]


def _cells(dialect: Dialect, refused: Line, first: Line) -> str:
    cells, expected = (
        dialect.content(line.text).split(dialect.delimiter) for line in (refused, first)
    )
    if not dialect.quote and any([cell.count('"') % 2 for cell in cells]):
        return "has quotes around a cell with a delimiter in it; pass quotechar='\"'"
    try:
        dialect.parse([refused.text])
    except ValueError as error:
        # NumPy counts rows within the batch, which would mislead.
        reason = re.sub(r" at row \d+", "", str(error)).strip()
        found = re.search(r"string (['\"])(.*)\1 to .*, column (\d+)\.$", reason)
        if found:
            return _cell(dialect, found[2], int(found[3]), cells, refused, refused == first)
        return f"has {len(cells)} columns, which do not fit usecols= or dtype=: {reason}"
    return (
        f"has {len(cells)} columns, but line {first.number} has {len(expected)}: the rows are "
        f"ragged; pass usecols=range({min(len(cells), len(expected))}) for the columns that both "
        f"have, {dialect.skip}={first.number} if that line is a title, or max_rows= for a footer"
    )


def _cell(
    dialect: Dialect, cell: str, column: int, cells: list[str], line: Line, first: bool
) -> str:
    cell = cell.strip()
    if not "".join(cells).strip():
        return (
            f"has only empty cells; pass comments={line.text.strip()!r} if such rows are blank, or "
            "use genfromtxt if their values are missing"
        )
    if cell in ("", '""'):
        if first and column == len(cells):
            return f"ends with an empty cell; pass usecols=range({column - 1}), or use genfromtxt"
        return (
            f"has an empty cell in column {column}; pass converters=lambda s: float(s.strip() or "
            "'nan'), or use genfromtxt with filling_values="
        )
    if re.fullmatch(SPREADSHEET_ERROR, cell):
        return (
            f"has the spreadsheet error {cell} in column {column}; use genfromtxt to read it as "
            "NaN (with comments=None if it is NumPy's), or pass converters= or usecols="
        )
    has = f"has {cell!r} in column {column}"
    if cell[0] in "\"'" and not dialect.quote:
        return f"{has}, which is quoted; pass quotechar={cell[0]!r}"
    if _WITH_COMMAS.fullmatch(cell):
        return (
            f"{has}; for decimal commas pass {_DECIMAL_COMMAS}, and for commas between thousands "
            "converters=lambda s: float(s.replace(',', ''))"
        )
    if cell.isascii() and _is_number(cell) and not dialect.converts:
        return f"{has}, which does not fit {dialect.dtype}; pass a dtype= that holds it"
    hint = f"skiprows={line.number} for a header" if first else "max_rows= for a footer"
    return (
        f"{has}, which could not be converted to {dialect.dtype}; pass converters= to read it, "
        f"usecols= to leave the column out, delimiter= if it is several cells, or {hint}"
    )
