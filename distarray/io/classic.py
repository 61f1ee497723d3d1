"""Where the bytes of a classic netCDF file lie, which its library does not tell."""

import os
from dataclasses import dataclass
from math import prod
from typing import BinaryIO

import numpy as np

from distarray.backends.host import DType
from distarray.io.errors import FileFormatError, reading
from distarray.io.raw import write_at, write_only
from distarray.layout.boxes import Shape

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")

_DTYPES = dict(enumerate(["i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"], 1))


@dataclass(frozen=True)
class Place:
    """Where a variable begins. One that grows has a length of 0, and a part in every record."""

    offset: int
    shape: Shape
    dtype: DType

    @property
    def grows(self) -> bool:
        """Whether it is a record variable."""
        return self.shape[:1] == (0,)

    @property
    def nbytes(self) -> int:
        """Its size, or that of its part of one record."""
        return prod(self.shape[self.grows :]) * self.dtype.itemsize


@dataclass(frozen=True)
class Header:
    """What the start of a file says of its variables."""

    places: dict[str, Place]
    records: int
    count_bytes: int

    @property
    def record_bytes(self) -> int:
        """From one record to the next. Parts are padded to 4 bytes, unless there is only one."""
        sizes = [place.nbytes for place in self.places.values() if place.grows]
        return sum([size + -size % 4 * (len(sizes) > 1) for size in sizes])

    def end(self, records: int) -> int:
        """Where the data ends, if there are so many `records`."""
        last = (records - 1) * self.record_bytes
        stored = [place for place in self.places.values() if records or not place.grows]
        return max([p.offset + p.nbytes + last * p.grows for p in stored], default=0)


class _Fields:
    """The fields of a header, one after another."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path, self.size = file, path, os.fstat(file.fileno()).st_size
        version = self._take(4)[3]
        self.count_bytes, self.offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def _take(self, count: int) -> bytes:
        if self._file.tell() + count > self.size:
            raise FileFormatError(f"{self._path} is truncated: it ends before its header does")
        return self._file.read(count + -count % 4)[:count]

    def number(self, width: int = 0) -> int:
        return int.from_bytes(self._take(width or self.count_bytes))

    def name(self) -> str:
        return self._take(self.number()).decode(errors="replace")

    def dtype(self) -> DType:
        return np.dtype(">" + _DTYPES[self.number(4)])

    def entries(self) -> range:
        """A list begins with a tag and its length."""
        self.number(4)
        return range(self.number())

    def skip_attributes(self) -> None:
        for _ in self.entries():
            self.name()
            self._take(self.dtype().itemsize * self.number())


def is_classic(path: str) -> bool:
    """Whether the file is in a format from before netCDF-4."""
    with open(path, "rb") as file:
        return file.read(4) in MAGICS


def read_header(path: str) -> Header:
    """The header of a file, which must be as long as that claims."""
    with open(path, "rb") as file, reading(path, "a netCDF file"):
        fields, places = _Fields(file, path), {}
        records = fields.number()
        dimensions = [(fields.name(), fields.number()) for _ in fields.entries()]
        fields.skip_attributes()
        for _ in fields.entries():
            name = fields.name()
            shape = tuple([dimensions[fields.number()][1] for _ in range(fields.number())])
            fields.skip_attributes()
            dtype = fields.dtype()
            fields.number()  # The size, which does not fit its field if it is large.
            places[name] = Place(fields.number(fields.offset_bytes), shape, dtype)
    header = Header(places, records, fields.count_bytes)
    if fields.size < (needed := header.end(records)):
        raise FileFormatError(
            f"{path} is truncated: it has {fields.size} bytes, but its variables need {needed}"
        )
    return header


def check_whole(path: str) -> None:
    """Raise if `path` is a truncated classic file, past whose end the library reads zeros."""
    if is_classic(path):
        read_header(path)


def count_records(path: str, header: Header, records: int) -> None:
    """Show `records` records, in one write."""
    with write_only(path) as descriptor:
        write_at(descriptor, len(MAGICS[0]), records.to_bytes(header.count_bytes))
        os.fsync(descriptor)
