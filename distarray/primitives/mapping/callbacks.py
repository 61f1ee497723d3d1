"""Run code on blocks that may fail on some ranks only, or whose result no rank can foresee."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from distarray.backends.host import Block, DType
from distarray.comm.agreement import from_all, together
from distarray.comm.float_errors import holding_errors, release_errors
from distarray.comm.mesh import DeviceMesh
from distarray.comm.shared_files import require_same
from distarray.graph.loans import lend
from distarray.graph.sharded import A, Sharded, all_replicated, assemble, grid_of
from distarray.graph.sites import current_watch
from distarray.graph.storage import release
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Shape, broadcast_shapes, volume
from distarray.layout.plans.alignment import broadcast_labels, plan_alignment
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.redistribution import gridded
from distarray.supervision.solo import alone


@contextmanager
def failing_together(mesh: DeviceMesh, reads: Sequence[str] = ()) -> Iterator[None]:
    """If the body raises on any rank of `mesh`, raise on all. The body must not communicate.

    The files that it `reads` must be the same on all hosts.
    """
    if reads:
        require_same(mesh._transport, reads)
    with together(mesh._transport):
        yield


def sharing_errors(
    mesh: DeviceMesh, layout: Layout, may_raise: bool = False
) -> AbstractContextManager[None]:
    """For work on the blocks of `layout`: if it or ``np.errstate`` `may_raise`, all ranks do."""
    shares = (may_raise or current_watch().raises) and not layout.replicated
    return together(mesh._transport) if shares else nullcontext()


@contextmanager
def raising_afterwards(mesh: DeviceMesh, *arrays: Sharded) -> Iterator[None]:
    """As `sharing_errors`, for a body that communicates. It first runs to its end on all ranks.

    Nothing is sent if it works on `arrays` that are all replicated.
    """
    if not current_watch().raises or (arrays and all_replicated(arrays)):
        yield
        return
    with holding_errors() as held:
        yield
    with together(mesh._transport):
        release_errors(held)


@contextmanager
def finishing_first() -> Iterator[None]:
    """Let a write on this rank run to its end, and only then raise as ``np.errstate`` says."""
    with holding_errors() if current_watch().raises else nullcontext(()) as held:
        yield
    release_errors(held)


def map_slices(kernel: Callable[..., Any], operands: Sequence[A], cores: Sequence[int]) -> list[A]:
    """The results of `kernel` on blocks of `operands`, whose last `cores` axes it needs whole.

    The other axes broadcast. The kernel returns a block, or a tuple of them, that has those axes
    and then any of its own. One small all-gather agrees their lengths and the dtypes, which are
    promoted where ranks differ, or raises on all ranks what the kernel raised on any.
    """
    operands = list(map(gridded, operands))
    mesh, backend = operands[0]._mesh, operands[0]._mesh._backend
    loops = [x.shape[: x.ndim - core] for x, core in zip(operands, cores)]
    loop = broadcast_shapes(*loops)
    free = tuple(range(len(loop)))
    whole = [[(k, axis) for axis in range(core)] for k, core in enumerate(cores)]
    labels = tuple([(*broadcast_labels(own, loop), *core) for own, core in zip(loops, whole)])
    needed = frozenset([label for core in whole for label in core])
    alignment, wanted = plan_alignment(tuple(map(grid_of, operands)), labels, free, needed)
    if alignment.gathers:
        announce_gather(sum([x.size * x.dtype.itemsize for x in operands]))
    fetched = list(map(fetch, operands, wanted))
    box = alignment.layout(free, loop).box(mesh._rank)
    made: list[Block] = []

    def run() -> list[tuple[Shape, DType]]:
        if box is not None and (volume(box) or 0 in loop):
            for x in operands:
                release(x)
            lent = [lend(own[0], x) for own, x in zip(fetched, operands)]
            with alone("vectorize or apply_along_axis", np):
                blocks = kernel(*lent)
                made.extend(map(backend.adopt, blocks if isinstance(blocks, tuple) else [blocks]))
        return [(block.shape[len(loop) :], block.dtype) for block in made]

    results = []
    for k, described in enumerate(zip(*filter(None, from_all(mesh._transport, run)))):
        shapes, dtypes = zip(*described)
        if len(set(shapes)) > 1:
            raise ValueError(f"a function gave results of differing shapes {sorted(set(shapes))}")
        dtype = np.result_type(*dtypes)
        backend.check_dtype(dtype)
        layout = alignment.layout((*free, *[None] * len(shapes[0])), loop + shapes[0])
        blocks = [made[k].astype(dtype, copy=False)] if made else []
        results.append(assemble(type(operands[0]), mesh, layout, blocks, dtype))
    return results
