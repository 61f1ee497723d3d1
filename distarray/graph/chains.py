"""Chains of elementwise steps on this rank's data, run tile by tile. Nothing here communicates.

A tile's intermediate values live in a little scratch space that stays in cache. Each step calls
the same kernel with the same dtypes as it would on a whole block, and so gives the same bits.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from distarray.backends.host import Backend, Block, DType, Instruction
from distarray.backends.reducers import UFUNCS, identity
from distarray.graph.pieces import Pieces, cells, part_of, piece_at
from distarray.layout.boxes import Box, Shape, extents, intersect, volume, within
from distarray.layout.plans.tiles import Tile, plan_tiles

_CHEAP = {
    *(np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.maximum),
    *(np.minimum, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
}
_SHORT_ROW = 256
_STORING_COST = 4
"""In cheap steps: what writing a block and reading it back costs, and what any other step does."""


@dataclass(eq=False, slots=True)
class Step:
    """An elementwise operation over a box, whose operands may be steps themselves."""

    kernel: Callable[..., Any]
    inputs: list[Pieces]
    dtype: DType
    box: Box
    order: tuple[int, ...]
    """The result's axes, from the slowest in memory to the fastest."""
    context: Context
    """Where NumPy keeps the ``errstate`` that held when the operation was asked for."""
    backend: Backend
    owners: list[Callable[[], Any]]
    """Weak references to the arrays whose blocks it reads."""
    block: Block = None
    """The result, once it is stored."""
    named: bool = False
    """Whether an array stood for it, which other chains may have used too."""
    runs: int = 0


def steps_of(roots: Sequence[Step]) -> list[Step]:
    """The steps that `roots` still need, each after those that it reads."""
    found: dict[Step, None] = {}
    for root in roots:
        _collect(root, found)
    return list(found)


# This and `_trace` are no closures: one that calls itself would hold blocks until a collection.
def _collect(step: Step, found: dict[Step, None]) -> None:
    if step.block is None and step not in found:
        for pieces in step.inputs:
            for _, source in pieces:
                if type(source) is Step:
                    _collect(source, found)
        found[step] = None


def leaves_of(root: Step) -> Pieces:
    """The blocks that the chain reads."""
    pieces = [piece for step in steps_of([root]) for each in step.inputs for piece in each]
    stored = [(x.box, x.block) if isinstance(x, Step) else (box, x) for box, x in pieces]
    return [(box, x) for box, x in stored if isinstance(x, root.backend.xp.ndarray)]


def store(roots: Sequence[Step]) -> None:
    """Compute the blocks of `roots`. Those of one box share a pass, and so their common steps."""
    for box in dict.fromkeys([root.box for root in roots]):
        alike = [root for root in roots if root.box == box and root.block is None]
        _note_run(alike)
        blocks = {
            step: step.backend.empty_in_order(extents(box), step.dtype, step.order)
            for step in alike
            if step.block is None
        }
        _fill(blocks, box)
        for step, block in blocks.items():
            step.block, step.inputs = block, []


def read(step: Step, box: Box) -> Block:
    """The values in a small part of the box of `step`."""
    if step.block is not None:
        return step.block[within(box, step.box)]
    block = step.backend.empty(extents(box), step.dtype)
    _fill({step: block}, box)
    return block


def write(step: Step, target: Block) -> None:
    """Put the result of `step`, which nothing else uses, into `target`."""
    _note_run([step])
    backend = step.backend
    # A tile must not overwrite what a later one reads.
    in_place = [
        box == step.box and backend.same_view(block, target)
        for box, block in leaves_of(step)
        if backend.may_overlap(block, target)
    ]
    if all(in_place):
        _fill({step: target}, step.box)
    else:
        store([step])
        target[...] = step.block


def reduce(step: Step, op: str, axes: tuple[int, ...], kernel: Callable[[Block], Block]) -> Block:
    """Reduce a non-empty `step` by `op`, as `kernel`, which keeps `axes` at length 1, would."""
    _note_run([step])
    if step.block is not None:
        return kernel(step.block)

    def reduced(index: Sequence[slice]) -> tuple[slice, ...]:
        return tuple([slice(1) if axis in axes else cut for axis, cut in enumerate(index)])

    backend, ufunc = step.backend, UFUNCS[op]
    box = tuple([(0, 1) if axis in axes else cut for axis, cut in enumerate(step.box)])
    dtype = kernel(backend.xp.zeros((1,) * len(box), step.dtype)).dtype
    result = backend.empty(extents(box), dtype)
    result[...] = identity(op, dtype)
    kept = [axis for axis in range(len(box)) if axis not in axes]
    for cell in _cells([step], step.box):
        ends = extents(cell)
        totals = result[reduced(within(cell, step.box)[:-1])]
        # Tiles' results merge in pairs, so that rounding errors grow no faster than NumPy's.
        stacks: dict[Any, list[tuple[int, Block]]] = {}
        for tile, values in _run({step: None}, cell):
            part, count = kernel(values), 1
            stack = stacks.setdefault(place := tuple([tile.box[axis] for axis in kept]), [])
            while stack and stack[-1][0] == count:
                part, count = ufunc(stack.pop()[1], part, out=part), 2 * count
            stack.append((count, part))
            if all([tile.box[axis][1] == ends[axis] for axis in axes]):
                total = totals[reduced(tile.key)]
                for _, part in reversed(stacks.pop(place)):
                    ufunc(total, part, out=total)
    return result


