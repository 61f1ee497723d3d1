"""The steps of a schedule. Each is called with the queue's values, and names them by slot."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any

from distarray.backends import masking
from distarray.backends.folds import Fold
from distarray.backends.host import Backend, DType
from distarray.backends.programs import Program
from distarray.backends.tiles import run_tiles
from distarray.comm.requests import arrivals
from distarray.graph.nodes import Node
from distarray.graph.ops import Cut
from distarray.graph.sites import Site, Watch
from distarray.layout.boxes import Shape
from distarray.layout.caches import charge
from distarray.settings import config

Step = Callable[[list[Any]], None]

errors: dict[tuple[Site, Watch, str], None] = {}
"""The floating-point warnings that are yet to be issued."""

_SLAB_BYTES = 1 << 10


def note_error(site: Site, watch: Watch, name: str, words: str, flags: int = 0) -> None:
    """The operation `name` has met an error, which NumPy puts in these `words`."""
    if watch.words and words in watch.words:
        errors[site, watch, f"{words} encountered in {name}"] = None


def warn_of_interruption(node: Node) -> None:
    """Warn at the line of a write that an exception has cut short."""
    node.site.warn("a deferred write was interrupted, and left its target half updated", node.watch)


@dataclass(frozen=True, slots=True)
class Allocation:
    """Gives `slot` new memory."""

    slot: int
    backend: Backend
    shape: Shape
    dtype: DType
    order: tuple[int, ...] | None

    @property
    def nbytes(self) -> int:
        """How much."""
        return prod(self.shape) * self.dtype.itemsize

    def __call__(self, values: list[Any]) -> None:
        values[self.slot] = self.backend.empty_in_order(self.shape, self.dtype, self.order)


@dataclass(frozen=True, slots=True)
class Arrival:
    """Waits for the strips of halos that are in `slots`."""

    slots: frozenset[int]

    def __call__(self, values: list[Any]) -> None:
        if arrivals.pending:
            arrivals.wait(map(values.__getitem__, self.slots))


def to_the_end(steps: list[Step], values: list[Any]) -> None:
    """Run all `steps` even if one raises, as NumPy finishes a write before it does."""
    for done, step in enumerate(steps, 1):
        try:
            step(values)
        except (FloatingPointError, RuntimeWarning):
            to_the_end(steps[done:], values)
            raise


def snapshot(slot: int, values: list[Any]) -> None:
    """Read a copy of a block that is about to be overwritten."""
    values[slot] = values[slot].copy("K")


def pick(slot: int, source: int, mask: int, values: list[Any]) -> None:
    """Take what a mask selects."""
    values[slot] = masking.compress(values[source], values[mask])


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
    fold: Fold | None = None
    """What reduces the last output. The last cut is then its partials."""
    loop: Any = None
    operands: Any = None
    """Picks the whole blocks out of the queue's values."""
    slabs: dict[int, "Launch"] = field(default_factory=dict)

    def __call__(self, values: list[Any]) -> None:
        loop = self.loop if config.compile else None
        if loop and (stop := loop.start(self.operands(values))) < 0:
            return
        parts = self.parts(values)
        count, backend = len(parts) - len(self.program.outputs), self.backend
        inputs, outputs = parts[:count], parts[count:]
        report = None if self.words is None else self._report
        if loop:
            self.loop, by_numpy = None, partial(run_tiles, backend, self.program, report=report)
            loop.finish(stop, inputs, outputs, by_numpy)
        elif loop := backend.run_program(
            self.program, inputs, outputs, self.order, report, self.fold
        ):
            offsets = [
                0 if key is None else backend.address(part) - backend.address(values[slot])
                for (slot, key), part in zip(self.cuts, parts)
            ]
            self.operands = itemgetter(*[slot for slot, _ in self.cuts])
            self.loop = loop.displaced(offsets, self.words)

    def parts(self, values: list[Any]) -> list[Any]:
        """What the cell has of each input, and then of each output."""
        return [values[slot] if key is None else values[slot][key] for slot, key in self.cuts]

    def for_rows(self, count: int) -> "Launch":
        """The launch for `count` rows of the cell. Its values are those rows of the `parts`."""
        if count not in self.slabs:
            charge(_SLAB_BYTES)
            whole: list[Cut] = [(k, None) for k in range(len(self.cuts))]
            fold = self.fold and self.fold.for_rows(count)
            self.slabs[count] = replace(self, cuts=whole, fold=fold, loop=None, slabs={})
        return self.slabs[count]

    def warn_of_interruption(self) -> None:
        """Tell the program that some of the results were not written."""
        warn_of_interruption(self.nodes[self.program.outputs[0]][0])

    def _report(self, number: int, words: str) -> None:
        for node in self.nodes[number]:
            note_error(node.site, node.watch, node.recipe.kernel.name, words)
