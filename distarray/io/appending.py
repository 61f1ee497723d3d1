"""What appending means in every format: which arrays fit, and where they go."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, prod
from typing import Any, Protocol

from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.io import fidelity, transfer
from distarray.io.errors import FileFormatError
from distarray.io.packing import is_packed
from distarray.layout.boxes import Shape, extents

_CHUNK_BYTES = 4 << 10, 256 << 10
"""Small steps share a chunk, which an append rewrites, of between these sizes."""


@dataclass(frozen=True)
class Stored:
    """An array in a file, or one that is to be made there."""

    shape: Shape
    dtype: DType
    growing: tuple[int, ...] = ()
    """The axes along which it can grow as it is."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    unwritten: Any = None
    """As of a `Source`."""
    lossy: str | None = None
    """The filter, if it has one that may change values."""


@dataclass(frozen=True)
class Growth:
    """An array that is to grow along `axis`, and a good shape for its chunks."""

    stored: Stored
    axis: int
    chunk: Shape

    @property
    def origin(self) -> Shape:
        """Where the new part begins."""
        return tuple([n * (k == self.axis) for k, n in enumerate(self.stored.shape)])

    def grown(self, x: DistArray) -> Shape:
        """The shape once `x` has been added."""
        return tuple([start + n for start, n in zip(self.origin, x.shape)])


Plans = Mapping[str, Growth]


class Appendable(Protocol):
    """The module of a format that can be appended to."""

    def survey(self, path: str, keys: list[str]) -> dict[str, Stored]:
        """Those of the arrays `keys` that exist. Local."""

    def make_growable(self, path: str, plans: Plans) -> None:
        """Make each array, empty, or rewrite it so that it can grow, atomically. Local."""

    def grow(
        self, path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans
    ) -> None:
        """Add the arrays. What was there stays whole at every moment. Collective."""


def append(
    format: Appendable,
    path: str,
    mesh: DeviceMesh,
    named: Mapping[str, DistArray],
    axis: int,
    decoded: bool | None,
) -> None:
    """Add each of `named` to the array of its name along `axis`. Collective."""
    found = from_root(mesh._transport, lambda: format.survey(path, list(named)))
    parts, plans = {}, {}
    for key, x in named.items():
        name = f"{key!r} in {path}" if key else path
        parts[key], plans[key] = _planned(name, x, found.get(key), axis, mesh.size)
        _check_values(name, x, plans[key].stored, decoded)
    if unready := {k: plan for k, plan in plans.items() if plan.axis not in plan.stored.growing}:
        from_root(mesh._transport, lambda: format.make_growable(path, unready))
    if parts:
        format.grow(path, mesh, parts, plans)


def _planned(
    name: str, x: DistArray, stored: Stored | None, axis: int, ranks: int
) -> tuple[DistArray, Growth]:
    ndim = len(stored.shape) if stored else max(x.ndim, 1)
    axis, given = normalize_axis_index(axis, ndim, f"append_axis for {name}"), x.shape
    if x.ndim == ndim - 1:
        x = x[(*[slice(None)] * axis, None)]
    empty = (*x.shape[:axis], 0, *x.shape[axis + 1 :])
    stored = stored or Stored(empty, x.dtype)
    if x.ndim != ndim or (*stored.shape[:axis], 0, *stored.shape[axis + 1 :]) != empty:
        raise FileFormatError(
            f"{name} has shape {stored.shape}, so an array of shape {given} cannot be appended "
            f"along axis {axis}: the other axes must agree"
        )
    return x, Growth(stored, axis, _chunk_shape(x, axis, ranks))


def _check_values(name: str, x: DistArray, stored: Stored, decoded: bool | None) -> None:
    dtype, attributes = stored.dtype, stored.attributes
    if stored.lossy:
        raise FileFormatError(
            f"{name} has the filter {stored.lossy}, which may change the values that are appended; "
            "load the array and save it anew first"
        )
    error = fidelity.misread(name, dtype, attributes, "load the array, join them to it and save it")
    if decoded is False:
        fidelity.check_stored_numbers(name, x, dtype, attributes)
    elif is_packed(attributes):
        raise error
    fidelity.check_fits(name, x, dtype)
    if decoded is not False and not fidelity.is_decoded_alike(
        name, x, dtype, attributes, stored.unwritten
    ):
        raise error


def _chunk_shape(x: DistArray, axis: int, ranks: int) -> Shape:
    step = [1 if k == axis else max(n, 1) for k, n in enumerate(x.shape)]
    least, most = (size // max(prod(step) * x.itemsize, 1) for size in _CHUNK_BYTES)
    if not most:
        tile = next(iter(transfer.long_tiles(tuple(step), transfer.tile_elements(x), ranks)))
        # A last chunk is stored whole however little it holds, so make them all alike.
        return tuple([ceil(n / ceil(n / part)) for n, part in zip(step, extents(tile))])
    step[axis] = max(least, min(x.shape[axis], most), 1)
    return tuple(step)
