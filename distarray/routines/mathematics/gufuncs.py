"""Calling generalised ufuncs, which have core axes: matmul and its kin, and any other."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.backends.host import DType
from distarray.layout.boxes import Shape, broadcast_shapes
from distarray.layout.caches import cached
from distarray.layout.plans.alignment import Labels, broadcast_labels
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.contracting.panels import contract
from distarray.primitives.reducing.reduction import finish
from distarray.primitives.viewing import views

_CONTRACTIONS = (np.matmul, np.vecdot, np.matvec, np.vecmat)
"""Generalised ufuncs that sum over the core axis which their result lacks."""


@cached
def _core_axes(ufunc: np.ufunc, ndims: tuple[int, ...]) -> list[list[str]]:
    """The names of the core axes of each input and output, less the optional ones left out."""
    groups = re.findall(r"\((.*?)\)", (ufunc.signature or "").replace(" ", ""))
    cores: list[list[str]] = [group.split(",") if group else [] for group in groups]
    absent = {name for ndim, core in zip(ndims, cores) if ndim < len(core) for name in core}
    cores = [[name for name in core if not (name in absent and "?" in name)] for core in cores]
    for position, (ndim, core) in enumerate(zip(ndims, cores)):
        if ndim < len(core):
            raise ValueError(
                f"{ufunc.__name__}: Input operand {position} does not have enough dimensions (has "
                f"{ndim}, gufunc core with signature {ufunc.signature} requires {len(core)})"
            )
    return cores


@cached
def _describe(
    ufunc: np.ufunc, shapes: tuple[Shape, ...], dtypes: tuple[DType, ...], **kwargs: Any
) -> tuple[list[Labels], list[Result], tuple[str, ...]] | None:
    """The operands' labels, the results and the core labels, with core axes last."""
    cores = _core_axes(ufunc, tuple(map(len, shapes)))
    lengths = _core_lengths(ufunc, shapes, cores)
    if any(name not in lengths for core in cores for name in core):
        return None  # Only the ufunc's own code knows such an axis's length.
    loops = [shape[: len(shape) - len(core)] for shape, core in zip(shapes, cores)]
    loop = broadcast_shapes(*loops)
    labels: list[Labels] = [
        (*broadcast_labels(own, loop), *core) for own, core in zip(loops, cores)
    ]
    trials = [(0, *shape[len(own) :]) for shape, own in zip(shapes, loops)]
    if ufunc in _CONTRACTIONS:
        trials = [tuple([min(n, 1) for n in shape]) for shape in shapes]
    tried = ufunc(*map(np.ones, trials, dtypes), **kwargs)
    results = [
        Result((*range(len(loop)), *core), (*loop, *[lengths[name] for name in core]), made.dtype)
        for core, made in zip(cores[ufunc.nin :], tried if ufunc.nout > 1 else [tried])
    ]
    return labels, results, tuple(lengths)


def call_generalised(
    ufunc: np.ufunc, values: Sequence[Any], out: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Loop axes may stay sharded. Core axes are made whole, unless `ufunc` is a contraction."""
    mesh = mesh_of(*values, *out)
    inputs = [as_array(value, mesh) for value in values]
    cores = _core_axes(ufunc, tuple([x.ndim for x in inputs]))
    keepdims, axes, axis = [kwargs.pop(name, None) for name in ("keepdims", "axes", "axis")]
    if axis is not None:
        axes = [(axis,) if core else () for core in cores[: ufunc.nin]]
        axes += [(axis,) if core or keepdims else () for core in cores[ufunc.nin :]]
    positions = [*(axes or ()), *[None] * len(cores)]
    inputs = list(map(_core_last, inputs, positions))
    shapes, dtypes = zip(*[(x.shape, x.dtype) for x in inputs])
    described = _describe(ufunc, shapes, dtypes, **kwargs)
    if described is None:
        return NotImplemented
    labels, results, core_labels = described
    kernel: Callable[..., Any] = mesh._backend.kernel(ufunc, kwargs)
    if ufunc in _CONTRACTIONS:
        fresh = [contract(kernel, inputs, labels, results[0], takes_out=ufunc is np.matmul)]
    else:
        fresh = apply(kernel, inputs, labels, results, whole=core_labels)
    finished = []
    for k, result in enumerate(fresh):
        result = finish(result)
        if keepdims:
            result = views.with_new_axes(result, range(result.ndim, result.ndim + len(cores[0])))
        result = _core_back(result, positions[ufunc.nin + k])
        finished.append(store(out[k] if out else None, result, kwargs.get("casting", "same_kind")))
    return finished[0] if ufunc.nout == 1 else tuple(finished)


def _core_lengths(
    ufunc: np.ufunc, shapes: Sequence[Shape], cores: list[list[str]]
) -> dict[str, int]:
    lengths = {name: int(name) for core in cores for name in core if name.isdigit()}
    for shape, core in zip(shapes, cores):
        for name, n in zip(core, shape[len(shape) - len(core) :]):
            if lengths.setdefault(name, n) != n:
                listed = " and ".join(map(str, shapes))
                raise ValueError(
                    f"{ufunc.__name__}: operands of shapes {listed} have a mismatch in a core "
                    f"dimension of signature {ufunc.signature} (size {n} is different from "
                    f"{lengths[name]})"
                )
    return lengths


def _core_order(ndim: int, position: Any) -> list[int]:
    core = normalize_axis_tuple(position, ndim)
    return [*[axis for axis in range(ndim) if axis not in core], *core]


def _core_last(x: DistArray, position: Any) -> DistArray:
    return x if position is None else views.permute(x, _core_order(x.ndim, position))


def _core_back(x: DistArray, position: Any) -> DistArray:
    if position is None or not x.ndim:
        return x
    return views.permute(x, np.argsort(_core_order(x.ndim, position)).tolist())
