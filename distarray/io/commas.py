"""Whether the commas in a file's numbers are decimal ones. Only the whole file can tell.

Each batch is parsed as if they were, and notes the cells that speak for and against that.
"""

from dataclasses import dataclass, field

from distarray.io import cells
from distarray.io.diagnosis import Line
from distarray.io.dialect import Dialect
from distarray.io.lines import Batch

_COMMA, _EITHER, _POINT = "1,5", "1,500", "1.5"
"""The kinds of cell: with a decimal comma; with that or one between thousands; with a point."""


@dataclass
class Commas:
    """The first cell of each kind, with the number of its line."""

    first: dict[str, Line] = field(default_factory=dict)

    def look_through(self, dialect: Dialect, batch: Batch) -> None:
        """Note the cells of `batch`, going no further than is needed."""
        for sign, kind in (('"' if dialect.delimiter == "," else ",", _COMMA), (".", _POINT)):
            if dialect.reads_notation and batch.may_hold(sign):
                for number, text in enumerate(batch):
                    if kind in self.first:
                        break
                    if sign in text:
                        self.look_at(dialect, Line(number, text))

    def look_at(self, dialect: Dialect, line: Line) -> None:
        """Note the cells of one line."""
        if not (dialect.reads_notation and dialect.habits.reads_commas):
            return
        for cell in map(cells.bare, dialect.used(dialect.split(line.text)).values()):
            if "," in cell and cells.has_decimal_comma(cell):
                kind = _EITHER if cells.has_thousands(cell) else _COMMA
            elif ("." in cell or "," in cell) and cells.is_number(cell):
                kind = _POINT
            else:
                continue
            self.first.setdefault(kind, Line(line.number, cell))

    def extend(self, later: "Commas", start: int) -> None:
        """Add what a batch has noted, whose first line has the number `start`."""
        for kind, (number, cell) in later.first.items():
            self.first.setdefault(kind, Line(start + number, cell))

    def check(self, dialect: Dialect, name: str) -> None:
        """Raise unless the file has no commas in numbers, or they can only be decimal ones."""
        comma, point = self.first.get(_COMMA) or self.first.get(_EITHER), self.first.get(_POINT)
        if comma and (point or _COMMA not in self.first):
            doubt = "whose comma may be a decimal one or stand between thousands"
            if point:
                doubt = f"but line {point.number} has {point.text!r}"
            raise dialect.refusal(
                f"{name}: line {comma.number} has {comma.text!r}, {doubt}; for decimal commas "
                "pass converters=lambda s: float(s.replace('.', '').replace(',', '.')), and for "
                "commas between thousands converters=lambda s: float(s.replace(',', ''))"
            )
