"""Arrays in files, of which any rank can read any region, and regions and joins of them."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.construction import empty
from distarray.arrays.specs import resolve_layout
from distarray.backends.host import DType
from distarray.backends.reducers import check_reducible
from distarray.comm.mesh import DeviceMesh
from distarray.comm.shared_files import require_same
from distarray.graph.sharded import blocks_of
from distarray.io import transfer
from distarray.io.errors import FileFormatError
from distarray.io.memory import check_room
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, Shape, extents, whole
from distarray.layout.plans.views import permuted_layout
from distarray.primitives.movement.redistribution import keep_one_copy
from distarray.primitives.viewing.views import permute
from distarray.routines.indexing.keys import basic_selection

Region = tuple[range, ...]
"""The indices wanted along each axis: ascending, and at least one."""

_KEYS_SHOWN = 12
_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
SEEK_BYTES = 32 << 10
"""Skipping a gap costs about as much as reading this much."""


class Source(ABC):
    """An array in a file. It holds nothing open, so that one rank can describe it to all."""

    name: str
    shape: Shape
    dtype: DType
    fortran = False
    """Whether the first axis is the one that varies fastest in the file."""
    chunk: Shape | None = None
    """The shape of the pieces that can only be decoded whole, if there are such."""
    attributes: Mapping[str, Any] = MappingProxyType({})
    """Those that say what the values mean; see `packing.conventional`."""
    unwritten: Any = None
    """What the format reads where nothing was written, if that stands for a missing value."""
    files: tuple[str, ...] = ()
    """The paths that reading it opens, which must be alike on all hosts."""
    key = ""
    """Its name in its file, if it stays as it is when arrays of other names are saved there."""
    stamps: tuple[Any, ...] = ()
    """The `stamps.Stamp`s that tell whether it has changed, if it is read long after opening."""

    @abstractmethod
    def read(self, region: Region, out: Any) -> None:
        """Fill the NumPy array `out`, of any strides and dtype, with `region`."""

    def find_again(self) -> None:  # noqa: B027
        """Look up where it now lies, after a save of other arrays has rewritten its file."""


def region_of(box: Box) -> Region:
    """`box` as ranges."""
    return tuple([range(*cut) for cut in box])


def parts_of(source: Source, chunk: Shape | None, limit: int) -> Iterator[Any]:
    """The values of `source`, in tiles of about `limit` elements that keep to `chunk`. Local."""
    boxes = transfer.chunk_tiles(whole(source.shape), chunk or (1,) * len(source.shape), limit)
    for box in boxes if prod(source.shape) else ():
        source.read(region_of(box), part := np.empty(extents(box), source.dtype))
        yield part


def as_slices(region: Region) -> tuple[slice, ...]:
    """`region` as an index."""
    return tuple([slice(indices[0], indices[-1] + 1, indices.step) for indices in region])


class Selected(Source):
    """``source[index]``."""

    def __init__(self, source: Source, index: Any) -> None:
        checked = basic_selection(index, source.shape)
        if checked is None:
            raise IndexError(
                f"index= takes integers, slices, None and ..., not {index!r}; load the region "
                "that holds what you want, and index that"
            )
        self._source, self._selection = source, checked[0]
        self.name, self.dtype, self.fortran = source.name, source.dtype, source.fortran
        self.files, self.stamps = source.files, source.stamps
        kept = [item for item in self._selection if not isinstance(item, int)]
        self.shape = tuple([1 if item is None else len(item) for item in kept])
        if source.chunk:
            lengths = iter(source.chunk)
            pairs = [(item, 1 if item is None else next(lengths)) for item in self._selection]
            self.chunk = tuple(
                [-(-n // abs(getattr(s, "step", 1))) for s, n in pairs if not isinstance(s, int)]
            )

    def read(self, region: Region, out: Any) -> None:
        wanted, inner = iter(as_slices(region)), []
        view: list[Any] = []
        for item in self._selection:
            if item is None:
                next(wanted)
                view.append(0)
            elif isinstance(item, int):
                inner.append(range(item, item + 1))
                view.append(None)
            else:
                ascending = slice(None, None, 1 if item.step > 0 else -1)
                inner.append(item[next(wanted)][ascending])
                view.append(ascending)
        self._source.read(tuple(inner), out[(*view, ...)])


class Taken(Source):
    """``np.take(source, indices, axis)``, for indices that are in bounds and not negative."""

    def __init__(self, source: Source, indices: Any, axis: int) -> None:
        self._source, self._indices, self._axis = source, indices, axis
        self.name, self.dtype, self.files = source.name, source.dtype, source.files
        self.stamps = source.stamps
        self.shape = (*source.shape[:axis], len(indices), *source.shape[axis + 1 :])
        self.chunk = source.chunk and (*source.chunk[:axis], 1, *source.chunk[axis + 1 :])

    def read(self, region: Region, out: Any) -> None:
        axis, before = self._axis, (slice(None),) * self._axis
        wanted = self._indices[as_slices(region)[axis]]
        order = np.argsort(wanted, kind="stable")
        ascending = wanted[order]
        # Near neighbours are read together, in stretches that take bounded room.
        step_bytes = prod(out.shape[axis + 1 :]) * out.itemsize
        longest = max(transfer.BUFFER_BYTES * len(wanted) // max(out.nbytes, 1), 1)
        apart = (np.diff(ascending) - 1) * step_bytes > SEEK_BYTES
        edges = np.flatnonzero(apart | (np.diff(ascending // longest) > 0)) + 1
        for places in np.split(order, edges):
            span = range(wanted[places[0]], wanted[places[-1]] + 1)
            part = np.empty((*out.shape[:axis], len(span), *out.shape[axis + 1 :]), out.dtype)
            self._source.read((*region[:axis], span, *region[axis + 1 :]), part)
            out[(*before, places)] = part.take(wanted[places] - span.start, axis)


class Joined(Source):
    """``np.concatenate(sources, axis)``."""

    def __init__(self, sources: Sequence[Source], axis: int) -> None:
        first = sources[0]
        axis = normalize_axis_index(axis, len(first.shape), f"joining {first.name}")
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for source in sources:
            others = source.shape[:axis], source.shape[axis + 1 :]
            if len(source.shape) != len(first.shape) or others != (before, after):
                raise FileFormatError(
                    f"{source.name} has shape {source.shape} and {first.name} has {first.shape}: "
                    f"files joined along axis {axis} must agree along all others"
                )
        check_units([(source.name, source.attributes) for source in sources])
        self._sources, self._axis, self.chunk = sources, axis, first.chunk
        self.name, self.fortran = f"{first.name} and {len(sources) - 1} more", first.fortran
        self.shape = (*before, sum([source.shape[axis] for source in sources]), *after)
        self.dtype = np.result_type(*{source.dtype: None for source in sources})
        self.files = tuple([path for source in sources for path in source.files])
        self.stamps = tuple([stamp for source in sources for stamp in source.stamps])

    def read(self, region: Region, out: Any) -> None:
        axis, start = self._axis, 0
        for source in self._sources:
            stop = start + source.shape[axis]
            part = slice(bisect_left(region[axis], start), bisect_left(region[axis], stop))
            if indices := region[axis][part]:
                own = range(indices.start - start, indices.stop - start, indices.step)
                target = out[(*[slice(None)] * axis, part)]
                source.read((*region[:axis], own, *region[axis + 1 :]), target)
            start = stop


def check_units(parts: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    """Raise if `parts`, the names and attributes of arrays to be joined, declare other units."""
    for what in ("units", "calendar"):
        declared = {
            _SYNONYMS.get(str(attributes[what]), str(attributes[what])): name
            for name, attributes in reversed(parts)
            if what in attributes
        }
        if len(declared) > 1:
            listed = " and ".join([f"{name} has {v!r}" for v, name in list(declared.items())[-2:]])
            raise FileFormatError(
                f"files with different {what} cannot be joined: {listed}. Read them one by one and "
                "convert them; distarray.xarray.open_mfdataset converts times"
            )


def choose(name: str, arrays: Mapping[str, Callable[[], Source]], key: str | None) -> Source:
    """The one of a file's `arrays` that `key` names. A file with one array needs no key."""
    if key is None and len(arrays) == 1:
        key = next(iter(arrays))
    if key is not None and key in arrays:
        return arrays[key]()
    listed = ", ".join(map(repr, list(arrays)[:_KEYS_SHOWN])) or "none"
    if len(arrays) > _KEYS_SHOWN:
        listed += f" and {len(arrays) - _KEYS_SHOWN} more"
    if key is None:
        raise FileFormatError(f"{name} holds {len(arrays)} arrays ({listed}): name one with key=")
    raise _MissingKey(f"{name} has no array {key!r}; it has {listed}")


