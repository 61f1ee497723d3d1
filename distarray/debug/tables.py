"""The text of a profile's table."""

from collections.abc import Sequence

_SOURCE_WIDTH = 44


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
