"""Strings of any length in a file, which an array holds at the width of the longest."""

from typing import Any

import numpy as np

from distarray.backends.host import DType
from distarray.io.errors import FileFormatError
from distarray.io.handles import keeping_open
from distarray.io.sources import Region, Source, parts_of

_TILE_ELEMENTS = 1 << 16


class FixedWidth(Source):
    """A source of strings, or of records with some. Making it reads them all, to find the width."""

    def __init__(self, source: Source) -> None:
        self._source, self.attributes, self.files = source, source.attributes, source.files
        self.name, self.shape, self.chunk = source.name, source.shape, source.chunk
        self.key, self.dtype = source.key, self._fixed(np.empty(0, source.dtype)).dtype
        with keeping_open():
            for part in parts_of(source, self.chunk, _TILE_ELEMENTS):
                self.dtype = np.promote_types(self.dtype, self._fixed(part).dtype)

    def _fixed(self, part: Any) -> Any:
        dtype: DType = part.dtype
        if not dtype.hasobject:
            return part
        if not dtype.names:
            return np.array([self._text(item) for item in part.flat], str).reshape(part.shape)
        fields = {name: self._fixed(part[name]) for name in dtype.names}
        records = np.empty(part.shape, [(k, fields[k].dtype, dtype[k].shape) for k in fields])
        for name, field in fields.items():
            records[name] = field
        return records

    def _text(self, item: Any) -> str:
        if not isinstance(item, (str, bytes)):
            raise FileFormatError(
                f"{self.name} holds elements of type {type(item).__name__}, which have no fixed "
                "size; only numbers, strings and records of them can be loaded"
            )
        return item if isinstance(item, str) else item.decode(errors="surrogateescape")

    def read(self, region: Region, out: Any) -> None:
        self._source.read(region, part := np.empty(out.shape, self._source.dtype))
        out[...] = self._fixed(part)


def fixed_width(source: Source) -> Source:
    """`source` with a dtype that a block can have."""
    return FixedWidth(source) if source.dtype.hasobject else source
