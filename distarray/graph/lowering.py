"""Turn the waiting nodes into a schedule: steps over slots, which can be run again and again."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from distarray.backends.folds import Fold
from distarray.backends.host import DType
from distarray.backends.programs import cast_to, kernel_of, select
from distarray.graph import backlog, steps
from distarray.graph.aliasing import picker
from distarray.graph.nodes import Node, Position, Recipe, resting_position
from distarray.graph.ops import Op, Region, chain_of, graph_of
from distarray.graph.passes import Pass
from distarray.graph.schedule import Group, choose
from distarray.graph.sites import UNWATCHED
from distarray.graph.tokens import Token, token_for
from distarray.layout.boxes import Box, volume

_CALL_SECONDS, _ELEMENT_SECONDS = 2e-6, 0.4e-9


class Request(NamedTuple):
    """What a run of the queue must do besides all writes. Values are named by their slots."""

    wanted: tuple[int, ...] | None = ()
    """The values to store; None for all that the program still has."""
    changing: tuple[int, ...] = ()
    """Blocks that are about to be written to. All that reads them has to run first."""
    part: tuple[int, Box] | None = None
    """A value, and a small box of it to compute as the answer."""
    stream: tuple[int, Fold] | None = None
    """A value to reduce without storing it. The answer is the partials, which the caller gives."""


class Stage(NamedTuple):
    """The steps of one pass."""

    steps: list[steps.Step]
    nodes: list[Node]
    """All that it computes."""
    stores: list[Node]
    """The nodes whose results it stores in their slots."""
    spent: list[int]
    """The slots that nothing needs afterwards. They are emptied to free their memory."""


class Remainder(NamedTuple):
    """The nodes that go on waiting after a run, with their slots numbered from 0 again."""

    position: Position
    nodes: list[Node]
    pick: Callable[[Sequence[Any]], Sequence[Any]]
    """Takes what they need out of the queue's values."""


class Schedule(NamedTuple):
    """One way to run the queue. It takes two more slots: for the answer, and for a window."""

    stages: list[Stage]
    staying: list[Node]
    remainder: Remainder
    is_large: bool
    """Whether a pass is large enough for the `backlog`."""
    saving: float
    """Roughly the seconds by which its passes beat a call of NumPy for each node."""


def lower(
    nodes: Sequence[Node], values: Sequence[Any], alive: Sequence[int], request: Request
) -> Schedule:
    """The schedule for `request`. It depends on `values` only through `aliasing.relations`."""
    ops, answer = graph_of(nodes, values, set(alive)), len(values)
    by_slot = {op.slot: op for op in ops}
    wanted = {by_slot[slot] for slot in (alive if request.wanted is None else request.wanted)}
    changing = {x.root for op in ops for x in op.regions if x.slot in request.changing}
    streamed = None
    if request.stream:
        source = by_slot[request.stream[0]]
        window, fold = Region(answer + 1, source.box), request.stream[1]
        ops.append(streamed := _copy(source, window, len(ops) + 1, fold.dtype))
    if request.part:
        source = by_slot[request.part[0]]
        wanted |= {op for op in chain_of([source]) if op.kernel.function is select}
    chosen, staying = choose(ops, wanted, changing)
    stages = []
    while chosen:
        group = Group(chosen[0])
        while len(group.roots) < len(chosen) and group.admit(chosen[len(group.roots)]):
            pass
        stages.append(_stage(group, (answer, fold) if group.roots[-1] is streamed else None))
        del chosen[: len(group.roots)]
    if request.part:
        part = Region(answer, request.part[1])
        last = _copy(source, part, len(ops) + 1, source.kernel.dtype)
        work = Pass(chain_of([last]), {last: part})
        fresh = steps.Allocation(answer, last.backend, part.shape, last.kernel.dtype, None)
        stages.append(Stage([fresh, *work.launches()], _nodes(work), [], []))
    left = [op.node._replace(computed=op.computed) for op in staying]
    needed = {answer, *[slot for node in left for slot in node.sources]}
    for stage in reversed(stages):  # What the last one has used is dropped with the queue's list.
        used = {slot for node in stage.nodes for slot in (*node.sources, node.slot)}
        stage.spent.extend(() if stage is stages[-1] else used - needed)
        needed |= used
    stored = {node.slot: stored_token(node) for stage in stages for node in stage.stores}
    is_large = any([volume(op.box) * op.kernel.dtype.itemsize >= backlog.large for op in ops])
    saving = sum([_saving(node) for stage in stages for node in stage.nodes])
    return Schedule(stages, left, remainder_of(left, stored), is_large, saving)


