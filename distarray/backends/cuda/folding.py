"""A chain of elementwise steps and the reduction that ends it, as one CUDA kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy

from distarray.backends.cuda import statements
from distarray.backends.cuda.fused import fits_a_kernel
from distarray.backends.cuda.rows import Listing, run_rows
from distarray.backends.cuda.tracing import reducing_step
from distarray.backends.folds import Fold
from distarray.backends.host import DType
from distarray.backends.programs import Program, program_of


@lru_cache(1024)
def _listing(
    program: Program, arrays: tuple[DType | None, ...], ufunc: Any, dtype: DType
) -> tuple[Listing, list[int]] | None:
    """The kernel's description, and the order of its inputs. Numbers are None in `arrays`."""
    ranking = sorted(range(len(arrays)), key=lambda k: arrays[k] is None)
    moved = {~k: ~place for place, k in enumerate(ranking)}
    taken = {~k: t for kernel, own in program.steps for k, t in zip(own, kernel.takes or ())}
    try:
        steps = [
            statements.step_of(kernel, tuple([moved.get(k, k) for k in arguments]))
            for kernel, arguments in program.steps
        ]
        inputs = [taken[k] if (own := arrays[k]) is None else own for k in ranking]
        total = reducing_step(ufunc, dtype, program.outputs[0])
    except NotImplementedError:
        return None
    numbers = len([own for own in arrays if own is None])
    varying = frozenset(range(numbers - len(arrays), len(steps)))
    outputs = ((len(steps), dtype),)
    return Listing((*steps, total), tuple(inputs), numbers, varying, outputs), ranking


def fold_as_one_kernel(program: Program, inputs: Sequence[Any], result: Any, fold: Fold) -> bool:
    """Reduce the only output of `program` to a C-ordered `result`. Returns whether it could."""
    arrays = tuple([x.dtype if isinstance(x, cupy.ndarray) else None for x in inputs])
    usable = fold.axes and len(program.outputs) == 1 and any([x is not None for x in arrays])
    if not (usable and fits_a_kernel(2 * len(inputs) + 4, len(fold.shape))):
        return False
    if not (found := _listing(program, arrays, fold.ufunc, fold.dtype)):
        return False
    listing, ranking = found
    plain = [x.plain() if hasattr(x, "plain") else x for x in (*inputs, result)]
    values = [
        statements.as_scalar(plain[k], dtype) if arrays[k] is None else plain[k]
        for k, dtype in zip(ranking, listing.inputs)
    ]
    # The threads share the work by the fold alone, and so add in one order whatever the inputs.
    innermost = [axis for axis in fold.order if fold.shape[axis] > 1][-1]
    try:
        made: Any = run_rows(
            listing,
            values,
            fold.shape,
            fold.axes,
            in_parts=True,
            innermost=innermost,
            into=plain[-1],
        )
    except NotImplementedError:
        return False
    if (parts := made[0]).shape[-1] == 1:
        return True
    order = tuple(range(parts.ndim))
    merging = fold._replace(shape=parts.shape, order=order, axes=order[-1:])
    return fold_as_one_kernel(program_of((), (fold.dtype,), fold.dtype), [parts], result, merging)
