"""The steps of a schedule. Each is called with the queue's values, and names them by slot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from distarray.backends import loops
from distarray.backends.host import Backend, DType
from distarray.backends.programs import Program
from distarray.backends.tiles import run_tiles
from distarray.graph.nodes import Node
from distarray.graph.ops import Cut
from distarray.layout.boxes import Shape
from distarray.settings import config

Step = Callable[[list[Any]], None]

errors: dict[tuple[Node, str], None] = {}
"""The floating-point errors that are yet to be warned of, in NumPy's words."""


def allocate(
    slot: int, backend: Backend, shape: Shape, dtype: DType, order: Any, values: list[Any]
) -> None:
    """Give `slot` new memory."""
    values[slot] = backend.empty_in_order(shape, dtype, order)


def snapshot(slot: int, values: list[Any]) -> None:
    """Read a copy of a block that is about to be overwritten."""
    values[slot] = values[slot].copy("K")


def copy(source: int, target: int, values: list[Any]) -> None:
    """Assign one block to another."""
    values[target][...] = values[source]


def pick(slot: int, source: int, mask: int, values: list[Any]) -> None:
    """Take what a mask selects."""
    values[slot] = loops.compress(values[source], values[mask])


@dataclass(eq=False, slots=True)
class Launch:
    """Runs a program on one cell. Once it is compiled, it passes offsets instead of views."""

    program: Program
    cuts: list[Cut]
    """The inputs, and then the outputs."""
    order: tuple[int, ...]
    backend: Backend
    nodes: list[list[Node]]
    """Those that each step of the program stands for."""
    words: frozenset[str] | None
    """The errors that any of them warns of; None leaves errors to NumPy."""
    loop: Any = None
    operands: Any = None
    """Picks the whole blocks out of the queue's values."""

    def __call__(self, values: list[Any]) -> None:
        loop = self.loop if config.compile else None
        if loop and (stop := loop.start(self.operands(values))) < 0:
            return
        parts = [values[slot] if key is None else values[slot][key] for slot, key in self.cuts]
        count, backend = len(parts) - len(self.program.outputs), self.backend
        inputs, outputs = parts[:count], parts[count:]
        report = None if self.words is None else self._report
        if loop:
            self.loop, by_numpy = None, partial(run_tiles, backend, self.program, report=report)
            loop.finish(stop, inputs, outputs, by_numpy)
        elif loop := backend.run_program(self.program, inputs, outputs, self.order, report):
            offsets = [
                0 if key is None else backend.address(part) - backend.address(values[slot])
                for (slot, key), part in zip(self.cuts, parts)
            ]
            self.operands = itemgetter(*[slot for slot, _ in self.cuts])
            self.loop = loop.displaced(offsets, self.words)

    def _report(self, number: int, words: str) -> None:
        errors.update({(node, words): None for node in self.nodes[number]})
