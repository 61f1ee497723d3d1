"""The step of a schedule that hands a value over in tiles, without storing it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from distarray.backends.host import Backend, Block, DType
from distarray.backends.tiles import shaped
from distarray.graph.steps import Step
from distarray.layout.plans.tiles import Tile


@dataclass(frozen=True, slots=True)
class Stream:
    """Compute a value a tile at a time, for the function in `slot`, whose answer replaces it."""

    slot: int
    window: int
    """The slot of the present tile."""
    tiles: list[tuple[Tile, Sequence[Step]]]
    backend: Backend
    dtype: DType
    order: tuple[int, ...]

    def __call__(self, values: list[Any]) -> None:
        values[self.slot] = values[self.slot](self._tiles(values))

    def _tiles(self, values: list[Any]) -> Iterator[tuple[Tile, Block]]:
        flat, shape = self.backend.empty((prod(self.tiles[0][0].shape),), self.dtype), None
        for tile, steps in self.tiles:
            if tile.shape != shape:
                shape = tile.shape
                values[self.window] = shaped(flat, shape, self.order)
            for step in steps:
                step(values)
            yield tile, values[self.window]
