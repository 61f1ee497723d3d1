"""A pass: operations over one box that run as one loop, each element being visited once."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, product
from math import prod
from operator import attrgetter
from typing import Any

from distarray.backends.host import Block
from distarray.backends.programs import Program, cast_to, kernel_of
from distarray.backends.tiles import shaped
from distarray.graph.ops import Op, Patchwork, Region
from distarray.layout.boxes import Box, extents, intersect, volume
from distarray.layout.grid import PLAN_CACHE_SIZE
from distarray.layout.plans.tiles import Tile, plan_tiles

Error = tuple[Op, str]
"""An operation, and NumPy's words for a floating-point error."""

SMALL_SHARE = 8
"""An input is cheap to copy if it is at most this fraction of the result."""

arrivals: list[Callable[[], None]] = []
"""Waits for the halos that are in flight."""


def await_halos() -> None:
    """Block until all halos have arrived. That needs nothing more of the other ranks."""
    while arrivals:
        arrivals[0]()
        del arrivals[0]


def copy_of(x: Op, target: Region) -> Op:
    """The operation that copies `x` to `target`."""
    kernel = kernel_of(cast_to(x.dtype), (x.dtype,), x.dtype, x.dtype)
    copy = Op(kernel, [x], target.box, x.order, x.backend, target)
    copy.watched = frozenset()
    return copy


def fresh_region(op: Op) -> Region:
    """New memory for the result of `op`."""
    block = op.backend.empty_in_order(extents(op.box), op.dtype, op.order)
    return Region(op.box, block, op.backend)


def overwrites_input(op: Op, chain: Iterable[Op]) -> bool:
    """Whether the write `op` changes elements that its `chain` reads at other indices.

    Small inputs of that kind, such as a row of the target, are copied instead; so call it only
    when `op` is next to run.
    """
    target, backend = op.target, op.backend
    if target is None:
        return False
    for x in [x for each in chain for x in each.regions if x.block is not None]:
        elsewhere = x.root == target.root and x.key != target.key and _origin(x) != _origin(target)
        if elsewhere and backend.overlaps(x.block, target.block):
            if x.block.size * SMALL_SHARE > target.block.size:
                return True
            x.place(x.block.copy("K"), backend)
    return False


def _origin(region: Region) -> Any:
    """What maps indices to addresses, if the block is not broadcast."""
    address, strides, shape, dtype, box = region.key
    start = address - sum([first * step for (first, _), step in zip(box, strides)])
    return (start, strides, dtype) if shape == extents(box) else region


class Pass:
    """Computes `results`, each into its region. `ops` are they and all that they need.

    If it is `staged`, the results go to fresh memory first, and are then copied to their regions.
    """

    def __init__(self, ops: Iterable[Op], results: dict[Op, Region], staged: bool = False) -> None:
        self.ops = sorted(ops, key=attrgetter("position"))
        self._finals = results if staged else {}
        self.results = {op: fresh_region(op) for op in results} if staged else results
        self.box = next(iter(results.values())).box
        self._backend, self._order = self.ops[-1].backend, self.ops[-1].order
        self._patchworks = [x for op in self.ops for x in op.inputs if type(x) is Patchwork]
        self._branching = [x for x in self._patchworks if x[0].block is None]
        self._traces: dict[tuple[bool, ...], _Trace] = {}

    def run(self, box: Box | None = None) -> None:
        """Compute `box`, by default all. What needs no halo comes first, while halos travel."""
        box, patchworks = box or self.box, self._patchworks
        cut = patchworks and _cells(box, frozenset([x.boxes for x in patchworks]))
        for cell, waits in cut or [(box, False)]:
            if waits and arrivals:
                await_halos()
            self._run_cell(cell)
        for op, region in self._finals.items():
            region.block[...] = self.results[op].block

    def stream(self, last: Op) -> Iterator[tuple[Tile, Block]]:
        """Run a tile at a time, and yield each tile of `last`, which is not stored."""
        backend, box = self._backend, self.box
        tiling = plan_tiles(extents(box), last.order, backend.fold_elements)
        flat = backend.empty((prod(tiling[0].shape),), last.dtype)
        window, shape = self.results[last], None
        for tile in tiling:
            if tile.shape != shape:
                shape = tile.shape
                window.block = shaped(flat, shape, last.order)
            window.box = tuple([(a + at, b + at) for (a, b), (at, _) in zip(tile.box, box)])
            self.run(window.box)
            yield tile, window.block

    def _run_cell(self, cell: Box) -> None:
        branches = tuple([x.piece(cell).block is None for x in self._branching])
        trace = self._traces.get(branches)
        if trace is None:
            ops = self._reached(cell) if branches else self.ops
            trace = self._traces[branches] = _Trace(ops, self.results, cell)
        inputs = [
            x.piece(cell).at(cell) if type(x) is Patchwork else x.at(cell) if located else x
            for x, located in trace.sources
        ]
        outputs = [region.at(cell) for region in trace.targets]
        report = None if self.ops[-1].watched is None else trace.report
        self._backend.run_program(trace.program, inputs, outputs, self._order, report)

    def _reached(self, cell: Box) -> list[Op]:
        needed = set(self.results)
        for op in reversed(self.ops):
            if op in needed:
                pieces = [x.piece(cell) if type(x) is Patchwork else x for x in op.inputs]
                needed.update([x for x in pieces if type(x) is Op])
        return [op for op in self.ops if op in needed]

    def errors(self) -> list[Error]:
        """The floating-point errors that the operations have met."""
        return [error for trace in self._traces.values() for error in trace.errors]


