"""Run a program with NumPy's own calls, a tile at a time, so that its values stay in cache."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distarray.backends import loops
from distarray.backends.folds import Fold, lies_as_window, windows
from distarray.backends.programs import Program, Report
from distarray.layout.plans.tiles import Tile, plan_tiles

if TYPE_CHECKING:
    from distarray.backends.host import Backend

_SHORT_ROW = 256
_UNBUFFERED_ROWS = range(512, 8192)
"""NumPy would copy such rows end to end into its buffer, which costs more than it saves."""


class _Listing(NamedTuple):
    """Values are numbered: first the inputs, then the outputs, then the scratch tiles."""

    calls: list[tuple[Any, list[int], int]]
    copies: list[tuple[int, int]]
    scratch: list[np.dtype[Any]]


@lru_cache(256)
def _assign_registers(program: Program, inputs: int, dense: tuple[bool, ...]) -> _Listing:
    steps, outputs, in_place = program
    last_read = {k: number for number, (_, arguments) in enumerate(steps) for k in arguments}
    first = inputs + len(outputs)
    slots = {~k: k for k in range(inputs)}
    listing, free = _Listing([], [], []), list[int]()
    for number, (kernel, arguments) in enumerate(steps):
        spent = {k for k in arguments if k >= 0 and last_read[k] == number and k not in outputs}
        free += [slots[k] for k in spent]
        output = outputs.index(number) if number in outputs else None
        # Until the last step, an input must stay as it is.
        harmless = not in_place or number == len(steps) - 1
        # NumPy 2.4 negates wrongly from some strides into an output that is strided too.
        any_strides = kernel.exact and kernel.function is not np.negative
        if output is not None and harmless and (any_strides or dense[output]):
            slots[number] = inputs + output
        elif fitting := [k for k in free if listing.scratch[k - first] == kernel.dtype]:
            free.remove(slots.setdefault(number, fitting[-1]))
        else:
            slots[number] = first + len(listing.scratch)
            listing.scratch.append(kernel.dtype)
        listing.calls.append((kernel.function, [slots[k] for k in arguments], slots[number]))
    listing.copies.extend(
        [(slots[k], to) for to, k in enumerate(outputs, inputs) if slots[k] != to]
    )
    return listing


def run_tiles(
    backend: "Backend",
    program: Program,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    order: tuple[int, ...],
    report: Report | None,
) -> None:
    """As `Backend.run_program`."""
    shape = outputs[0].shape
    inner = next((axis for axis in reversed(order) if shape[axis] > 1), order[-1])
    dense = tuple([block.strides[inner] == block.itemsize for block in outputs])
    calls, copies, dtypes = _assign_registers(program, len(inputs), dense)
    number = 0
    tell: Any = lambda words, _: report and report(number, words)  # noqa: E731
    with np.errstate(all="call", under="ignore", call=tell) if report else nullcontext():
        row = shape[order[-1]]
        if report and row in _UNBUFFERED_ROWS and all([step.exact for step, _ in program.steps]):
            np.setbufsize(row - row % 16)  # Until the end of the `errstate`.
        if len(calls) == 1 and not copies and program.steps[0][0].name != "where":
            loops.call(calls[0][0], [inputs[k] for k in calls[0][1]], (outputs[0],))
            return
        values = blocks = [*inputs, *outputs]
        tiling = plan_tiles(shape, order, backend.chain_elements)
        flats = [backend.empty((prod(tiling[0].shape),), dtype) for dtype in dtypes]
        tiled, repeated = list[int](), list[int]()
        for k, block in enumerate(blocks if len(tiling) > 1 else ()):
            if getattr(block, "ndim", 0):
                blocks[k] = block if block.shape == shape else np.broadcast_to(block, shape)
                (repeated if _repeats(blocks[k], tiling[0], order) else tiled).append(k)
        values, size = list(blocks), None
        for _, index, tile_shape in tiling:
            for k in tiled:
                values[k] = blocks[k][index]
            if tile_shape != size:
                size = tile_shape
                values[len(blocks) :] = [shaped(flat, size, order) for flat in flats]
                for k in repeated:
                    values[k] = backend.empty_in_order(size, blocks[k].dtype, order)
                    values[k][...] = blocks[k][index]
            for number, (function, arguments, result) in enumerate(calls):  # noqa: B007
                function(*[values[k] for k in arguments], out=(values[result],))
            for source, target in copies:
                values[target][...] = values[source]


def run_windows(
    backend: "Backend",
    program: Program,
    fill: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    fold: Fold,
) -> None:
    """Fold the last results of `program`. ``fill(inputs, outputs, order)`` runs it on a window."""
    parts, order = windows(fold), fold.order
    if terms := stored_terms(program, inputs, fold):
        for key, place in [(x.key, at) for x, at in parts] if fold.by_window else [((), ())]:
            backend.fold_window(fold, [x[key] for x in terms], outputs[-1][place])
        return
    flat, shape = backend.empty((fold.terms * prod(parts[0][0].shape),), fold.dtype), None
    blocks = [*inputs, *outputs[: -fold.terms]]
    tiled = [k for k, x in enumerate(blocks) if getattr(x, "ndim", 0) and len(parts) > 1]
    for k in [k for k in tiled if blocks[k].shape != fold.shape]:
        blocks[k] = np.broadcast_to(blocks[k], fold.shape)
    values = list(blocks)
    for tile, place in parts:
        if tile.shape != shape:
            shape, terms = tile.shape, list(stacked(flat, tile.shape, fold))
        for k in tiled:
            values[k] = blocks[k][tile.key]
        fill(values[: len(inputs)], [*values[len(inputs) :], *terms], order)
        backend.fold_window(fold, terms, outputs[-1][place])


def stored_terms(program: Program, inputs: Sequence[Any], fold: Fold) -> list[Any]:
    """The inputs to reduce where they lie, if `program` would only copy them to the windows."""
    terms = [inputs[~k] for kernel, (k, *_) in program.steps if kernel.name == "cast" and k < 0]
    is_copy = len(terms) == len(program.steps) == len(program.outputs) == fold.terms
    return terms if is_copy and all([lies_as_window(fold, x) for x in terms]) else []


def _repeats(block: Any, tile: Tile, order: Sequence[int]) -> bool:
    """Whether all tiles of `block` are the same few short rows, over which NumPy would crawl."""
    cut = [step for step, n, m in zip(block.strides, block.shape, tile.shape) if n != m]
    return not any(cut) and block.shape[order[-1]] < _SHORT_ROW and block.strides[order[-1]] != 0


def stacked(flat: Any, shape: tuple[int, ...], fold: Fold) -> Any:
    """The start of `flat` as a window of `shape` for each term of `fold`, along a first axis."""
    return shaped(flat, (fold.terms, *shape), (0, *[axis + 1 for axis in fold.order]))


def shaped(flat: Any, shape: tuple[int, ...], order: Sequence[int]) -> Any:
    """The start of `flat` as a block of `shape` whose axes vary in `order`."""
    turned = flat[: prod(shape)].reshape([shape[axis] for axis in order])
    return turned.transpose(sorted(range(len(order)), key=order.__getitem__))
