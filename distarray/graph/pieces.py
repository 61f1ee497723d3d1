"""Operands that come in pieces: a view of the local block, and the strips of a halo."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import Any

from distarray.layout.boxes import Box, intersect, within

Pieces = list[tuple[Box, Any]]
"""Boxes of the result, each with an operand's part: a block that broadcasts, or a scalar."""


def cells(boxes: Iterable[Box]) -> Iterator[Box]:
    """The grid that the edges of `boxes` draw."""
    edges = [sorted({edge for cut in cuts for edge in cut}) for cuts in zip(*boxes)]
    return product(*[list(pairwise(axis_edges)) for axis_edges in edges])


def piece_at(pieces: Pieces, cell: Box) -> tuple[Box, Any]:
    """The piece in which `cell` lies."""
    for piece in pieces[:-1]:
        if intersect(piece[0], cell) is not None:
            return piece
    return pieces[-1]


def part_of(box: Box, block: Any, cell: Box) -> Any:
    """What the piece `block`, at `box`, has in `cell`."""
    if box == cell or not getattr(block, "ndim", 0):
        return block
    own = within(cell, box)[-1 - block.ndim : -1]
    return block[tuple([slice(None) if n == 1 else part for n, part in zip(block.shape, own)])]
