"""NumPy's ``.npy`` format."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.errors import UnsupportedError
from distarray.io.arguments import name_of
from distarray.io.drafts import replacing_together
from distarray.io.errors import FileFormatError, reading
from distarray.io.raw import Raw, bytes_of, write_raw
from distarray.io.streams import Parts
from distarray.io.transfer import long_tiles, tile_elements
from distarray.layout.boxes import Box, Shape

MAGIC = npy_format.MAGIC_PREFIX

MAX_HEADER_BYTES = 1 << 20
"""A header is parsed as a Python literal, which takes memory out of proportion to its length."""
_MAX_AXES = 64
MAX_ITEM_BYTES = 1 << 30
"""The largest element. An empty array could claim any, and routines make samples of its dtype."""


def read_header(file: Any, name: str, limit: int = MAX_HEADER_BYTES) -> Raw:
    """The array whose header is next in the open `file`."""
    with reading(name, "a .npy file"):
        start = file.read(len(MAGIC) + 2)
        if start.startswith(b"\x80"):
            raise FileFormatError(f"{name} is a pickle, and pickles are never loaded")
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise FileFormatError(
                f"{name} is not a .npy file: it begins with {start!r}. For text, use loadtxt"
            )
        version = tuple(_whole(start, len(MAGIC) + 2, name)[-2:])
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise FileFormatError(f"{name} has .npy format version {version}; 1 to 3 can be read")
        width = 2 if version == (1, 0) else 4
        length = int.from_bytes(_whole(file.read(width), width, name), "little")
        if length > limit:
            raise FileFormatError(
                f"{name} claims a header of {length} bytes, over max_header_size={limit}"
            )
        text = _whole(file.read(length), length, name)
        if version == (3, 0):
            # With its UTF-8 escaped, the same literal is a header of version 2.
            text = text.decode().encode("ascii", "backslashreplace")
        header = io.BytesIO(struct.pack("<I", len(text)) + text)
        shape, fortran, dtype = npy_format.read_array_header_2_0(header, len(text))
    if dtype.hasobject:
        raise FileFormatError(f"{name} holds pickled objects, which are never loaded")
    if min(shape, default=0) < 0 or dtype.shape:
        raise FileFormatError(f"{name} is corrupt: its header claims shape {shape} of {dtype}")
    _check_claim(name, shape, dtype)
    return Raw(name, shape, dtype, file.tell(), fortran)


def _check_claim(name: str, shape: Shape, dtype: DType) -> None:
    claim = f"{name} claims shape {shape} of {dtype}"
    extent = prod([n or 1 for n in shape]) * (dtype.itemsize or 1)
    if len(shape) > _MAX_AXES or extent > np.iinfo(np.intp).max:
        raise FileFormatError(f"{claim}, which is more than any array can have")
    if dtype.itemsize > MAX_ITEM_BYTES:
        raise FileFormatError(f"{claim}: over the limit of {MAX_ITEM_BYTES} bytes an element")


def loadable(header: bytes, name: str) -> Raw:
    """What a load would make of the `header` of an array that is about to be saved."""
    try:
        return read_header(io.BytesIO(header), "its file")
    except FileFormatError as error:
        raise UnsupportedError(f"{name} is not saved, as it could not be loaded: {error}") from None


def _whole(data: bytes, length: int, name: str) -> bytes:
    if len(data) < length:
        raise FileFormatError(f"{name} is truncated: it ends before its header does")
    return data


def describe(path: str, key: str | None = None, limit: int = MAX_HEADER_BYTES) -> Raw:
    """The array in a file."""
    with open(path, "rb") as file:
        source = read_header(file, path, limit)
        source.check_size(os.fstat(file.fileno()).st_size)
    if key is not None:
        raise ValueError(f"{path} is a .npy file, which holds one array and takes no key=")
    return source


class InOpenFile(Raw):
    """The next array in a file that this rank has open."""

    def __init__(self, file: Any, limit: int) -> None:
        super().__init__(**vars(read_header(file, name_of(file), limit)))
        self._file = file
        self.check_size(file.seek(0, os.SEEK_END))

    @contextmanager
    def open(self) -> Iterator[Any]:
        yield self._file


def header(shape: Shape, dtype: DType, fortran: bool = False) -> bytes:
    """A header, in the oldest version that can express it."""
    if not dtype.metadata:  # NumPy 2.3 gives unpickled times empty metadata, and warns of that.
        dtype = npy_format.drop_metadata(dtype)
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": fortran, "shape": shape}
    for write in (npy_format.write_array_header_1_0, npy_format.write_array_header_2_0):
        try:
            write(buffer := io.BytesIO(), fields)
        except ValueError:
            continue
        return buffer.getvalue()
    text, start = repr(fields).encode(), npy_format.magic(3, 0)
    text += b" " * (-(len(start) + 4 + len(text) + 1) % 64) + b"\n"
    return start + struct.pack("<I", len(text)) + text


class Encoded:
    """An array as NumPy would store it: in Fortran order, if that is how it lies in memory."""

    def __init__(self, x: DistArray) -> None:
        fortran = x.flags.fnc
        self.header = header(x.shape, x.dtype, fortran)
        loadable(self.header, "the array")
        self.body: DistArray = x.T if fortran else x

    @property
    def tiles(self) -> list[Box]:
        """The parts in which the body is streamed."""
        body = self.body
        return list(long_tiles(body.shape, tile_elements(body), 1)) if body.itemsize else []

    def stream(self, handle: Any, parts: Parts) -> None:
        """Write to an open file, taking the tiles from `parts`."""
        handle.write(self.header)
        for part in islice(parts, len(self.tiles)):
            handle.write(memoryview(bytes_of(part)))


def write(path: str, x: DistArray) -> None:
    """Replace `path` atomically. Collective; each rank writes its own part."""
    group, encoded = x._mesh._transport, Encoded(x)
    with replacing_together(group, path) as draft:
        from_root(group, lambda: Path(draft).write_bytes(encoded.header))
        write_raw(encoded.body, draft, len(encoded.header), f"writing {path}")
