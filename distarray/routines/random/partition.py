"""Cut a large draw into tiles, by its shape alone, and give each tile a stream of its own."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np

from distarray.layout.boxes import Box, Interval, Shape
from distarray.layout.grid import GridLayout, Split

_TILE_ELEMENTS = 1 << 13

_LEADING_BIAS = 8
"""The first axis, which is the one most often sharded, gets this many times the others' cuts."""

_STREAM_SPACING = 0x9E3779B97F4A7C15F39CC0605CEDC835
"""2**128 over the golden ratio: its multiples spread evenly around the generator's period."""


class Tiling:
    """Tiles that cut each of the first `axes` axes, so that any block touches few spare ones."""

    def __init__(self, shape: Shape, axes: int, seed: int) -> None:
        tile = list(shape)
        while prod(tile) > _TILE_ELEMENTS and (open := [k for k in range(axes) if tile[k] > 1]):
            axis = min(open, key=lambda k: shape[k] / tile[k] / (1 if k else _LEADING_BIAS))
            tile[axis] = -(-tile[axis] // 2)
        self._shape, self._tile = shape, tile
        self._bits = np.random.PCG64DXSM(seed)
        self._origin = self._bits.state

    @property
    def streams(self) -> tuple[dict[str, Any], Shape, int]:
        """The generator's first state, a tile's shape, and the spacing of the tiles' streams."""
        return dict(self._origin), tuple(self._tile), _STREAM_SPACING

    def _widened(self, cut: Interval, axis: int) -> Interval:
        (start, stop), step = cut, self._tile[axis]
        if start == stop:
            return cut
        return start - start % step, min(stop + -stop % step, self._shape[axis])

    def cover(self, box: Box) -> Box:
        """`box`, grown to the edges of the tiles that it touches."""
        return tuple([self._widened(cut, axis) for axis, cut in enumerate(box)])

    def covering(self, layout: GridLayout) -> GridLayout:
        """The `cover` of every rank's box."""
        splits = [
            Split(dims, tuple([self._widened(cut, axis) for cut in cuts]))
            for axis, (dims, cuts) in enumerate(layout.splits)
        ]
        return layout.replace(splits=splits)

    def tiles(self, box: Box) -> Iterator[tuple[Box, Any]]:
        """Each tile that `box` touches, with a bit generator that is good until the next."""
        edges = [
            [(first, min(first + step, stop)) for first in range(start, stop, step)]
            for (start, stop), step in zip(self.cover(box), self._tile)
        ]
        for tile in product(*edges):
            position = 0
            for (start, _), length in zip(tile, self._shape):
                position = position * length + start
            self._bits.state = self._origin
            self._bits.advance(position * _STREAM_SPACING % (1 << 128))
            yield tile, self._bits
