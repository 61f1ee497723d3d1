"""Run a function on the blocks that ranks have already, when that gives the global answer.

Every function of this package is written once, in NumPy, and is right for any arrays. A plan proves
from the layouts that no rank needs anything from another, and the function then runs on the bare
blocks. That is cheaper for one token, and also leaves boxes that form no grid in place.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distarray import DistArray, LayoutError
from distarray.nn.tiling import (
    CACHE_SIZE,
    Box,
    Holdings,
    Shape,
    Tiling,
    settled,
    spanning,
    tiling_from,
    tiling_of,
    whole,
)

Operand = Tiling | Shape
"""What a plan knows of an operand: its layout, or the shape of a plain array."""


class Task(NamedTuple):
    """One box of the result, and the region of each operand that it is computed from."""

    box: Box
    regions: Sequence[Box]


class Read(NamedTuple):
    """Where a region lies: in which of the rank's blocks, and at which index unless it is all."""

    block: int
    key: tuple[slice, ...] | None


class Plan(NamedTuple):
    """The layout of a result, and this rank's tasks."""

    result: Tiling
    tasks: list[tuple[Task, list[Read]]]

    def parts(self, operands: Sequence[Any]) -> Iterator[tuple[Task, list[Any]]]:
        """Each task, with its regions as arrays of the first operand's library."""
        held = [x.local_shards() if isinstance(x, DistArray) else [x] for x in operands]
        for task, reads in self.tasks:
            parts: list[Any] = []
            for blocks, (block, key) in zip(held, reads):
                part = blocks[0] if len(blocks) == 1 else [b for b in blocks if b.size][block]
                if key is not None:
                    part = part[key]
                if parts and type(part) is not type(parts[0]):
                    part = beside(part, parts[0])
                parts.append(part)
            yield task, parts


def beside(array: Any, model: Any) -> Any:
    """A plain `array` in the library, and so on the device, of the plain array `model`."""
    return array if type(array) is type(model) else np.asarray(array, like=model)


common_type = lru_cache(CACHE_SIZE, typed=True)(np.result_type)


def float_type(*arrays: Any) -> np.dtype[Any]:
    """The floating-point dtype in which `arrays` combine."""
    return common_type(*[x.dtype for x in arrays], 1.0)


def as_array(value: Any) -> Any:
    """`value` itself if it is an array of any library, else as one of NumPy's."""
    return value if hasattr(value, "__array_function__") else np.asarray(value)


def shape_of(operand: Operand) -> Shape:
    """The global shape of an operand."""
    return operand.shape if isinstance(operand, Tiling) else operand


def prepare(arrays: Sequence[Any]) -> tuple[list[Any], tuple[Operand, ...] | None]:
    """`arrays`, settled and with the first on a mesh that spans the rest, and their descriptions.

    The descriptions are None if all are plain.
    """
    lead, *others = arrays
    described: list[Operand] = []
    for k, x in enumerate(others):
        if not isinstance(x, DistArray):
            described.append(x.shape)
            continue
        tiling = tiling_of(x)
        if tiling.partial:
            others[k] = settled(x)
            tiling = tiling_of(others[k])
        described.append(tiling)
        if not isinstance(lead, DistArray) or not (lead.mesh is tiling.mesh or tiling.replicated):
            lead = spanning(lead, tiling.mesh)
    if not isinstance(lead, DistArray):
        return [lead, *others], None
    tiling = tiling_of(lead)
    if tiling.partial:
        lead = settled(lead)
        tiling = tiling_of(lead)
    return [lead, *others], (tiling, *described)


def holdings(operand: Operand, lead: Tiling) -> Holdings:
    """What each rank of the mesh of `lead` holds of `operand`."""
    if not isinstance(operand, Tiling):
        return ((whole(operand),),) * lead.mesh.size
    return operand.boxes_on(lead.mesh) or ((),) * lead.mesh.size


def make_plan(
    operands: Sequence[Operand], shape: Shape, tasks: Sequence[Sequence[Task]]
) -> Plan | None:
    """The plan in which rank r does ``tasks[r]``; None if any lacks data or they leave a gap."""
    lead = operands[0]
    assert isinstance(lead, Tiling)
    if not all(shape):
        return None
    held = [holdings(operand, lead) for operand in operands]
    mine = []
    for rank, own in enumerate(tasks):
        for task in own:
            found = [_find(region, boxes[rank]) for region, boxes in zip(task.regions, held)]
            reads = [read for read in found if read is not None]
            if len(reads) < len(found):
                return None
            if rank == lead.mesh.rank:
                mine.append((task, reads))
    boxes = tuple([tuple([task.box for task in own]) for own in tasks])
    if (shape, boxes) == (lead.shape, lead.boxes):
        return Plan(lead, mine)
    try:
        return Plan(tiling_from(lead.mesh, shape, boxes), mine)
    except LayoutError:
        return None


def _find(region: Box, boxes: Sequence[Box]) -> Read | None:
    for k, box in enumerate(boxes):
        if box == region:
            return Read(k, None)
        pairs = list(zip(region, box))
        if all(low <= start and stop <= high for (start, stop), (low, high) in pairs):
            return Read(k, tuple([slice(a - low, b - low) for (a, b), (low, _) in pairs]))
    return None


def broadcast_region(box: Box, shape: Shape) -> Box:
    """The region of an operand of `shape` that broadcasts to `box`."""
    cuts = box[len(box) - len(shape) :]
    return tuple([(0, 1) if n == 1 else cut for n, cut in zip(shape, cuts)])


@lru_cache(CACHE_SIZE)
def _plan_rows(operands: tuple[Operand, ...], axes: tuple[int, ...]) -> Plan | None:
    lead = operands[0]
    assert isinstance(lead, Tiling)
    shapes = list(map(shape_of, operands))
    cut = any(box[a] != (0, lead.shape[a]) for own in lead.boxes for box in own for a in axes)
    if cut or np.broadcast_shapes(*shapes) != lead.shape:
        return None
    tasks = [
        [Task(box, [broadcast_region(box, shape) for shape in shapes]) for box in own]
        for own in lead.boxes
    ]
    return make_plan(operands, lead.shape, tasks)


def rowwise(function: Callable[..., Any], axes: tuple[int, ...], *arrays: Any) -> Any:
    """``function(*arrays)``, which mixes elements along `axes` alone, in floating point.

    The result has the shape of the first array, to which the others broadcast.
    """
    dtype = float_type(*arrays)
    lead = arrays[0] if arrays[0].dtype == dtype else arrays[0].astype(dtype)
    ready, operands = prepare([lead, *arrays[1:]])
    if operands is None:
        return function(*[beside(x, ready[0]) for x in ready])
    plan = _plan_rows(operands, axes)
    if plan is None:
        return function(*ready)
    return plan.result.wrap([function(*parts) for _, parts in plan.parts(ready)], dtype)
