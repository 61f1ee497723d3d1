"""Running the user's own code once for each element or line.

Each rank makes the calls for its own part, on plain arrays. A function that turns out to use a
sharded array itself has to be called by all ranks alike; then the operands are gathered.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.checking import checked
from distarray.arrays.dispatch import gather_and_run, run_locally
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import arrays, plain_value
from distarray.arrays.registry import CREATORS, routine
from distarray.errors import CommunicationForbiddenError, UnsupportedError
from distarray.graph.sharded import with_strides
from distarray.primitives.mapping.callbacks import map_slices
from distarray.primitives.mapping.lineup import strides_of_result
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.manipulation.axes import moveaxis
from distarray.supervision.solo import alone


def _is_object(value: Any) -> bool:
    """Whether NumPy would make of `value` a 0-d array of objects, as of None or a function."""
    nested = isinstance(value, (DistArray, list, tuple))
    return not nested and not np.ndim(value) and np.asarray(value).dtype.hasobject


def _on_first_slices(kernel: Callable[..., Any], xs: Sequence[DistArray], cores: list[int]) -> Any:
    """`kernel` on all ranks, for the first index of all but the last `cores` axes of `xs`."""
    firsts = [x[(slice(1),) * (x.ndim - core) + (...,)] for x, core in zip(xs, cores)]
    blocks = [x._mesh._backend.copy(replicated(x)._block) for x in firsts]
    with alone("vectorize or apply_along_axis", np):
        return kernel(*blocks)


@routine(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: DistArray, *args: Any, **kwargs: Any
) -> Any:
    axis = normalize_axis_index(axis, arr.ndim)
    lines, backend = moveaxis(arr, axis, -1), arr._mesh._backend
    if lines.ndim == 1:
        return np.asarray(func1d(arr, *args, **kwargs), like=arr).copy()
    # Every call gets the other arguments as they are, so every rank needs all of them.
    args, kwargs = tuple(map(plain_value, args)), {k: plain_value(v) for k, v in kwargs.items()}

    def on_lines(block: Any, dtype: Any = None) -> Any:
        def call(line: Any) -> Any:
            return np.asarray(func1d(line, *args, **kwargs), dtype)

        return np.apply_along_axis(call, -1, backend.to_host(block))

    try:
        dtype = _on_first_slices(on_lines, [lines], [1]).dtype  # In NumPy, the first call sets it.
        (result,) = map_slices(lambda block: on_lines(block, dtype), [lines], [1])
    except CommunicationForbiddenError:
        return NotImplemented
    own = range(arr.ndim - 1, result.ndim)
    return moveaxis(result, own, range(axis, axis + len(own)))


@routine(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    ndim = np.ndim(a)
    for axis in np.atleast_1d(axes).tolist():
        axis += ndim if axis < 0 else 0
        a = func(a, axis)
        if a.ndim == ndim - 1:
            a = np.expand_dims(a, axis)
        elif a.ndim != ndim:
            raise ValueError("function is not returning an array of the correct shape")
    return a


class vectorize(np.vectorize):
    """As ``numpy.vectorize``, which would gather: here each rank calls for its own elements."""

    @checked
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        found = find_arrays(kwargs.values(), find_arrays(args, []))
        if not found:
            return super().__call__(*args, **kwargs)
        on_plain_arrays = super().__call__

        def vectorize(*args: Any, **kwargs: Any) -> Any:  # A warning would show this name.
            return on_plain_arrays(*args, **kwargs)

        if all([x._layout.replicated for x in found]):
            return run_locally(vectorize, args, kwargs, found)
        try:
            results = self._on_blocks({**dict(enumerate(args)), **kwargs})
        except (CommunicationForbiddenError, UnsupportedError):  # The latter, for objects.
            return gather_and_run(vectorize, args, kwargs)
        return results[0] if len(results) == 1 else tuple(results)

    def _on_blocks(self, arguments: dict[Any, Any]) -> list[DistArray]:
        """The results for `arguments`, which are keyed by position or by name."""
        fixed = {
            k: plain_value(v) for k, v in arguments.items() if k in self.excluded or _is_object(v)
        }
        keys = [key for key in arguments if key not in fixed]
        xs = arrays(*[arguments[key] for key in keys])
        inputs = (self.signature or "").partition("->")[0].replace(" ", "").split(")")[:-1]
        cores = [len(core.strip(",(").split(",")) if core.strip(",(") else 0 for core in inputs]
        if cores and (len(cores) != len(xs) or any([x.ndim < n for x, n in zip(xs, cores)])):
            raise ValueError(f"the arguments do not fit the signature {self.signature!r}")
        cores = cores or [0] * len(xs)

        def kernel(otypes: Any) -> Callable[..., Any]:
            local = np.vectorize(self.pyfunc, otypes, None, self.excluded, False, self.signature)

            def call(*blocks: Any) -> Any:
                hosted = map(xs[0]._mesh._backend.to_host, blocks)
                filled = arguments | fixed | dict(zip(keys, hosted))
                named = {key: value for key, value in filled.items() if isinstance(key, str)}
                return local(*[filled[key] for key in filled if key not in named], **named)

            return call

        otypes: Any = self.otypes
        if otypes is None:
            first = _on_first_slices(kernel(None), xs, cores)
            dtypes = [out.dtype for out in (first if isinstance(first, tuple) else [first])]
            for dtype in dtypes:
                xs[0]._mesh._backend.check_dtype(dtype)
            otypes = [dtype.char if dtype.kind in "SU" else dtype for dtype in dtypes]
        results = map_slices(kernel(otypes), xs, cores)
        if not self.signature:
            results = [with_strides(each, strides_of_result(xs, each.shape)) for each in results]
        return list(map(scalar_if_0d, results))


CREATORS.update(vectorize=vectorize)
