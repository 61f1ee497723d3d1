"""A pass: operations over one box that run as one loop, each element being visited once."""

from collections.abc import Iterable
from itertools import pairwise, product
from operator import attrgetter
from typing import Any

from distarray.backends.folds import Fold
from distarray.backends.programs import Program
from distarray.graph.nodes import Node
from distarray.graph.ops import Number, Op, Patchwork, Region
from distarray.graph.steps import Arrival, Launch, Step
from distarray.graph.streams import plan_stream
from distarray.layout.boxes import Box, intersect, volume
from distarray.layout.caches import cached, charge

_LAUNCH_BYTES, _OPERAND_BYTES = 1 << 10, 1 << 7


class Pass:
    """Computes `results`, each into its region. `ops` are they and all that they need."""

    def __init__(self, ops: Iterable[Op], results: dict[Op, Region]) -> None:
        self.ops, self._results = sorted(ops, key=attrgetter("position")), results
        self._box, self._last = next(iter(results.values())).box, self.ops[-1]
        self._patchworks = [x for op in self.ops for x in op.inputs if type(x) is Patchwork]
        strips = [piece.slot for x in self._patchworks for piece in x[1:]]
        self._arrival = Arrival(frozenset(strips))
        self._branching = [x for x in self._patchworks if not x[0].stored]
        self._listings: dict[tuple[bool, ...], _Listing] = {}
        watched: list[Any] = [op.node.watch.words for op in self.ops]
        self._words = None if None in watched else frozenset().union(*watched)

    def launches(self, box: Box | None = None) -> list[Step]:
        """Compute `box`, by default all. What needs no halo comes first, while halos travel."""
        box, found = box or self._box, list[Step]()
        cut = self._patchworks and _cells(box, frozenset([x.boxes for x in self._patchworks]))
        for cell, waits in cut or [(box, False)]:
            if waits and self._arrival not in found:
                found.append(self._arrival)
            found.append(self._launch(cell))
        return found

    def stream(self, slot: int, fold: Fold) -> list[Step]:
        """Reduce the last result, without storing it, to the partials in `slot`."""
        pieces = frozenset([x.boxes for x in self._patchworks])
        cells = [cell for cell, _ in _cells(self._box, pieces)]
        return plan_stream(self.launches, cells, self._results[self._last], slot, fold)

    def _launch(self, cell: Box) -> Launch:
        branches = tuple([x.piece(cell).stored for x in self._branching])
        listing = self._listings.get(branches)
        if listing is None:
            ops = self._reached(cell) if branches else self.ops
            listing = self._listings[branches] = _Listing(ops, self._results, cell)
        cuts = [(x.piece(cell) if type(x) is Patchwork else x).at(cell) for x in listing.operands]
        charge(_LAUNCH_BYTES + _OPERAND_BYTES * len(cuts))
        last = self._last
        return Launch(listing.program, cuts, last.order, last.backend, listing.nodes, self._words)

    def _reached(self, cell: Box) -> list[Op]:
        needed = set(self._results)
        for op in reversed(self.ops):
            if op in needed:
                pieces = [x.piece(cell) if type(x) is Patchwork else x for x in op.inputs]
                needed.update([x for x in pieces if type(x) is Op])
        return [op for op in self.ops if op in needed]


class _Listing:
    """Operations as a program, in which equal steps and equal inputs stand once."""

    def __init__(self, ops: list[Op], results: dict[Op, Region], cell: Box) -> None:
        self.operands: list[Any] = []
        """The program's inputs, and then its outputs."""
        self.nodes: list[list[Node]] = []
        numbers: dict[Any, int] = {}
        program: dict[Any, int] = {}
        written: dict[Any, tuple[int, Region]] = {}
        for op in ops:
            kernel, arguments = op.kernel, []
            for k, x in enumerate(op.inputs):
                if type(x) is Patchwork and not x.piece(cell).stored:
                    x = x.piece(cell)
                key = _identity(x, kernel.takes and kernel.takes[k])
                number = numbers.get(key)
                if number is None:
                    number = numbers[key] = ~len(self.operands)
                    self.operands.append(x)
                arguments.append(number)
            number = arguments[0]
            if kernel.name != "cast" or number < 0 or self.nodes[number][0].dtype != kernel.dtype:
                number = program.setdefault((kernel, tuple(arguments)), len(program))
                if number == len(self.nodes):
                    self.nodes.append([])
                self.nodes[number].append(op.node)
            numbers[op] = number
            if region := results.get(op):
                numbers[region.key] = number
                written[region.key] = number, region
        roots = {x.root for op in ops for x in op.regions if x.stored}
        outputs, targets = zip(*written.values())
        self.operands += targets
        self.program = Program(tuple(program), outputs, any([x.root in roots for x in targets]))


def _identity(x: Any, taken_as: Any) -> Any:
    """Equal for inputs that one operand of a program can serve."""
    if type(x) is Patchwork:
        return tuple([piece.key for piece in x if piece.stored])
    if type(x) is Number or not x.shape:
        return x.key, taken_as
    return x.key if x.stored else x


@cached
def _cells(box: Box, patchworks: frozenset[tuple[Box, ...]]) -> list[tuple[Box, bool]]:
    """Cut `box` so that no cell has two pieces of an operand, and tell if each may need a halo."""
    parts = [box, *filter(None, [intersect(piece, box) for own in patchworks for piece in own])]
    edges = [sorted({edge for cut in cuts for edge in cut}) for cuts in zip(*parts)]
    cells = sorted(product(*[list(pairwise(own)) for own in edges]), key=volume, reverse=True)
    strips = [piece for own in patchworks for piece in own[1:]]
    return [(cell, any([intersect(cell, strip) for strip in strips])) for cell in cells]
