"""The backward pass: visit the nodes from the newest to the oldest, the same on every rank."""

from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import repeat
from typing import Any

from distarray.autodiff.cotangents import Total
from distarray.autodiff.stencils import Pads
from distarray.autodiff.tape import Node, Tape


def sweep(tape: Tape, seeds: Iterable[tuple[Node, Any]], inputs: Mapping[Node, Any]) -> list[Total]:
    """What reaches each leaf of `inputs`, which gives its value, from the cotangents `seeds`.

    Unless the tape is lasting, each node lets go of its values as soon as it is done.
    """
    pads = Pads()
    totals: dict[Node, Any] = {leaf: Total(leaf.home, pads) for leaf in inputs}
    waiting: list[tuple[int, Node]] = []

    def give(node: Node, term: Any, factor: float = 1.0) -> None:
        total: Any = totals.get(node)
        if total is None:
            total = [] if node.takes == "list" else Total(node.home, pads, node.takes)
            totals[node] = total
            heappush(waiting, (-node.order, node))
        if node.takes == "list":
            total.append(term)
            return
        total.add(term, factor)
        if node in inputs:
            total.shrink(inputs[node])

    def visit(node: Node, total: Any) -> None:
        assert node.pullback is not None
        if node.takes in ("multiple", "multiples"):
            multiples = total.multiples()
        elif node.takes == "terms":
            multiples = zip(repeat(1.0), total.terms())
        elif node.takes == "list":
            multiples = [(1.0, total)]
        else:
            multiples = [(1.0, total.own() if node.takes == "own" else total.value())]
        for factor, g in multiples:
            for parent, term in zip(node.parents, node.pullback(g), strict=True):
                if parent is not None and term is not None:
                    give(parent, term, factor)
        if not tape.lasting:
            node.pullback, node.parents = None, ()

    def leave_regions(order: int) -> None:
        for region in [region for region in tape.recomputed if region.start > order]:
            tape.recomputed.remove(region)
            region.forget()

    for node, seed in seeds:
        give(node, seed)
    while waiting:
        node = heappop(waiting)[1]
        if tape.recomputed:
            leave_regions(node.order)
        visit(node, totals.pop(node))
    leave_regions(0)
    return [totals[leaf] for leaf in inputs]
