"""The text of a profile's table."""

import linecache
import os
from collections.abc import Sequence

_SOURCE_WIDTH = 44


class SourceLine:
    """The base of a profile's lines."""

    filename: str
    number: int

    @property
    def location(self) -> str:
        """As in ``job.py:12``."""
        return f"{os.path.basename(self.filename)}:{self.number}"

    @property
    def source(self) -> str:
        """Its text."""
        return linecache.getline(self.filename, self.number).strip()


def share(replayed: int, planned: int) -> str:
    """How much of the elementwise calls was replayed; nothing if there were none."""
    return f"{replayed / (replayed + planned):.0%}" if replayed + planned else ""


def clipped(source: str) -> str:
    """As much of a line of `source` as a table shows."""
    return source if len(source) <= _SOURCE_WIDTH else source[: _SOURCE_WIDTH - 3] + "..."


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """`rows` of a name, some figures and a line of source, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), source]).rstrip()
        for name, *cells, source in rows
    ]
