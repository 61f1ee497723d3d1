"""What a cell of a text table holds: a number in some notation, a missing value, or a word."""

import re

_FAILURES = (
    "DIV/0 VALUE REF NUM NULL NAME SPILL CALC ERROR FIELD WERT BEZUG ZAHL VALEUR NOMBRE NOM NUL "
    "VALOR VALORE RIF NOME NULO WAARDE VERW GETAL NAAM DEEL/0"
)
_NOT_AVAILABLE = r"#(?:N/A(?: N/A)?|N/[DB]|N[VA])"
_NOT_FINITE = r"#(?<=1\.#)(?:IN[FD]|[QS]NAN)[\de+]*"
"""Programs built with older Microsoft compilers print infinity as 1.#INF, and NaN as 1.#QNAN."""
SPREADSHEET_ERROR = (
    rf"(?:{_NOT_AVAILABLE}|{_NOT_FINITE}|#[¡¿]?(?:{_FAILURES.replace(' ', '|')})[!?])"
)
"""What spreadsheets put in a cell that has no value, in the commonest languages."""
TYPESET = {0x2212: "-"} | {ord(c) + 0xFEE0: c for c in "0123456789+-."}
"""The minus sign and the full-width forms."""

_MISSING = re.compile(
    rf"|{_NOT_AVAILABLE}|n/?a|n\.[ad]\.|null|none|missing|[-?.]|--", re.IGNORECASE
)
_SPACERS = "'\u2019\xa0\u202f"
"""Marks between thousands that are a decimal mark nowhere."""
_LEAD = r"[1-9]\d{0,2}"
_WITH_DECIMAL_COMMA = re.compile(
    rf"[-+]?(?:\d*|{_LEAD}(?:[.{_SPACERS}]\d{{3}})+),\d+(?:[eE][-+]?\d+)?"
)
_WITH_THOUSANDS = re.compile(rf"[-+]?{_LEAD}(?:[,{_SPACERS}]\d{{3}})+(?:\.\d+)?")
_WITHOUT_THOUSANDS = dict.fromkeys(map(ord, "," + _SPACERS))
_WITH_POINT = dict.fromkeys(map(ord, "." + _SPACERS)) | {ord(","): "."}


def bare(cell: str) -> str:
    """`cell` without the blanks and quotes around it, and with plain digits and signs."""
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        cell = cell[1:-1].strip()
    return cell if cell.isascii() else cell.translate(TYPESET)


def is_plain_number(cell: str) -> bool:
    """Whether Python reads the bare `cell` as a number."""
    try:
        (complex if "j" in cell else float)(cell)
    except ValueError:
        return False
    return True


def has_decimal_comma(cell: str) -> bool:
    """Whether the bare `cell` may be a number with a decimal comma."""
    return bool(_WITH_DECIMAL_COMMA.fullmatch(cell))


def has_thousands(cell: str) -> bool:
    """Whether the bare `cell` may be a number with commas or spacers between its thousands."""
    return bool(_WITH_THOUSANDS.fullmatch(cell))


def in_plain_notation(cell: str) -> str:
    """The bare `cell` as NumPy reads numbers. A comma that may be a decimal one is taken so."""
    if has_decimal_comma(cell):
        return cell.translate(_WITH_POINT)
    return cell.translate(_WITHOUT_THOUSANDS) if has_thousands(cell) else cell


def is_number(cell: str) -> bool:
    """Whether the bare `cell` is a number in any notation that is read."""
    return is_plain_number(cell) or has_decimal_comma(cell) or has_thousands(cell)


def is_missing(cell: str) -> bool:
    """Whether the bare `cell` is empty, or a usual way to say so."""
    return bool(_MISSING.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether the bare `cell` is neither a number nor stands in for one."""
    return not (is_number(cell) or is_missing(cell) or re.fullmatch(SPREADSHEET_ERROR, cell))


def split(content: str, delimiter: str | None, quote: str | None = None) -> list[str]:
    """The cells of a line. Without a `quote`, only a quoted number may hold the delimiter."""
    if (quote or '"') not in content:
        return content.split(delimiter)
    mark = re.escape(quote or "")
    quoted = f"{mark}(?:[^{mark}]|{mark}{mark})*{mark}" if quote else r'"[-+\d.,eE]*"'
    if delimiter is None:
        return re.findall(rf"{quoted}(?!\S)|\S+", content)
    edge = re.escape(delimiter)
    return re.findall(rf"( *{quoted} *|.*?){edge}", content + delimiter, re.DOTALL)
