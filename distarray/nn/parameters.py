"""Parameters: their first values, and stand-ins for those that have no memory yet."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import prod
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.autodiff.recomputing import drawn_once
from distarray.graph.sharded import assemble, placed_blocks
from distarray.graph.storage import writing
from distarray.layout.boxes import Box, extents, intersect, slices, volume, whole, within
from distarray.settings import mode

Rows = Callable[[np.random.Generator, range], Any]
"""Draws the first values of some rows of a parameter. It gets all rows, in their order."""

_TILE_ELEMENTS = 1 << 18


@dataclass(frozen=True, eq=False)
class _Draw:
    shape: tuple[int, ...]
    rows: Rows
    series: list["_Draw"]
    """All that were put off inside the same `unallocated`, in their order."""


@dataclass(frozen=True, eq=False)
class Unallocated:
    """A parameter that has no memory until `Module.load_state_dict` or `Module.initialize`.

    Once it is sharded, `mesh` and `spec` say where its values will go.

    Parameters
    ----------
    shape : tuple of int
        The parameter's.
    dtype : dtype
        The parameter's.
    mesh : DeviceMesh, optional
        Who will hold it.
    spec : ShardingSpec, optional
        How it will be cut.

    Examples
    --------
    >>> with da.nn.unallocated():
    ...     layer = da.nn.Linear(4, 3)
    >>> isinstance(layer.weight, da.nn.Unallocated), layer.weight.shape
    (True, (3, 4))
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    mesh: DeviceMesh | None = None
    spec: da.ShardingSpec | None = None
    _draw: _Draw | None = field(default=None, repr=False)

    def allocate(self) -> Any:
        """An uninitialised array that is laid out as this parameter is."""
        if self.mesh is None:
            return np.empty(self.shape, self.dtype)
        return da.empty(self.shape, self.dtype, mesh=self.mesh, placements=self.spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise da.DistArrayError(
            f"a parameter of shape {self.shape} is unallocated; call load_state_dict or initialize"
        )


_series: ContextVar[list[_Draw] | None] = ContextVar("unallocated", default=None)
_generator, _noise = np.random.default_rng(0), np.random.default_rng([0, 1])


@contextmanager
def unallocated() -> Iterator[None]:
    """Make the layers that are built inside it hold `Unallocated` parameters.

    Examples
    --------
    >>> with da.nn.unallocated():
    ...     layer = da.nn.Linear(4, 3, bias=False)
    >>> _ = layer.load_state_dict({"weight": np.ones((3, 4))})
    """
    outer = _series.get()
    with mode(_series, [] if outer is None else outer):
        yield


def manual_seed(seed: int) -> None:
    """Restart the generators of first values, and of dropout and sampling.

    They start from 0, so that all ranks draw alike.

    Parameters
    ----------
    seed : int
        The same on all ranks.

    Examples
    --------
    >>> da.nn.manual_seed(0)
    """
    global _generator, _noise
    _generator, _noise = np.random.default_rng(seed), np.random.default_rng([seed, 1])


def next_seed() -> int:
    """A seed for one draw, the same on all ranks that have asked for as many."""
    return drawn_once(lambda: int(_noise.integers(1 << 63)))


def new_parameter(shape: tuple[int, ...], dtype: Any, rows: Rows) -> Any:
    """A plain array with its first values, or inside `unallocated` its stand-in."""
    dtype, series = np.dtype(np.float32 if dtype is None else dtype), _series.get()
    if series is None:
        return np.full(shape, rows(_generator, range(shape[0] if shape else 1)), dtype)
    series.append(_Draw(shape, rows, series))
    return Unallocated(shape, dtype, _draw=series[-1])


def initialized(parameters: Mapping[str, Unallocated]) -> dict[str, Any]:
    """The `parameters` with the values that they would have had outside `unallocated`.

    Every rank draws all numbers, a tile at a time, and keeps those of its own boxes.
    """
    if lacking := [name for name, each in parameters.items() if each._draw is None]:
        raise ValueError(f"no layer made {lacking}, so they have no first values; load them")
    made = {name: each.allocate() for name, each in parameters.items()}
    targets: dict[Any, list[Any]] = {}
    for name, each in parameters.items():
        targets.setdefault(each._draw, []).append(made[name])
    for draw in dict.fromkeys([draw for each in targets for draw in each.series]):
        count, rest = (draw.shape or (1,))[0], draw.shape[1:]
        step = max(_TILE_ELEMENTS // max(prod(rest), 1), 1)
        for rows in [range(count)[start : start + step] for start in range(0, count, step)]:
            tile = ((rows.start, rows.stop), *whole(rest))[: len(draw.shape)]
            values = np.broadcast_to(draw.rows(_generator, rows), extents(tile))
            for x in targets.get(draw, ()):
                _write_tile(x, tile, values)
    return made


def _write_tile(x: Any, tile: Box, values: Any) -> None:
    if not isinstance(x, DistArray):
        x[slices(tile)] = values
        return
    with writing(x):
        for box, block in placed_blocks(x):
            if (part := intersect(box, tile)) is not None:
                kept = values[within(part, tile)].astype(x.dtype)
                block[within(part, box)] = x._mesh._backend.adopt(kept)


class Holder(Protocol):
    """Something that keeps parameters apart from their module, as an optimiser does."""

    def _replaced(self, old: Any, new: Any) -> None: ...


holders: WeakSet[Holder] = WeakSet()
"""Those to tell when a module gets a new array for a parameter."""


def is_parameter(value: Any) -> bool:
    """Whether an attribute of a module with this value is a parameter."""
    if isinstance(value, Unallocated):
        return True
    return hasattr(value, "__array_function__") and not getattr(value, "_scalar", False)


def fill(parameter: Any, value: Any) -> None:
    """Copy `value` into `parameter`. Of a value that is not distributed, only slices are read."""
    if isinstance(value, DistArray):
        parameter[...] = value
    elif not isinstance(parameter, DistArray):
        parameter[...] = np.asarray(value[...], like=parameter)
    else:
        mesh, layout, dtype = parameter._mesh, parameter._layout.reduced, parameter.dtype
        boxes = [box for box in layout.boxes(mesh._rank) if volume(box) or not layout.placements]
        blocks = [mesh._backend.adopt(np.asarray(value[slices(box)], dtype)) for box in boxes]
        parameter[...] = assemble(DistArray, mesh, layout, blocks, dtype)
