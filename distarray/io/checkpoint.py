"""Checkpoints: trees of arrays and values, saved atomically and restored on any mesh."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array
from distarray.arrays.specs import PlacementSpec, ShardingSpec
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh, default_mesh, resolve_mesh
from distarray.comm.shared_files import require_same
from distarray.comm.transport import Transport
from distarray.errors import MeshError, UnsupportedError
from distarray.io import manifest, npy, saved_layouts, trees
from distarray.io.arguments import agree, agree_to_save, identity
from distarray.io.checksum import Checksum, combine, file_checksum
from distarray.io.drafts import blaming, discarding, replacing_together, sync
from distarray.io.errors import FileFormatError, library, reading
from distarray.io.progress import progress
from distarray.io.raw import Raw, bytes_of, write_raw
from distarray.io.sources import read_array
from distarray.layout.placements import Placement, Replicate


def _meshes(tree: Any) -> Iterator[DeviceMesh]:
    """The outermost mesh of each distributed array or sparse matrix in `tree`."""
    for value in trees.leaves(tree):
        if isinstance(mesh := getattr(value, "mesh", None), DeviceMesh):
            yield mesh.parent or mesh


def _widest_mesh(tree: Any) -> DeviceMesh:
    trees.check_extent(tree)
    return max(_meshes(tree), key=lambda mesh: mesh.size, default=None) or default_mesh()


def _check_reach(x: DistArray, mesh: DeviceMesh, place: str) -> None:
    own = x._mesh.parent or x._mesh
    if not x._layout.replicated and own._transport.members != mesh._transport.members:
        raise MeshError(f"{place} lies on {own!r}, whose ranks are not those of {mesh!r}")


def save_checkpoint(path: Any, tree: Any) -> None:
    """Save nested dicts, lists and tuples of arrays, sparse matrices, generators and JSON values.

    Collective; each rank writes its own parts, and replicas are written once. All that is not
    sharded must be equal on all ranks. Whenever the job dies, the directory `path` holds either
    its old checkpoint or the new one. A tree that could not be loaded again is refused first, and
    so is a call from a signal handler: see `stop_flag`.

    Parameters
    ----------
    path : str or path
        A directory that all ranks can reach.
    tree : dict, list or tuple
        What to save.

    Examples
    --------
    >>> da.save_checkpoint("run", {"u": da.ones(8), "step": 3})
    """
    mesh, encoder, nodes = _widest_mesh(tree), trees.Encoder(), []
    group = mesh._transport

    def request() -> dict[str, Any]:
        nodes.append(encoder.encode(tree))
        contents = encoder.summary | {p: _summary(x, mesh, p) for p, x in encoder.arrays}
        return {f"values at {p}": v for p, v in contents.items()}

    agree_to_save(group, "save_checkpoint", path, tree, request)
    path = os.fsdecode(path)
    total = sum([x.nbytes for _, x in encoder.arrays])
    with _directory(group, path) as root, progress(f"saving {path}", total, group.rank) as advance:
        folder, entries = from_root(group, lambda: manifest.new_folder(root)), []
        with discarding(os.path.join(root, folder)):
            for number, (place, x) in enumerate(encoder.arrays):
                file = f"{folder}/{number}.npy"
                entries.append({"name": place, "file": file} | _write(f"{root}/{file}", x, mesh))
                advance(x.nbytes)

        def commit() -> None:
            try:
                sync(os.path.join(root, folder))
                sync(root)
                manifest.write(root, entries, nodes[0], 2 if encoder.has_sparse else 1)
            finally:
                manifest.prune(root)

        from_root(group, commit)


def _summary(x: Any, mesh: DeviceMesh, place: str) -> str:
    """What ranks compare of an array. Nothing else vouches that a plain one is the same on all."""
    if _is_extension(x.dtype) and not x.dtype.type.__module__.startswith("ml_dtypes"):
        raise UnsupportedError(f"{place} has dtype {x.dtype}, which a checkpoint cannot hold")
    stored = _stored_dtype(x.dtype)
    if npy.loadable(npy.header(x.shape, stored), place).dtype != stored:
        raise UnsupportedError(f"{place} has dtype {x.dtype}, which a checkpoint cannot hold")
    form = f"shape {x.shape} of {x.dtype}{' in Fortran order' if x.flags.fnc else ''}"
    if isinstance(x, DistArray):
        _check_reach(x, mesh, place)
        return f"{form} in {x._layout!r}"
    return f"{form} with checksum {_content_checksum(np.asarray(x)):08x}"


def _content_checksum(array: Any) -> int:
    """A checksum of the values, which leaves out the padding that some dtypes have."""
    if array.dtype.names:
        return zlib.crc32(str([_content_checksum(array[n]) for n in array.dtype.names]).encode())
    if array.dtype.char in "gG":
        array = array.astype(complex)
    return zlib.crc32(bytes_of(array))


@contextmanager
def _directory(group: Transport, path: str) -> Iterator[str]:
    """Where to write: `path` if it exists, else a draft that becomes `path` once it is whole."""

    def prepare() -> bool:
        if exists := os.path.exists(path):
            manifest.check_replaceable(path)
            manifest.prune(path)
        else:
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        return exists

    if from_root(group, prepare):
        with blaming(path):
            yield path
    else:
        with replacing_together(group, path, directory=True) as draft:
            yield draft


def _is_extension(dtype: DType) -> bool:
    """Whether `dtype`, like bfloat16, is unknown to NumPy, and so to a .npy header."""
    return dtype.isbuiltin == 2


def _stored_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}") if _is_extension(dtype) else dtype


def _write(path: str, value: Any, mesh: DeviceMesh) -> dict[str, Any]:
    """Write an array's file, and return what the manifest says of it."""
    distributed = isinstance(value, DistArray)
    if not distributed:
        x = as_array(np.asarray(value), mesh._on("cpu"))
    elif value._layout.replicated:
        x = as_array(value, mesh._on(value.device))
    else:
        x = as_array(value, value._mesh.parent or value._mesh)
    group, checksum, fortran = x._mesh._transport, Checksum(), value.flags.fnc
    header = npy.header(x.shape, _stored_dtype(x.dtype), fortran)

    def create() -> None:
        Path(path).write_bytes(header)
        checksum.add(0, header)
        if not x.nbytes:
            sync(path)

    from_root(group, create)
    write_raw(x.T if fortran else x, path, len(header), os.path.basename(path), checksum=checksum)
    size = len(header) + x.nbytes
    return {
        "bytes": size,
        "crc32": manifest.hexadecimal(combine(group.all_gather_objects(checksum.share(size)))),
        "view_as": x.dtype.name if _is_extension(x.dtype) else None,
        "scalar": value._scalar if distributed else isinstance(value, np.generic),
        "layout": saved_layouts.record(value) if distributed else None,
    }


