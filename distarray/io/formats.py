"""`load`, which finds a file's format and hands the work to it."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.operands import as_array
from distarray.comm.agreement import from_all, from_root, together
from distarray.comm.mesh import DeviceMesh, resolve_mesh, unpinned
from distarray.comm.shared_files import require_same
from distarray.errors import UnsupportedError
from distarray.io import detection, hdf5, netcdf, npy, npz, safetensors, zarr
from distarray.io.arguments import agree, identity, is_path, name_of
from distarray.io.packing import LostDigits, decoded
from distarray.io.sources import Joined, Selected, Source, read_array
from distarray.io.stamps import Stamp
from distarray.io.strings import fixed_width
from distarray.io.text_input import read_table
from distarray.streaming.arrays import backed_by

READERS: dict[str, Callable[[str, str | None], Source]] = {
    "safetensors": safetensors.describe,
    "safetensors.index": safetensors.describe_indexed,
    "zarr": zarr.describe,
    "hdf5": hdf5.describe,
    "netcdf": netcdf.describe,
}


def load(
    file: Any,
    mmap_mode: str | None = None,
    allow_pickle: bool = False,
    fix_imports: bool = True,
    encoding: str = "ASCII",
    *,
    max_header_size: int = npy.MAX_HEADER_BYTES,
    key: str | None = None,
    axis: int = 0,
    index: Any = None,
    decode: bool | None = True,
    format: str | None = None,
    mesh: DeviceMesh | None = None,
    placements: Any = None,
    device: str | None = None,
) -> Any:
    """The array in a .npy, .npz, safetensors, HDF5, Zarr or netCDF file, or in a text table.

    Collective; each rank reads its own part.

    Parameters
    ----------
    file : path, open file, or a list of them
        Several are joined along `axis`, and must not declare different units.
    mmap_mode : {None, "r", "c"}
        With "r" the array is read-only. A large one stays in its files, and passes through the
        ranks a slab at a time when it is used, so it need not fit in memory.
    allow_pickle, fix_imports, encoding, max_header_size
        As in ``numpy.load``, but pickles are never read.
    key : str, optional
        Names one of several arrays.
    axis : int
        The axis along which files are joined.
    index : integers, slices, None and ..., optional
        A region of the result, which is all that is read.
    decode : bool
        Whether to apply ``scale_factor`` and ``add_offset``, and give NaN for missing values, in
        netCDF, HDF5 and Zarr. Only False gives the stored numbers.
    format : {"npy", "npz", "safetensors", "hdf5", "netcdf", "zarr", "text"}, optional
        By default the content and the suffix tell.
    mesh, placements, device : optional
        Where the result goes.

    Returns
    -------
    DistArray
        Or, for a ``.npz`` file without `key`, a mapping of them.

    Examples
    --------
    >>> da.save("x.h5", da.arange(6), key="x")
    >>> da.load(["x.h5", "x.h5"], index=slice(4, 8)).tolist()
    [4, 5, 0, 1]
    """
    mesh = resolve_mesh(mesh, device) if mesh is not None else unpinned(resolve_mesh(None, device))
    group, several = mesh._transport, isinstance(file, (list, tuple))
    files = list(file) if several else [file]

    def request() -> dict[str, Any]:
        _check_arguments(files, mmap_mode)
        paths = {f"paths (number {k})" if several else "paths": f for k, f in enumerate(files)}
        arguments = {"keys": key, "axes": axis, "indices": _comparable(index)}
        arguments |= {
            "decode=": decode,
            "mmap_mode=": mmap_mode,
            "formats": format and detection.by_name(format),
        }
        return {what: identity(each) for what, each in paths.items()} | arguments

    agree(group, "load", request)
    require_same(group, [name_of(each) for each in files if is_path(each)])
    read_only = mmap_mode in ("r", "readonly")
    if not all(map(is_path, files)):
        with together(group):
            files = [_seekable(each) for each in files]
    elif read_only:  # The program may have left the directory by the time that they are read.
        files = [os.path.abspath(name_of(each)) for each in files]
    if format:
        formats = [detection.by_name(format)] * len(files)
    else:
        formats = from_root(group, lambda: list(map(detection.format_of, files)))
    read_only &= "npz" not in formats
    if "text" in formats:
        return _load_tables(files, formats, key, axis if several else None, index, mesh, placements)
    if formats == ["npz"] and key is None and not several:
        read = partial(load, index=index, mesh=mesh, placements=placements)
        with together(group):
            return npz.Archive(files[0], read)
    with ExitStack() as stack:
        describe = partial(_describe, key=key, limit=max_header_size, stack=stack)
        if "npz" in formats or not all(map(is_path, files)):
            with together(group):
                sources = list(map(describe, files, formats))
            agree(group, "load", lambda: {"arrays": [(s.shape, s.dtype) for s in sources]})
        else:
            mine = list(zip(files, formats))[group.rank :: group.size]
            shares = from_all(group, lambda: [describe(*each) for each in mine])
            sources = [shares[k % group.size][k // group.size] for k in range(len(files))]
        for source in sources:
            if isinstance(source, npz.Member) and index is None:
                source.verify(group)
        as_stored = decode is not None and not decode

        def read_all(exact: bool) -> DistArray:
            parts = sources if as_stored else [decoded(source, exact) for source in sources]
            source = Joined(parts, axis) if several else parts[0]
            source = source if index is None else Selected(source, index)
            x = None
            if read_only and all(map(is_path, files)):
                with together(group):
                    source.stamps = tuple(_stamps(files, formats, sources))
                x = backed_by(source, mesh, placements)
            x = read_array(source, mesh, placements) if x is None else x
            if read_only:
                x._writeable = False
            return x

        try:
            return read_all(exact=False)
        except LostDigits:
            pass
        return read_all(exact=True)


def _stamps(files: list[Any], formats: list[str], sources: list[Source]) -> Iterator[Stamp]:
    """An array outlasts a save beside it if it has a `key`, or as in Zarr, files of its own."""
    for file, format, source in zip(files, formats, sources):
        is_zarr = format == "zarr"
        for path in dict.fromkeys(source.files or [name_of(file)]):
            yield Stamp(path, source.key, kept=source.find_again if source.key or is_zarr else None)


def _load_tables(
    files: list[Any],
    formats: list[str],
    key: str | None,
    axis: int | None,
    index: Any,
    mesh: DeviceMesh,
    placements: Any,
) -> DistArray:
    """Text has no regions to read, so whole tables are joined and indexed."""
    if key is not None or set(formats) != {"text"} or not all(map(is_path, files)):
        raise ValueError(
            f"{name_of(files[formats.index('text')])} is a text table: load takes those by their "
            "paths, without key= and without files of other formats; use loadtxt"
        )
    tables = [read_table(name_of(file), mesh) for file in files]
    x: Any = tables[0] if axis is None else np.concatenate(tables, axis)
    x = x if index is None else as_array(x[index], mesh).copy()
    return distribute(x, mesh, placements)


def _describe(file: Any, format: str, key: str | None, limit: int, stack: ExitStack) -> Source:
    if format == "npz":
        return npz.member(file, key, stack)
    if is_path(file):
        describe = READERS.get(format, partial(npy.describe, limit=limit))
        return fixed_width(describe(name_of(file), key))
    if format != "npy":
        raise UnsupportedError(f"{format} is read from a path, not from an open file")
    source = npy.InOpenFile(file, limit)
    stack.callback(file.seek, source.end)
    return source


def _comparable(index: Any) -> str:
    with np.printoptions(legacy="1.25"):
        return repr(index)


def _check_arguments(files: Sequence[Any], mmap_mode: Any) -> None:
    if not files:
        raise ValueError("load got an empty list of paths")
    for file in files:
        if not is_path(file) and not hasattr(file, "read"):
            raise TypeError(f"load takes a path, an open file or a list of them, not {file!r}")
    if mmap_mode in ("r+", "w+", "readwrite", "write"):
        raise UnsupportedError(
            f"with mmap_mode={mmap_mode!r} writes would have to reach the file, but a distributed "
            "array is a copy of it; load it, change it and save it"
        )
    if mmap_mode not in (None, "r", "c", "readonly", "copyonwrite"):
        raise ValueError(f"{mmap_mode!r} is no mmap_mode; mesh= and placements= are keywords")


def _seekable(file: Any) -> Any:
    if is_path(file):
        return file
    if not (hasattr(file, "readinto") and file.seekable()):
        file = io.BytesIO(file.read())
    if not file.read(1):
        raise EOFError(f"no data is left in {name_of(file)}")
    file.seek(file.tell() - 1)
    return file
