"""Rules for functions that need some axes whole, such as medians and scans.

NumPy's own function runs on slabs that hold whole lines along those axes, and few of them.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import MISSING, proxy
from distarray.layout.plans.alignment import broadcast_labels
from distarray.routines.mathematics.reductions import reduced_axes
from distarray.streaming import slabs
from distarray.streaming.arrays import RULES, formula_of, is_streamed, result_of
from distarray.streaming.formulas import Formula, Mapped
from distarray.supervision.solo import alone

_LONGEST_LINE_SLABS = 16


def has_short_lines(formula: Formula) -> bool:
    """Whether all that one element is made of fits in memory with ease."""
    middle = tuple([range(n // 2, n // 2 + 1) for n in formula.shape])
    return slabs.Slab(formula, middle).cost <= _LONGEST_LINE_SLABS * slabs.SLAB_BYTES


def quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A slab is computed long after the line that may have silenced NumPy's remarks on NaNs."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return function(*args, **kwargs)


def named_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call's arguments by name, without those that say nothing."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return {k: v for k, v in given.items() if v is not None and v is not MISSING}


def by_lines(
    x: DistArray,
    kernel: Callable[[Any], Any],
    axes: Sequence[int],
    keepdims: bool,
    scans: bool = False,
) -> Any:
    """`kernel`, which reduces `axes` or `scans` them, and may add axes in front of the others."""
    trial = np.asarray(quietly(kernel, proxy(x, small=True)))
    kept = [k for k in range(x.ndim) if keepdims or k not in axes]
    added = trial.ndim - len(kept)
    shape = [*trial.shape[:added], *[x.shape[k] if scans or k not in axes else 1 for k in kept]]
    own = [None if k in axes else added + kept.index(k) for k in range(x.ndim)]
    entire = [k for k in range(len(shape)) if k not in own]
    formula = Mapped(partial(quietly, kernel), [formula_of(x)], [own], shape, trial.dtype, entire)
    formula.is_costly = True
    return result_of(x._mesh, formula, True) if has_short_lines(formula) else NotImplemented


def map_lines(
    kernel: Callable[..., Sequence[Any]], operands: Sequence[DistArray], cores: Sequence[int]
) -> DistArray | None:
    """The one result of the program's own `kernel`, which needs its operands' last `cores` axes.

    It is computed now, as the kernel may not mean the same later. None if it does not stream.
    """
    large = [x for x in operands if is_streamed(x)]
    loops = [x.shape[: x.ndim - core] for x, core in zip(operands, cores)]
    if not large or not (loop := np.broadcast_shapes(*loops)) or 0 in loop:
        return None
    mesh, formulas = large[0]._mesh, list(map(formula_of, operands))
    axes = [[*broadcast_labels(own, loop), *[None] * core] for own, core in zip(loops, cores)]
    if not has_short_lines(Mapped(kernel, formulas, axes, loop, np.dtype(bool))):
        return None

    def results(*blocks: Any) -> Sequence[Any]:
        with alone("apply_ufunc", np):
            return kernel(*[np.array(block) for block in blocks])

    firsts = [x[(slice(1),) * len(own)].copy().to_numpy() for x, own in zip(operands, loops)]
    trial, *others = results(*firsts)
    if others or trial.shape[: len(loop)] != (1,) * len(loop) or trial.dtype.kind not in "biufcmM":
        return None

    def only(*blocks: Any) -> Any:
        return results(*blocks)[0].astype(trial.dtype, casting="safe", copy=False)

    shape = (*loop, *trial.shape[len(loop) :])
    formula = Mapped(only, formulas, axes, shape, trial.dtype, range(len(loop), len(shape)))
    return result_of(mesh, formula).wait()


def _along_axes(function: Any, scans: bool, /, *args: Any, **kwargs: Any) -> Any:
    options = named_arguments(function, args, kwargs)
    x, axis = options.pop("a"), options.get("axis")
    if axis is None or not is_streamed(x):
        return NotImplemented
    if options.keys() & {"out", "weights", "overwrite_input"} or find_arrays(options.values(), []):
        return NotImplemented
    if np.ndim(options.get("q")):
        options["q"] = np.array(options["q"])
    keepdims = scans or options.get("keepdims", False)
    return by_lines(x, partial(function, **options), reduced_axes(axis, x.ndim), keepdims, scans)


_function: Any
for _function in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod):
    RULES[_function] = partial(_along_axes, _function, True)
for _function in (np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    RULES[_function] = partial(_along_axes, _function, False)
