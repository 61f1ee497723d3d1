"""How a table of numbers is laid out, as its first lines show.

They only choose how to read it. Every line must then fit that choice, or the load raises.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distarray.io import cells
from distarray.io.dialect import Dialect, Habits
from distarray.io.errors import FileFormatError

_DELIMITERS = (";", "\t", "|", ",", None)
"""A file that has one of these between its cells may have the later ones inside them."""


class _Row(NamedTuple):
    """A line that is not empty, cut at one delimiter."""

    number: int
    text: str
    cells: list[str]
    used: dict[int, str]

    @property
    def width(self) -> int:
        """The number of cells, up to the last that is not empty."""
        return max([k + 1 for k, cell in enumerate(self.cells) if cell], default=0)

    @property
    def has_numbers(self) -> bool:
        return any(map(cells.is_number, self.used.values()))

    @property
    def is_heading(self) -> bool:
        """Whether it is all names. A row of data with a bad cell must not pass for that."""
        if re.fullmatch(r"-+", "".join(self.cells)):  # A rule, or units that no column has.
            return True
        names = [c for c in self.used.values() or self.cells if cells.is_word(c)]
        named = any([re.match(r"\W*[^\W\d]", name) for name in names])
        return named and not any(map(cells.is_number, self.cells))

    def is_labelled_like(self, data: "_Row") -> bool:
        """Whether it has a date or a label that differs from that of `data` only in its digits."""
        own, other = ([re.sub(r"\d+", "0", cell) for cell in row.cells] for row in (self, data))
        return any([a == b and "0" in a and cells.is_word(a) for a, b in zip(own, other)])


def habits_of(dialect: Dialect, opening: Sequence[str], name: str, skip: int) -> Habits:
    """The habits of the file `name`, whose lines after the first `skip` begin with `opening`."""
    contents = enumerate(map(dialect.content, opening))
    texts = {number: text for number, text in contents if text.strip(' \t,;|"\x1a')}

    def cut(delimiter: str | None) -> list[_Row]:
        split = [cells.split(text, delimiter, dialect.quote) for text in texts.values()]
        bare = [list(map(cells.bare, each)) for each in split]
        return [_Row(*line, each, dialect.used(each)) for line, each in zip(texts.items(), bare)]

    delimiter = _delimiter(dialect, {each: cut(each) for each in _candidates(dialect)})
    rows = cut(delimiter)
    heading, data, numeric = _parts(rows)
    if data and _may_be_one_column(data):
        try:
            delimiter = _one_column_or_two(dialect, heading, data, name, skip)
        except FileFormatError:
            if not dialect.forgiving:
                raise
            return Habits(dialect.delimiter, reads_commas=False)
        heading, data, numeric = _parts(cut(delimiter))
    if not data:
        return Habits(delimiter)
    numbered = ["", *map(str, range(len(data[0].cells) - 1))]
    if dialect.unaided and not heading and data[0].cells == numbered:
        raise FileFormatError(
            f"{name}: line {data[0].number + 1} ({data[0].text[:40]!r}) may be data, or the header "
            "of a table from pandas; use genfromtxt, with skip_header=1 if it is a header"
        )
    # A last column that is empty is a delimiter at the end of each row, unless it has a name.
    named = min(heading[-1].width, len(data[0].cells)) if heading else 0
    width = max(named, *[row.width for row in data])
    return Habits(delimiter, heading[-1].number + 1 if heading else 0, width, numeric)


def _candidates(dialect: Dialect) -> Sequence[str | None]:
    return _DELIMITERS if dialect.unaided else (dialect.delimiter, *_DELIMITERS)


def _delimiter(dialect: Dialect, cuts: dict[str | None, list[_Row]]) -> str | None:
    """The first at which many rows fall into several numbers; else into one; else into some."""
    tests: list[Callable[[_Row, str | None], bool]] = [
        lambda row, delimiter: sum(map(bool, row.cells)) > 1 and _is_numeric(row, delimiter),
        lambda row, delimiter: len(row.cells) > 1 and _is_numeric(row, delimiter),
        lambda row, _: dialect.unaided and row.width > 1 and row.has_numbers,
    ]
    last = cuts[dialect.delimiter][-1:]
    if last and last[0].width == 1 and last[0].has_numbers:  # One column, under any title.
        del tests[2]
    for test in tests:
        counts = {each: sum([test(row, each) for row in rows]) for each, rows in cuts.items()}
        # A title such as "Run 7" may fall into cells too, but is outnumbered by the data.
        if most := max(counts.values()):
            return next(each for each, count in counts.items() if 2 * count > most)
    return dialect.delimiter


def _is_numeric(row: _Row, delimiter: str | None) -> bool:
    if not row.has_numbers or any(map(cells.is_word, row.used.values())):
        return False
    earlier = _DELIMITERS[: _DELIMITERS.index(delimiter)] if delimiter in _DELIMITERS else ()
    rivals = [each for each in earlier if each and any([each in cell for cell in row.cells])]
    return not (rivals and any(map(cells.is_word, row.cells)))


def _parts(rows: list[_Row]) -> tuple[list[_Row], list[_Row], frozenset[int]]:
    """The rows down to the header; those of data; and the columns that hold numbers."""
    numbered = [row for row in rows if row.has_numbers]
    if not numbered:
        return [], [], frozenset()
    votes: Counter[int] = Counter()
    for row in numbered:
        votes.update({k: cells.is_number(c) - cells.is_word(c) for k, c in row.used.items()})
    numeric = frozenset([column for column, count in votes.items() if count >= 0])
    clean = [r for r in numbered if not any([cells.is_word(r.used.get(k, "")) for k in numeric])]
    if not clean:
        return [], [], numeric
    ((usual, _),) = Counter([row.width for row in clean[::-1]]).most_common(1)
    first = next(row for row in clean if row.width >= usual)
    above = [row for row in rows if row.number < first.number and not row.is_labelled_like(first)]
    last = max([row.number for row in above if row.is_heading], default=-1)
    if sum([row.number < last for row in clean]) > 1:  # That is another table, and not a title.
        last = -1
    heading = [row for row in rows if row.number <= last]
    return heading, [row for row in clean if row.number > last], numeric


def _may_be_one_column(data: list[_Row]) -> bool:
    """Whether all rows are like ``1,5``: two numbers, or one with a comma in it."""
    texts = [row.text.strip() for row in data]
    commas = {text.count(",") for text in texts}
    return max(commas) == 1 and all(map(cells.is_number, texts))


def _one_column_or_two(
    dialect: Dialect, heading: list[_Row], data: list[_Row], name: str, skip: int
) -> str | None:
    """The delimiter of rows like ``1,5``, if the header or the caller settles it."""
    header = heading[-1].text if heading else ""
    padded = any([re.search(r",0\d", row.text) for row in data])  # Integers are not written so.
    if re.search(r",\S", header) or (dialect.delimiter == "," and not (heading or padded)):
        return ","
    if dialect.delimiter not in (",", None) and "," not in header:
        return dialect.delimiter
    row = next(row for row in data if "," in row.text)
    skipping = f" and {dialect.skip}={skip + heading[-1].number + 1}" if heading else ""
    raise dialect.refusal(
        f"{name}: line {skip + row.number + 1} ({row.text!r}) may be two numbers or one; pass "
        f"delimiter=','{skipping} for two, or delimiter=';' for one with a decimal comma"
    )
