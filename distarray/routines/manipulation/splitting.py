"""Splitting an array into views. Nothing is sent."""

import operator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.layout.boxes import split_evenly
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import moveaxis


@routine(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[DistArray]:
    x = as_array(ary, mesh_of(ary, indices_or_sections))
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices_or_sections):
        edges = [0, *map(operator.index, np.asarray(indices_or_sections)), x.shape[axis]]
        cuts = list(pairwise(edges))
    elif int(indices_or_sections) > 0:
        cuts = split_evenly((0, x.shape[axis]), int(indices_or_sections))
    else:
        raise ValueError("the number of sections must be larger than 0")
    return [views.along(x, axis, slice(*cut)) for cut in cuts]


@routine(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[DistArray]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _split_routine(function: Any, axis: int, fewest: int) -> None:
    @routine(function)
    def split_along(ary: Any, indices_or_sections: Any) -> list[DistArray]:
        if np.ndim(ary) < fewest:
            raise ValueError(f"{function.__name__} needs an array of {fewest} or more dimensions")
        return split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))


_split_routine(np.vsplit, axis=0, fewest=2)
_split_routine(np.hsplit, axis=1, fewest=1)
_split_routine(np.dsplit, axis=2, fewest=3)


@routine(np.unstack)
def unstack(x: DistArray, /, *, axis: int = 0) -> tuple[Any, ...]:
    if not x.ndim:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(moveaxis(x, axis, 0))
