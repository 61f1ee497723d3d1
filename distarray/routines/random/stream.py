"""Draw any box of an array from one stream of random numbers, by jumping ahead in it."""

from math import prod
from typing import Any

import numpy as np

from distarray.layout.boxes import Box, Shape, extents, run_axis, runs, tiles, volume, whole, within

CAN_JUMP = (np.random.PCG64, np.random.PCG64DXSM)

_JUMP_COST = 1024
"""A jump costs about as much as drawing this many numbers."""

_TILE_ELEMENTS = 1 << 18


class Stream:
    """Random access to the uniform numbers that a generator is about to draw."""

    def __init__(self, bits: Any, dtype: Any) -> None:
        self._state = bits.state
        self._bits = type(bits)(0)
        self._generator = np.random.Generator(self._bits)
        self._dtype = np.dtype(dtype)

    def seek(self, position: int) -> dict[str, Any]:
        """Go to number `position`, and return the generator's state there."""
        self._bits.state = self._state
        if self._dtype == np.float64:
            self._bits.advance(position)
            # Jumping drops a buffered half word, which drawing doubles would have kept.
            return {**self._state, "state": self._bits.state["state"]}
        if position:
            # Singles take half a word each, and the first may be left over from an earlier draw.
            words, half = divmod(position - self._state["has_uint32"], 2)
            self._bits.advance(words)
            self._generator.random(half, np.float32)
        return dict(self._bits.state)

    def fill(self, block: Any, box: Box, shape: Shape) -> None:
        """Write the numbers of `box`, of an array of `shape` drawn in C order, to a dense block."""
        axis = run_axis(box, shape)
        if axis and prod(shape[axis:]) - volume(box[axis:]) < _JUMP_COST:
            # The gaps between runs are short: draw them too, and drop them.
            wide = (*box[:axis], *whole(shape[axis:]))
            for outer in tiles(wide[:axis], _TILE_ELEMENTS // prod(shape[axis:])):
                drawn = np.empty(extents(outer) + shape[axis:], self._dtype)
                self.fill(drawn, outer + wide[axis:], shape)
                block[within(outer, box[:axis])] = drawn[(..., *within(box[axis:])[:-1])]
            return
        length, starts = runs(box, shape)
        for row, start in zip(block.reshape(-1, length), starts):
            self.seek(start)
            self._generator.random(dtype=self._dtype, out=row)
