"""NumPy's ``.npz`` archives."""

import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays
from distarray.arrays.registry import routine
from distarray.comm.transport import Transport
from distarray.io import npy
from distarray.io.arguments import check_keys, is_path, is_spread, name_of, on_host, without_objects
from distarray.io.checksum import file_checksum
from distarray.io.errors import FileFormatError, reading
from distarray.io.raw import Raw
from distarray.io.sources import Source, choose
from distarray.io.streams import Parts, funnel, opened

MAGIC = b"PK"


_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member: it ends with the lengths of the two fields that follow it."""


class Member(Raw):
    """An array in an archive that this rank has open.

    A stored one is read in place. A compressed one has to be decompressed from its start by every
    rank, and stays open between reads so that it is only once.
    """

    def __init__(self, archive: zipfile.ZipFile, entry: str, name: str, stack: ExitStack) -> None:
        self._info, self._start = archive.getinfo(entry), None
        with reading(name, "a .npz file"):
            self._file: Any = stack.enter_context(archive.open(entry))
        super().__init__(**vars(npy.read_header(self._file, f"{entry} in {name}")))
        self.check_size(self._info.file_size)
        if self._info.compress_type == zipfile.ZIP_STORED:
            self._file = archive.fp
            self._file.seek(self._info.header_offset)
            lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
            self._start = self._file.tell() + sum(lengths)
            self.offset += self._start

    @contextmanager
    def open(self) -> Iterator[Any]:
        with reading(self.name, "an array"):
            yield self._file

    def verify(self, group: Transport) -> None:
        """Check the CRC of a stored member; decompressing checks that of another. Collective."""
        if self._start is None:
            return
        if file_checksum(group, self.open, self._start, self._info.file_size) != self._info.CRC:
            raise FileFormatError(f"{self.name} is corrupt: its CRC does not match its content")


def member(file: Any, key: str | None, stack: ExitStack) -> Source:
    """The array `key` of an archive, which is open until `stack` closes."""
    name = name_of(file)
    with reading(name, "a .npz file"):
        archive = stack.enter_context(zipfile.ZipFile(file))
    members = {
        entry.removesuffix(".npy"): partial(Member, archive, entry, name, stack)
        for entry in archive.namelist()
    }
    return choose(name, members, key if key is None or key in members else key.removesuffix(".npy"))


class Archive(np.lib.npyio.NpzFile):
    """What `load` gives for a ``.npz`` file. Looking an array up reads it, and is collective."""

    def __init__(self, file: Any, load: Callable[..., DistArray]) -> None:
        with ExitStack() as stack, reading(name_of(file), "a .npz file"):
            self._handle = stack.enter_context(open(file, "rb")) if is_path(file) else file
            self._start, self._load = self._handle.tell(), load
            super().__init__(self._handle, own_fid=is_path(file))
            stack.pop_all()

    def __getitem__(self, key: str) -> Any:
        self._handle.seek(self._start)
        return self._load(self._handle, key=key)


def write(file: Any, named: Mapping[str, Any], compression: int = zipfile.ZIP_STORED) -> None:
    """Write an archive. Collective, unless all the arrays are replicated or plain."""

    def pack(handle: Any, writers: list[Callable[[Any], None]]) -> None:
        with zipfile.ZipFile(handle, "w", compression) as archive:
            for key, write_member in zip(named, writers):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    write_member(entry)

    check_keys(named)
    if not is_spread(named.values()):
        plain = [without_objects(on_host(value)) for value in named.values()]
        with opened(file) as handle:
            pack(handle, [partial(np.lib.format.write_array, array=array) for array in plain])
        return
    encoded = [npy.Encoded(x) for x in arrays(*named.values())]

    def pack_parts(handle: Any, parts: Parts) -> None:
        pack(handle, [partial(each.stream, parts=parts) for each in encoded])

    funnel(file, encoded[0].body._mesh, [(each.body, each.tiles) for each in encoded], pack_parts)


def _save(file: Any, args: tuple[Any, ...], named: dict[str, Any], compression: int) -> None:
    for position, value in enumerate(args):
        if named.setdefault(f"arr_{position}", value) is not value:
            raise ValueError(f"arr_{position} names both a positional array and a keyword")
    if is_path(file) and not name_of(file).endswith(".npz"):
        file = name_of(file) + ".npz"
    write(file, named, compression)


@routine(np.savez, always=True)
def savez(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    """As ``numpy.savez``. Sharded arrays pass through rank 0 a tile at a time, collectively."""
    _save(file, args, kwds, zipfile.ZIP_STORED)


@routine(np.savez_compressed, always=True)
def savez_compressed(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    """As `savez`, compressed."""
    _save(file, args, kwds, zipfile.ZIP_DEFLATED)
