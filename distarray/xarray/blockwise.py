"""Run a function that needs some dimensions whole, and split only what is declared independent."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.errors import GatherLimitError
from distarray.primitives.mapping.callbacks import map_slices
from distarray.settings import config
from distarray.streaming.lines import map_lines

_ADVICE = (
    "distarray: apply_ufunc gave the function whole arrays. If it treats each slice along the "
    "core dimensions on its own, pass dask='parallelized', and each rank will get its own blocks"
)


def by_blocks(function: Callable[..., Any], args: Sequence[Any], cores: Sequence[int]) -> Any:
    """`function` of NumPy blocks of `args`, each with its last `cores` axes whole. Collective."""
    mesh = mesh_of(*args)
    cut = [k for k, arg in enumerate(args) if isinstance(arg, DistArray) or _loops(arg, cores[k])]

    def kernel(*blocks: Any) -> Any:
        hosted = list(map(mesh._backend.to_host, blocks))
        given = dict(zip(cut, hosted))
        results = _as_tuple(function(*[given.get(k, arg) for k, arg in enumerate(args)]))
        return tuple([r.copy() if _borrows(r, hosted) else r for r in map(np.asarray, results)])

    operands, whole = [as_array(args[k], mesh) for k in cut], [cores[k] for k in cut]
    if (streamed := map_lines(kernel, operands, whole)) is not None:
        return streamed
    results = map_slices(kernel, operands, whole)
    return tuple(results) if len(results) > 1 else results[0]


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _loops(arg: Any, core: int) -> bool:
    return isinstance(arg, (np.ndarray, DistArray)) and arg.ndim > core


def _borrows(result: Any, blocks: Sequence[Any]) -> bool:
    return not result.flags.writeable or any([np.may_share_memory(result, b) for b in blocks])


def on_slices(function: Callable[..., Any], args: Sequence[Any], cores: Sequence[int]) -> Any:
    """`function`, which its caller has declared to treat each slice on its own."""
    with config.override(gather_limit=0):
        with suppress(GatherLimitError):
            return by_blocks(function, args, cores)
        # There is no other dimension to split, but the function may work on distributed arrays.
        with suppress(Exception):  # The last resort raises it again, if it is the function's.
            return function(*args)
    return by_blocks(function, args, cores)


def vectorized(
    function: Callable[..., Any],
    args: Sequence[Any],
    cores: Sequence[int],
    signature: str | None,
    dtypes: Any,
) -> Any:
    """``np.vectorize(function)`` of `args`. As there, the very first result sets the dtypes."""
    looping = partial(np.vectorize, function, signature=signature)
    if dtypes is None and any(map(_loops, args, cores)):
        results = _as_tuple(looping()(*map(_first_slice, args, cores)))
        if not any([result.dtype.kind in "SU" for result in results]):  # Strings take any width.
            dtypes = [result.dtype for result in results]
    return on_slices(looping(otypes=dtypes), args, cores)


def _first_slice(arg: Any, core: int) -> Any:
    first = arg[(slice(1),) * (arg.ndim - core)] if _loops(arg, core) else arg
    return first.to_numpy() if isinstance(first, DistArray) else copy(first)


def on_whole_arrays(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function`, which may look across all dimensions, so that no block can stand for an array.

    One that cannot use distributed arrays, such as a compiled one, gets gathered copies.
    """
    try:
        try:
            return function(*args)
        except GatherLimitError:
            raise
        except Exception:
            return function(*map(_read_only_copy, args))
    except GatherLimitError as error:
        error.add_note(_ADVICE)
        raise


def _read_only_copy(arg: Any) -> Any:
    """A write to it would be lost, and the first attempt may have made that write already."""
    if isinstance(arg, DistArray):
        arg = np.asarray(arg).view()
        arg.flags.writeable = False
    return arg


def fill_forward(x: Any, limit: int | None, axis: int) -> Any:
    """`x` with each NaN replaced by the last number before it, at most `limit` steps back."""
    lines = np.moveaxis(x, axis, -1)

    def fill(values: Any) -> Any:
        steps = np.arange(
            values.shape[-1], dtype=np.min_scalar_type(-values.shape[-1]), like=values
        )
        last = np.maximum.accumulate(np.where(values == values, steps, 0), axis=-1)
        if limit is not None and limit < len(steps):
            last = np.where(steps - last <= limit, last, steps)
        return np.take_along_axis(values, last, -1)

    # A lone series cannot be made whole on each rank, but a scan along it is distributed anyway.
    alone = x.size <= x.shape[axis] or x._layout.replicated
    return np.moveaxis(fill(lines) if alone else by_blocks(fill, [lines], [1]), -1, axis)