class _MissingKey(FileFormatError, KeyError):
    __str__ = Exception.__str__


def filled(
    mesh: DeviceMesh,
    layout: Layout,
    dtype: DType,
    fill: Callable[[DistArray], None],
    transposed: bool,
) -> DistArray:
    """A new array with `layout`. `fill` gets it with no reduction owed, and maybe `transposed`."""
    if layout.partial:
        check_reducible(layout.partial.op, dtype)
    order = tuple(range(len(layout.shape)))[:: -1 if transposed else 1]
    stored = permuted_layout(layout, order)
    result = empty(mesh, stored.reduced, dtype)
    fill(result)
    if stored.partial:
        result = DistArray._make(result._mesh, stored, result._block)
        keep_one_copy(result, stored.partial, blocks_of(result))
    return permute(result, order) if transposed else result


@numbered
def read_array(source: Source, mesh: DeviceMesh, placements: Any) -> DistArray:
    """`source` as a distributed array. Collective."""

    def read(box: Box, out: Any) -> None:
        region = region_of(box)
        source.read(*((region[::-1], out.T) if source.fortran else (region, out)))

    layout = resolve_layout(placements, source.shape, mesh)
    fill = partial(
        transfer.read_tiles, read=read, label=f"reading {source.name}", chunk=source.chunk
    )
    require_same(mesh._transport, source.files)
    check_room(source.name, mesh, layout, source.dtype)
    return filled(mesh, layout, source.dtype, fill, source.fortran)