def load_checkpoint(
    path: Any, *, like: Any = None, mesh: DeviceMesh | None = None, device: str | None = None
) -> Any:
    """The tree that `save_checkpoint` saved, on any number of ranks. Collective.

    An array takes the mesh and layout of its counterpart in the tree `like`. One that has none goes
    on `mesh`, with its saved placements if they fit and else the default. Checksums are verified.

    Parameters
    ----------
    path : str or path
        The checkpoint's directory.
    like : tree, optional
        Arrays, placements or specs, in the places of those that should follow them.
    mesh : DeviceMesh, optional
        For the other arrays; by default that of the arrays in `like`, or `default_mesh`.
    device : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> da.save_checkpoint("run", {"u": da.ones(8), "step": 3})
    >>> state = da.load_checkpoint("run")
    >>> state["step"], state["u"].shape
    (3, (8,))
    """
    mesh = resolve_mesh(_widest_mesh(like) if mesh is None else mesh, device)
    group = mesh._transport
    agree(group, "load_checkpoint", lambda: {"paths": identity(path)})
    path = os.fsdecode(path)
    require_same(group, [path])
    text, sources = from_root(group, lambda: _survey(path))
    saved = json.loads(text)
    loaded: dict[Any, Any] = {}

    def array(index: int, like: Any, place: str) -> Any:
        entry, source = saved["arrays"][index], sources[index]
        site = _site(entry, source, like, place, mesh)
        # An array that was saved from two places is one again, unless `like` has two.
        key = index, id(like) if isinstance(like, (DistArray, np.ndarray)) else repr(like)
        if key not in loaded:
            found = manifest.hexadecimal(file_checksum(group, source.open, 0, entry["bytes"]))
            if found != entry["crc32"]:
                raise FileFormatError(
                    f"{source.name}, which holds {place}, is corrupt: its checksum is {found}, "
                    f"but the manifest has {entry['crc32']}"
                )
            loaded[key] = _read(source, entry["scalar"], site, mesh)
            advance(entry["bytes"])
        return loaded[key]

    total = sum([entry["bytes"] for entry in saved["arrays"]])
    with progress(f"loading {path}", total, group.rank) as advance:
        return trees.decode(saved["tree"], like, array)


def _survey(path: str) -> tuple[str, list[Raw]]:
    """The manifest and its arrays, with every check that does not take reading them.

    The manifest travels as text, since pickle gives up on a shallower tree than JSON does.
    """
    saved = manifest.read(path)
    with reading(os.path.join(path, manifest.NAME), "a checkpoint's manifest"):
        return json.dumps(saved), list(map(partial(_describe, path), saved["arrays"]))


def _describe(path: str, entry: dict[str, Any]) -> Raw:
    name = os.path.join(path, entry["file"])
    if (size := os.path.getsize(name)) != entry["bytes"]:
        raise FileFormatError(
            f"{name}, which holds {entry['name']}, is "
            f"{'truncated' if size < entry['bytes'] else 'corrupt'}: it has {size} bytes, but the "
            f"manifest has {entry['bytes']}"
        )
    source = npy.describe(name)
    if kind := entry["view_as"]:
        stored, source.dtype = source.dtype, np.dtype(getattr(library("ml_dtypes", kind), kind))
        if stored != np.dtype(f"u{source.dtype.itemsize}"):
            raise FileFormatError(f"{name} holds {stored}, which cannot be viewed as {kind}")
    return source


Site = tuple[DeviceMesh, Any] | None
"""A mesh and placements, or None for a plain array."""


def _site(entry: dict[str, Any], source: Raw, like: Any, place: str, mesh: DeviceMesh) -> Site:
    if isinstance(like, (Placement, ShardingSpec, PlacementSpec, list, tuple)):
        return mesh, like
    if not isinstance(like, (DistArray, np.ndarray)):
        return entry["layout"] and saved_layouts.fit(entry["layout"], mesh)
    if like.shape != source.shape:
        raise ValueError(
            f"at {place}, like= has shape {like.shape}, but {source.name} has {source.shape}"
        )
    return (like._mesh, like._layout) if isinstance(like, DistArray) else None


def _read(source: Raw, scalar: bool, site: Site, mesh: DeviceMesh) -> Any:
    if site is None:
        block = read_array(source, mesh._on("cpu"), [Replicate()] * mesh.ndim)._block
        return block[()] if scalar else block
    x = read_array(source, *site)
    x._scalar = scalar and x._layout.replicated
    return x