class _Trace:
    """Operations as a program, in which equal steps and equal inputs stand once."""

    def __init__(self, ops: list[Op], results: dict[Op, Region], cell: Box) -> None:
        self.sources: list[tuple[Any, bool]] = []
        self.errors: dict[Error, None] = {}
        self._ops: list[list[Op]] = []
        numbers: dict[Any, int] = {}
        steps: dict[Any, int] = {}
        written: dict[Any, tuple[int, Region]] = {}
        for op in ops:
            kernel, arguments = op.kernel, []
            for k, x in enumerate(op.inputs):
                if type(x) is Patchwork and x.piece(cell).block is None:
                    x = x.piece(cell)
                if located := isinstance(x, Region):
                    key = x if x.block is None else x.key
                    if x.block is not None and not x.block.ndim:
                        key = key, kernel.takes and kernel.takes[k]
                elif type(x) is Patchwork:
                    key = tuple([piece.key for piece in x if piece.block is not None])
                else:  # By their text, since 0.0 == -0.0.
                    key = repr(x), type(x), kernel.takes and kernel.takes[k]
                number = numbers.get(key)
                if number is None:
                    number = numbers[key] = ~len(self.sources)
                    self.sources.append((x, located))
                arguments.append(number)
            number = arguments[0]
            if kernel.name != "cast" or number < 0 or self._ops[number][0].dtype != op.dtype:
                number = steps.setdefault((kernel, tuple(arguments)), len(steps))
                if number == len(self._ops):
                    self._ops.append([])
                self._ops[number].append(op)
            numbers[op] = number
            if region := results.get(op):
                numbers[region.key] = number
                written[region.key] = number, region
        roots = {x.root for op in ops for x in op.regions if x.block is not None}
        outputs, self.targets = zip(*written.values())
        in_place = any([region.root in roots for region in self.targets])
        self.program = Program(tuple(steps), outputs, in_place)

    def report(self, number: int, words: str) -> None:
        self.errors.update({(op, words): None for op in self._ops[number]})


@lru_cache(PLAN_CACHE_SIZE)
def _cells(box: Box, patchworks: frozenset[tuple[Box, ...]]) -> list[tuple[Box, bool]]:
    """Cut `box` so that no cell has two pieces of an operand, and tell if each may need a halo."""
    parts = [box, *filter(None, [intersect(piece, box) for own in patchworks for piece in own])]
    edges = [sorted({edge for cut in cuts for edge in cut}) for cuts in zip(*parts)]
    cells = sorted(product(*[list(pairwise(own)) for own in edges]), key=volume, reverse=True)
    strips = [piece for own in patchworks for piece in own[1:]]
    return [(cell, any([intersect(cell, strip) for strip in strips])) for cell in cells]