def _saving(node: Node) -> float:
    """On the spot, an operand with a halo is copied, and has to be waited for."""
    recipe = node.recipe
    weight = 1 + 4 * sum([len(pieces) > 1 for pieces in recipe.operands])
    return weight * (_CALL_SECONDS + _ELEMENT_SECONDS * volume(recipe.box))


def _copy(x: Op, target: Region, position: int, dtype: DType) -> Op:
    kernel = kernel_of(cast_to(dtype), (dtype,), dtype, dtype)
    recipe = Recipe(kernel, ((x.box,),), x.box, x.order, x.backend, None)
    node = Node(recipe, (x.slot,), (None,), target.slot, False, x.node.site, UNWATCHED)
    return Op(node, [x], target, position)


def _allocation(op: Op) -> steps.Step:
    order = None if list(op.order) == sorted(op.order) else op.order
    return steps.Allocation(op.slot, op.backend, op.shape, op.kernel.dtype, order)


def _nodes(work: Pass) -> list[Node]:
    return [op.node for op in work.ops]


def _stage(group: Group, folding: tuple[int, Fold] | None) -> Stage:
    """With `folding`, the last root is reduced to the partials in that slot."""
    first, results = group.roots[0], list(group.results())
    if first.kernel.function is select:
        first.stored = True
        source, mask = first.node.sources
        picking = partial(steps.pick, first.slot, source, mask)
        return Stage([picking], [first.node], [first.node], [])
    fresh = [op for op in results if op.target is None or group.staged]
    regions = {op: Region(op.slot, op.box) if op in fresh else op.target for op in results}
    work = Pass(group.ops, regions)  # type: ignore[arg-type]
    found: list[steps.Step] = [partial(steps.snapshot, slot) for slot in group.snapshots]
    found += [_allocation(op) for op in fresh]
    found += work.launches() if folding is None else work.stream(*folding)
    if group.staged and first.target:
        first.stored = True
        back = _copy(first, first.target, first.position, first.kernel.dtype)
        found += Pass([back], {back: first.target}).launches()
    if first.target and first.node.watch.words is None:
        found = [partial(steps.to_the_end, found)]
    stored = [op for op in results if op.target is None]
    for op in stored:
        op.stored = True
    return Stage(found, _nodes(work), [op.node for op in stored], [])


def stored_token(node: Node) -> Token:
    """The token of the block in which `node` is stored. Its recipe fixes the strides."""
    return token_for(node.recipe, (), 0)


def remainder_of(nodes: Sequence[Node], changed: Mapping[int, Token]) -> Remainder:
    """What is left if only `nodes` go on waiting. Some slots have `changed` their tokens."""
    numbers: dict[int, int] = {}
    renumbered, waiting = [], {node.slot for node in nodes}
    for node in nodes:
        sources = tuple([numbers.setdefault(slot, 2 * len(numbers)) for slot in node.sources])
        tokens = [
            None if slot in waiting else changed.get(slot, token)
            for slot, token in zip(node.sources, node.tokens)
        ]
        slot = numbers[node.slot] = 2 * len(numbers)
        renumbered.append(node._replace(sources=sources, tokens=tuple(tokens), slot=slot))
    pick = picker([slot + k for slot in numbers for k in (0, 1)])
    return Remainder(resting_position(tuple(renumbered)), renumbered, pick)
