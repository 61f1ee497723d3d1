"""Draw which rank holds what."""

import html
from itertools import islice, pairwise, product

from distarray.arrays.array import DistArray
from distarray.layout.box_layout import as_boxes

_MOST_CELLS = 16
"""Along each axis; beyond that a picture shows the first ones and says so."""


class Picture:
    """A table of ranks by index range: text in a terminal, HTML in a notebook."""

    def __init__(self, title: str, rows: list[list[str]], note: str) -> None:
        self._title, self._rows, self._note = title, rows, note

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows)]
        rule = " " * (widths[0] + 1) + "+" + "+".join("-" * (w + 2) for w in widths[1:]) + "+"
        lines = [self._title]
        for number, (label, *cells) in enumerate(self._rows):
            bar = "|" if number else " "
            middle = bar.join(f" {cell:^{width}} " for cell, width in zip(cells, widths[1:]))
            lines += [f"{label:>{widths[0]}} {bar}{middle}{bar}".rstrip(), rule]
        return "\n".join([*lines, self._note]).rstrip()

    def _repr_html_(self) -> str:
        hues = {
            cell: k for k, cell in enumerate(sorted({c for r in self._rows[1:] for c in r[1:]}))
        }

        def tag(text: str, heading: bool) -> str:
            if heading:
                return f"<th>{text}</th>"
            colour = f"hsl({360 * hues[text] // len(hues)},65%,80%)"
            return f'<td style="background:{colour};color:#000;text-align:center">{text}</td>'

        body = "".join(
            "<tr>" + "".join(tag(text, not (i and j)) for j, text in enumerate(row)) + "</tr>"
            for i, row in enumerate(self._rows)
        )
        return f"<table><caption>{html.escape(self._title)}</caption>{body}</table>{self._note}"


def _ranks(ranks: list[int]) -> str:
    if len(ranks) > 2 and ranks == list(range(ranks[0], ranks[-1] + 1)):
        return f"ranks {ranks[0]}-{ranks[-1]}"
    return f"rank{'s' * (len(ranks) > 1)} " + ",".join(map(str, ranks))


def visualize(x: DistArray) -> Picture:
    """A picture of which rank holds which part of `x`; print it, or end a notebook cell with it.

    Not collective. Columns are ranges of the last axis, and rows ranges of all the others.

    Parameters
    ----------
    x : DistArray
        The array to draw.

    Examples
    --------
    >>> "rank 0" in str(da.visualize(da.zeros((4, 4))))
    True
    """
    layout = as_boxes(x._layout)
    how = x.placements or f"{len(layout.holders)} boxes"
    title = f"shape {x.shape}, {how} on {x.mesh!r}"
    if not x.size:
        return Picture(title, [["", ""], ["", "no elements"]], "")
    edges = [sorted({edge for cut in cuts for edge in cut}) for cuts in zip(*layout.holders)]
    ranges = [list(pairwise(axis_edges)) for axis_edges in edges]
    columns = [(cut,) for cut in ranges[-1]] if ranges else [()]
    rows = list(islice(product(*ranges[:-1]), _MOST_CELLS + 1))
    cut_short = max(len(rows), len(columns)) > _MOST_CELLS

    def label(cuts: tuple[tuple[int, int], ...]) -> str:
        return ", ".join(f"{start}:{stop}" for start, stop in cuts)

    def holders(cell: tuple[tuple[int, int], ...]) -> str:
        box, _ = next(layout.index.meeting(cell))
        return _ranks([rank for rank, _ in layout.holders[box]])

    columns = columns[:_MOST_CELLS]
    table = [[label(row), *[holders(row + c) for c in columns]] for row in rows[:_MOST_CELLS]]
    note = f"(only the first {_MOST_CELLS} rows and columns)" if cut_short else ""
    return Picture(title, [["", *map(label, columns)], *table], note)
