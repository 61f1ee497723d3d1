"""Matrices and stacks of them: checks, result types, and NumPy's functions on a sharded stack."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.graph.sharded import replicate, with_strides
from distarray.layout.boxes import broadcast_shapes
from distarray.layout.plans.alignment import broadcast_labels
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.reducing.reduction import scalar_if_0d


def stacked(
    kernel: Callable[..., Any], operands: Sequence[DistArray], ranks: Sequence[int] = (2,)
) -> Any:
    """``kernel(linalg, *blocks)`` on operands whose last `ranks` axes are whole.

    The other axes broadcast. A trial on an empty stack checks the arguments and describes the
    results. An error on any one matrix is raised on all ranks.
    """
    loops = [x.shape[: x.ndim - rank] for x, rank in zip(operands, ranks)]
    cores = [x.shape[len(own) :] for x, own in zip(operands, loops)]
    trial = kernel(np.linalg, *[np.empty((0, *c), x.dtype) for x, c in zip(operands, cores)])
    loop = broadcast_shapes(*loops)
    labels = [(*broadcast_labels(own, loop), *"ij"[:rank]) for own, rank in zip(loops, ranks)]
    results = [
        Result((*range(len(loop)), *[None] * (t.ndim - 1)), loop + t.shape[1:], t.dtype)
        for t in (trial if isinstance(trial, tuple) else [trial])
    ]
    linalg = operands[0]._mesh._backend.xp.linalg
    made = apply(
        lambda *blocks: kernel(linalg, *blocks),
        operands,
        labels,
        results,
        whole="ij",
        may_raise=True,
    )
    return packed(trial, made) if isinstance(trial, tuple) else made[0]


def packed(model: tuple[Any, ...], results: Sequence[Any]) -> Any:
    """`results` in a tuple of the type of `model`. NumPy does not export its named tuples."""
    return getattr(model, "_make", tuple)(results)


def check_matrices(*operands: DistArray, square: bool = False) -> None:
    """Raise unless each operand is a matrix, or a stack of them."""
    for x in operands:
        if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
            kind = "square matrix" if square else "matrix"
            raise np.linalg.LinAlgError(
                f"expected a {kind} or a stack of them, not shape {x.shape}"
            )


def precisions(*operands: DistArray) -> tuple[DType, DType]:
    """The dtype that NumPy would factor `operands` in, always double, and that of its results."""
    ones = [np.linalg.inv(np.ones((1, 1), x.dtype)) for x in operands]
    return np.result_type(np.float64, *ones), np.result_type(*ones)


def real_type(dtype: DType) -> DType:
    """The dtype of the magnitudes of `dtype`."""
    return np.empty(0, dtype).real.dtype


def shared(like: DistArray, value: Any, dtype: DType | None = None) -> DistArray:
    """A small result that every rank has computed, as a replicated array or scalar."""
    block = like._mesh._backend.adopt(value)
    cast = block if dtype is None else block.astype(dtype, copy=False)
    return scalar_if_0d(replicate(DistArray, like._mesh, cast))


def transposed(fresh: DistArray) -> DistArray:
    """The transposes of `fresh` matrices, counting as C-ordered like NumPy's own results."""
    result: DistArray = fresh.mT
    return with_strides(result, None)