def _note_run(roots: Sequence[Step]) -> None:
    """Store the named steps that would cost more to compute yet again."""
    for step in reversed(steps_of(roots)):
        if step.named and step.runs and step.block is None:
            cost = sum([1 if s.kernel in _CHEAP else _STORING_COST for s in steps_of([step])])
            if step.runs * cost >= _STORING_COST:
                step.runs = 0
                store([step])
    for step in steps_of(roots):
        step.runs += 1


def _cells(roots: Sequence[Step], box: Box) -> Iterator[Box]:
    """Cut `box` so that no cell has two pieces of any operand."""
    edges = {own for step in steps_of(roots) for pieces in step.inputs for own, _ in pieces}
    return cells([common for own in edges if (common := intersect(own, box))])


def _fill(targets: Mapping[Step, Block], box: Box) -> None:
    for cell in _cells(list(targets), box) if targets and volume(box) else ():
        for _ in _run({step: block[within(cell, box)] for step, block in targets.items()}, cell):
            pass


def _trace(step: Step, cell: Box, sources: list[Any], arguments: dict[Step, list[Any]]) -> None:
    """List what `step` reads in `cell`, and its arguments: each an index into that, or a step."""
    if step in arguments:
        return
    read: list[Any] = []
    for pieces in step.inputs:
        box, source = piece_at(pieces, cell)
        if type(source) is Step and source.block is None:
            _trace(source, cell, sources, arguments)
            read.append(source)
            continue
        if type(source) is Step:
            box, source = source.box, source.block
        part = part_of(box, source, cell)
        if getattr(part, "ndim", 0) and part.shape != extents(cell):
            part = step.backend.xp.broadcast_to(part, extents(cell))
        read.append(len(sources))
        sources.append(part)
    arguments[step] = read


def _registers(
    arguments: Mapping[Step, list[Any]], targets: Mapping[Step, Block]
) -> tuple[dict[Step, int], list[DType]]:
    """Which scratch tile holds each step without a target, and the dtypes of those tiles."""
    last_reader = {x: step for step, read in arguments.items() for x in read}
    registers: dict[Step, int] = {}
    dtypes: list[DType] = []
    free: list[int] = []
    for step, read in arguments.items():
        free += {registers[x] for x in read if x in registers and last_reader[x] is step}
        if targets.get(step) is None:
            fitting = [k for k in free if dtypes[k] == step.dtype]
            if fitting:
                free.remove(fitting[-1])
            else:
                dtypes.append(step.dtype)
            registers[step] = fitting[-1] if fitting else len(dtypes) - 1
    return registers, dtypes


def _run(targets: Mapping[Step, Block], cell: Box) -> Iterator[tuple[Tile, Block]]:
    """Compute `cell` of each step into its target, if any. Yields each tile of the last step."""
    roots = list(targets)
    backend, order = roots[0].backend, roots[0].order
    sources: list[Any] = []
    arguments: dict[Step, list[Any]] = {}
    for root in roots:
        _trace(root, cell, sources, arguments)
    # Values are numbered: first the sources, then the targets, then the scratch tiles.
    stored = [step for step, block in targets.items() if block is not None]
    slots = {step: len(sources) + k for k, step in enumerate(stored)}
    blocks = [*sources, *[targets[step] for step in stored]]
    registers, dtypes = _registers(arguments, targets)
    slots |= {step: len(blocks) + k for step, k in registers.items()}
    program = [
        Instruction(step.kernel, [slots.get(x, x) for x in read], slots[step], step.context)
        for step, read in arguments.items()
    ]
    result = slots[roots[-1]]
    compute = backend.chain(program, blocks, dtypes, {result, *range(len(sources), len(blocks))})
    tiling = plan_tiles(extents(cell), order, backend.tile_elements)
    scratch = [backend.empty((prod(tiling[0].shape),), dtype) for dtype in dtypes]
    tiled = [k for k, block in enumerate(blocks) if getattr(block, "ndim", 0)]
    repeated = [k for k in tiled if len(tiling) > 1 and _repeats(blocks[k], tiling[0], order)]
    tiled = [k for k in tiled if k not in repeated]
    values, shape = list(blocks), None
    for tile in tiling:
        index = tile.key
        for k in tiled:
            values[k] = blocks[k][index]
        if tile.shape != shape:
            shape = tile.shape
            values[len(blocks) :] = [_shaped(flat, shape, order) for flat in scratch]
            for k in repeated:
                values[k] = backend.empty_in_order(shape, blocks[k].dtype, order)
                values[k][...] = blocks[k][index]
        compute(values)
        yield tile, values[result]


def _repeats(block: Block, tile: Tile, order: Sequence[int]) -> bool:
    """Whether all tiles of `block` are the same few short rows, over which NumPy would crawl."""
    cut = [step for step, n, m in zip(block.strides, block.shape, tile.shape) if n != m]
    return not any(cut) and block.shape[order[-1]] < _SHORT_ROW and block.strides[order[-1]] != 0


def _shaped(flat: Block, shape: Shape, order: Sequence[int]) -> Block:
    turned = flat[: prod(shape)].reshape([shape[axis] for axis in order])
    return turned.transpose(sorted(range(len(order)), key=order.__getitem__))
