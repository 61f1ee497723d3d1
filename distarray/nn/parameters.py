"""Parameters: their first values, and stand-ins for those that have no memory yet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.graph.sharded import assemble
from distarray.layout.boxes import slices, volume


@dataclass(frozen=True, eq=False)
class Unallocated:
    """A parameter that has no memory until `Module.load_state_dict` gives it values.

    Once it is sharded, `mesh` and `spec` say where they will go.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    mesh: DeviceMesh | None = None
    spec: da.ShardingSpec | None = None

    def allocate(self) -> Any:
        """An uninitialised array that is laid out as this parameter is."""
        if self.mesh is None:
            return np.empty(self.shape, self.dtype)
        return da.empty(self.shape, self.dtype, mesh=self.mesh, placements=self.spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise da.DistArrayError(
            f"a parameter of shape {self.shape} is unallocated; call load_state_dict first"
        )


_deferring: list[None] = []
_generator = np.random.default_rng(0)


@contextmanager
def unallocated() -> Iterator[None]:
    """Make the layers that are built inside it hold `Unallocated` parameters."""
    _deferring.append(None)
    try:
        yield
    finally:
        _deferring.pop()


def manual_seed(seed: int) -> None:
    """Restart the generator of first values. It starts from 0, so that all ranks draw alike."""
    global _generator
    _generator = np.random.default_rng(seed)


def new_parameter(
    shape: tuple[int, ...], dtype: Any, draw: Callable[[np.random.Generator], Any]
) -> Any:
    """A plain array filled with ``draw(generator)``, or inside `unallocated` its stand-in."""
    dtype = np.dtype(np.float32 if dtype is None else dtype)
    return Unallocated(shape, dtype) if _deferring else np.full(shape, draw(_generator), dtype)


class Holder(Protocol):
    """Something that keeps parameters apart from their module, as an optimiser does."""

    def _replaced(self, old: Any, new: Any) -> None: ...


holders: WeakSet[Holder] = WeakSet()
"""Those to tell when a module gets a new array for a parameter."""


def is_parameter(value: Any) -> bool:
    """Whether an attribute of a module with this value is a parameter."""
    return isinstance(value, Unallocated) or hasattr(value, "__array_function__")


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
