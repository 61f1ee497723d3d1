"""Writing Zarr stores in directories. Ranks write whole chunks side by side."""

import base64
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io.appending import Plans, Stored
from distarray.io.dimensions import dimension_names, growing_name
from distarray.io.drafts import (
    blaming,
    refuse_if_set_aside,
    replacing,
    replacing_together,
    require_shared,
    sync,
)
from distarray.io.errors import FileFormatError, library
from distarray.io.fidelity import check_stored_dtype
from distarray.io.packing import conventional, inherited
from distarray.io.transfer import Sink, long_tiles, tile_elements, write_chunks
from distarray.io.zarr import DIMENSIONS, attributes_of, is_store, open_node, store_at
from distarray.layout.boxes import Shape, extents

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_LOSSLESS_FILTERS = ("transpose", "shuffle", "packbits", "vlen", "bytes", "pcodec")


def write(
    path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool, decoded: bool | None
) -> None:
    """Replace the store, or with `keep` only the named arrays of its group. Collective.

    The key "" makes the store a single array.
    """
    group = mesh._transport
    for key, x in named.items():
        _check(path, key, x.dtype)

    def write_array(folder: str, x: DistArray, version: int, former: str | None) -> None:
        first = next(iter(long_tiles(x.shape, tile_elements(x), mesh.size)), None)
        chunk = (1,) * x.ndim if first is None else extents(first)
        from_root(group, lambda: _create(folder, x.shape, x.dtype, chunk, version, former, decoded))
        fill(folder, x, f"writing {path}")

    version = from_root(group, lambda: _group_version(path, list(named), keep))
    if version is None:
        with replacing_together(group, path, directory=True) as draft:
            from_root(group, lambda: _make_groups(draft, list(named), 3))
            for key, x in named.items():
                write_array(_folder(draft, key), x, 3, None if key else path)
        return
    consolidated = from_root(group, lambda: _unconsolidate(path))
    try:
        from_root(group, lambda: _make_groups(path, list(named), version))
        for key, x in named.items():
            with replacing_together(group, _folder(path, key), directory=True) as draft:
                write_array(draft, x, version, _folder(path, key))
    finally:
        if consolidated:
            from_root(group, lambda: _consolidate(path))


def _folder(path: str, key: str) -> str:
    return os.path.join(path, key) if key else path


def _check(path: str, key: str, dtype: DType | None = None) -> None:
    if dtype is not None and dtype.isbuiltin == 2:
        raise UnsupportedError(f"a Zarr store cannot hold dtype {dtype}")
    if "\\" in key or key.endswith(".draft") or set(_METADATA) & set(key.split("/")):
        raise ValueError(f"key={key!r} is a name that an array in {path} cannot have")


def holds_store(path: str) -> bool:
    """Whether there is a store at `path`. Raises for a directory that holds something else."""
    refuse_if_set_aside(path)
    if not os.path.isdir(path) or not os.listdir(path):
        return False
    if not is_store(path):
        raise FileExistsError(f"{path} is a directory that is no Zarr store; it won't be replaced")
    return True


def _group_version(path: str, keys: list[str], keep: bool) -> int | None:
    """The format version of the group that gets the arrays, or None if the store is replaced."""
    if not holds_store(path):
        return None
    zarr, root = library("zarr", "Zarr"), open_node(path)
    if keys == [""] and isinstance(root, zarr.Group):
        raise FileFormatError(f"{path} is a Zarr group: name the array to write with key=")
    if not keep or keys == [""]:
        return None
    if isinstance(root, zarr.Array):
        raise FileFormatError(f"{path} is a single Zarr array, which cannot hold {keys[0]!r}")
    for key in keys:
        refuse_if_set_aside(_folder(path, key))
        if isinstance(root.get(key), zarr.Group):
            raise FileFormatError(f"{key!r} in {path} is a group, which an array won't replace")
    return int(root.metadata.zarr_format)


