"""Tell the format of a file from its content and its name."""

import os
import re
from typing import Any

from distarray.errors import UnsupportedError
from distarray.io import classic, hdf5, npy, npz, zarr
from distarray.io.arguments import is_path, name_of
from distarray.io.drafts import refuse_if_set_aside
from distarray.io.errors import FileFormatError
from distarray.io.lines import compressor

_SUFFIXES = {
    ".safetensors": "safetensors",
    ".json": "safetensors.index",
    ".zarr": "zarr",
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4", ".netcdf"), "netcdf"),
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
}
_HDF5 = b"\x89HDF\r\n\x1a\n"
_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\x00-\x08\x80][^\x00-\x08]*$")
"""A byte order mark, or no control character. A pickle begins with 0x80."""
_OTHERS = {
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with h4toh5",
    b"MATLAB 5.0": "a MATLAB file older than version 7.3; read it with scipy.io.loadmat",
    b"GRIB": "a GRIB file; open it with distarray.xarray.open_dataset and cfgrib",
    b"\x1f\x8b\x08": "compressed with gzip; unpack it, or pass format='text' if it is a table",
    b"version https://git-lfs": "a Git LFS pointer, and not the data; run git lfs pull",
}


def by_suffix(file: Any) -> str | None:
    """The format that the name of `file` stands for, if any."""
    suffix = os.path.splitext(name_of(file).rstrip("/"))[1].lower() if is_path(file) else ""
    return _SUFFIXES.get(suffix)


def by_name(format: str) -> str:
    """What a user's ``format=`` means: a format's name, or one of its suffixes."""
    name = str(format).lower().lstrip(".")
    if name not in _SUFFIXES.values() and f".{name}" not in _SUFFIXES:
        known = ", ".join(sorted(set(_SUFFIXES.values())))
        raise ValueError(f"format={format!r} is none of {known}")
    return _SUFFIXES.get(f".{name}", name)


def format_of(file: Any) -> str:
    """The format of a file that is to be read. The suffix decides what the content leaves open."""
    if not is_path(file):
        position = file.tell()
        start = file.read(len(npz.MAGIC))
        file.seek(position)
        return "npz" if start == npz.MAGIC else "npy"
    path, named = name_of(file), by_suffix(file)
    if named == "zarr":
        refuse_if_set_aside(path)
    if os.path.isdir(path) and (named == "zarr" or zarr.is_store(path)):
        return "zarr"
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise UnsupportedError(f"{path} is a pipe or device, which ranks cannot share")
    with open(path, "rb") as handle:
        start = handle.read(32)
        if start.startswith(npy.MAGIC):
            return "npy"
        if start[8:9] == b"{" and not any(start[4:8]):
            return "safetensors"
        if start.startswith(npz.MAGIC) and not (named == "text" and _TEXT.match(start)):
            return "npz"
        if start.startswith(classic.MAGICS):
            return "netcdf"
        if _has_superblock(handle):
            if named in ("hdf5", "netcdf"):
                return named
            return "netcdf" if hdf5.is_netcdf(path) else "hdf5"
    if compressor(path) and by_suffix(os.path.splitext(path)[0]) == "text":
        return "text"
    for magic, what in _OTHERS.items():
        if start.startswith(magic) and named != "netcdf":  # Some builds of netCDF read HDF4.
            raise FileFormatError(f"{path} is {what}")
    if named is None and _TEXT.match(start):
        return "text"
    return "npy" if named in (None, "npz") else str(named)


def _has_superblock(handle: Any) -> bool:
    """HDF5 may follow a block of the user's, as it does in MATLAB's files."""
    offset, size = 0, os.fstat(handle.fileno()).st_size
    while offset < size:
        if os.pread(handle.fileno(), len(_HDF5), offset) == _HDF5:
            return True
        offset = max(2 * offset, 512)
    return False