def _make_groups(path: str, keys: list[str], version: int) -> None:
    if keys != [""]:
        options = {"mode": "a", "zarr_format": version, "use_consolidated": False}
        root = library("zarr", "Zarr").open_group(os.path.abspath(path), **options)
        for parent in filter(None, [os.path.dirname(key) for key in keys]):
            _sync_metadata(_folder(path, root.require_group(parent).path))
        _sync_metadata(path)


def _sync_metadata(folder: str) -> None:
    for name in (*_METADATA, ""):
        with suppress(FileNotFoundError):
            sync(os.path.join(folder, name))


def _unconsolidate(path: str) -> bool:
    """Drop the store's copy of its metadata, which a kill would leave stale. Was there one?"""
    if not _is_consolidated(path):
        return False
    if os.path.exists(own := f"{path}/zarr.json"):
        _amend(own, lambda metadata: {"consolidated_metadata": None})
    else:
        os.unlink(f"{path}/.zmetadata")
    return True


def _amend(path: str, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    metadata = json.loads(Path(path).read_bytes())
    with replacing(path) as draft:
        Path(draft).write_text(json.dumps(metadata | changes(metadata), indent=2))


def _is_consolidated(path: str) -> bool:
    if os.path.exists(own := f"{path}/zarr.json"):
        return json.loads(Path(own).read_bytes()).get("consolidated_metadata") is not None
    return os.path.exists(f"{path}/.zmetadata")


@contextmanager
def consolidating_quietly() -> Iterator[None]:
    """zarr warns each time that consolidated metadata is not in its specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        yield


def _consolidate(path: str) -> None:
    with consolidating_quietly():
        library("zarr", "Zarr").consolidate_metadata(store_at(path))
    _sync_metadata(path)


def dimensions_of(array: Any) -> list[str]:
    """The names of the axes of `array`, if it has any."""
    return list(getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS, ()))


def _array_at(folder: str | None) -> Any:
    node = open_node(folder) if folder and is_store(folder) else None
    return node if isinstance(node, library("zarr", "Zarr").Array) else None


def _lengths_beside(folder: str) -> dict[str, int]:
    """The dimensions of the other arrays in the group of `folder`."""
    parent, own = os.path.split(os.path.abspath(folder))
    names = [n for n in os.listdir(parent) if n != own and not n.endswith(".draft")]
    arrays = [_array_at(os.path.join(parent, name)) for name in names if is_store(parent)]
    return {k: n for a in arrays if a is not None for k, n in zip(dimensions_of(a), a.shape)}


def _create(
    folder: str,
    shape: Shape,
    dtype: DType,
    chunk: Shape,
    version: int,
    former: str | None,
    decoded: bool | None = None,
    growing: int | None = None,
) -> None:
    """Make an array that is to take the place `former`, and the attributes of what is there."""
    old, place = _array_at(former), former or folder
    attributes = {} if old is None else inherited(attributes_of(old), old.dtype, dtype, decoded)
    names = dimension_names(
        shape, _lengths_beside(place), () if old is None else dimensions_of(old)
    )
    if growing is not None:
        names = growing_name(os.path.basename(place).removesuffix(".zarr"), names, growing)
    options: dict[str, Any] = {"dimension_names": names}
    if version == 2:
        # xarray takes the fill value of this version, by default 0, for a missing value.
        options, attributes[DIMENSIONS] = {"fill_value": attributes.pop("_FillValue", None)}, names
    elif dtype.kind == "f" and "_FillValue" in attributes:
        packed = np.array(attributes["_FillValue"], "<f8").tobytes()
        attributes["_FillValue"] = base64.standard_b64encode(packed).decode()
    plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in attributes.items()}
    options |= {"shape": shape, "dtype": dtype, "chunks": chunk, "zarr_format": version}
    library("zarr", "Zarr").create_array(os.path.abspath(folder), attributes=plain, **options)
    check_stored_dtype(os.path.basename(place), dtype, open_node(folder).dtype)
    _sync_metadata(folder)


def fill(
    folder: str,
    x: DistArray,
    label: str,
    origin: Shape | None = None,
    encode: Callable[[Any], Any] = np.asarray,
    write_empty: bool = False,
) -> None:
    """Write `x` from `origin` of the array in `folder`, even beyond its end. Collective.

    Zarr has no locks: of two ranks that wrote parts of one chunk or shard, one would lose its data.
    """
    zarr, start = library("zarr", "Zarr"), origin or (0,) * x.ndim

    @cache
    def array() -> Any:
        stored = open_node(folder, "r+")
        shape = tuple([max(n, a + b) for n, a, b in zip(stored.shape, start, x.shape)])
        config = {"write_empty_chunks": write_empty or stored.fill_value is None}
        metadata = stored.metadata.update_shape(shape)
        return zarr.Array(zarr.AsyncArray(metadata, stored.store_path, config))

    def put(index: tuple[slice, ...], part: Any) -> None:
        array()[index] = encode(part)
        met = [range(cut.start // n, -(-cut.stop // n)) for cut, n in zip(index, chunk)]
        keys = [Path(array().metadata.encode_chunk_key(place)) for place in product(*met)]
        for name in sorted(
            {*keys, *[above for key in keys for above in key.parents]}, reverse=True
        ):
            with suppress(FileNotFoundError):  # A chunk of fill values has no file.
                sync(os.path.join(folder, name))

    require_shared(x._mesh._transport, folder)
    unit = from_root(x._mesh._transport, lambda: array().shards or array().chunks)
    chunk = tuple([max(n, 1) for n in unit])
    write_chunks(x, Sink(put, chunk, start), label, x._mesh.size)


def survey(path: str, keys: list[str]) -> dict[str, Stored]:
    """See `Appendable`."""
    for key in keys:
        _check(path, key)
    _group_version(path, keys, keep=True)
    arrays = {key: _array_at(_folder(path, key)) for key in keys}
    return {key: _as_stored(array) for key, array in arrays.items() if array is not None}


def _as_stored(array: Any) -> Stored:
    codecs = [*array.filters, *filter(None, [array.serializer])]
    lossless = (*_LOSSLESS_FILTERS, *["delta"] * (array.dtype.kind in "iu"))
    names = [type(codec).__name__ for codec in codecs]
    lossy = next((name for name in names if not name.lower().startswith(lossless)), None)
    attributes = conventional(attributes_of(array))
    return Stored(array.shape, array.dtype, tuple(range(array.ndim)), attributes, lossy=lossy)


def make_growable(path: str, plans: Plans) -> None:
    """See `Appendable`."""
    for key, plan in plans.items():
        _check(path, key, plan.stored.dtype)
    version = _group_version(path, list(plans), keep=True)
    with ExitStack() as drafts:  # None is put in place unless all can be made.
        if version is None and "" not in plans:
            path = drafts.enter_context(replacing(path, directory=True))
        _make_groups(path, list(plans), version or 3)
        for key, plan in plans.items():
            shape, dtype, place = plan.stored.shape, plan.stored.dtype, _folder(path, key)
            draft = drafts.enter_context(replacing(place, directory=True))
            _create(draft, shape, dtype, plan.chunk, version or 3, place, growing=plan.axis)


def grow(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans) -> None:
    """See `Appendable`. The chunks are written first, and then the shape that shows them."""
    for key, x in named.items():
        with blaming(path):
            fill(_folder(path, key), x, f"writing {path}", plans[key].origin)

    def publish() -> None:
        for key, x in named.items():
            _resize(_folder(path, key), key, plans[key].grown(x), plans[key].axis)
        if _is_consolidated(path):
            _consolidate(path)

    from_root(mesh._transport, publish)


def _resize(folder: str, key: str, shape: Shape, axis: int) -> None:
    """zarr's own `resize` lists every chunk, and does not flush what it writes."""

    def changes(metadata: dict[str, Any]) -> dict[str, Any]:
        if all(names := metadata.get("dimension_names") or [None]):
            return {"shape": shape, "dimension_names": growing_name(key, names, axis)}
        return {"shape": shape}

    _amend(next(filter(os.path.exists, [f"{folder}/zarr.json", f"{folder}/.zarray"])), changes)
