"""Cut text into batches of whole lines, and share them among the ranks."""

import bz2
import codecs
import gzip
import locale
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from distarray.io.arguments import is_path, name_of
from distarray.io.errors import reading
from distarray.layout.boxes import split_evenly

BATCH_BYTES = 2 << 20
"""About how much text is parsed at a time."""

COMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
MARK = "\ufeff"

UNDECODED = "surrogateescape"
"""Bytes that the encoding lacks matter only if they reach a cell, and not in a skipped title."""


class Batch(NamedTuple):
    """Consecutive lines."""

    position: int
    """Grows along the file."""
    lines: list[str]
    mine: bool = True
    """Whether this rank is the one to keep its rows."""


def codec(encoding: str | None) -> str:
    """The codec that NumPy's ``encoding=`` stands for."""
    chosen = "latin-1" if encoding == "bytes" else encoding or locale.getpreferredencoding(False)
    return codecs.lookup(chosen).name


def is_bytewise(codec_name: str) -> bool:
    """Whether text in this codec can be cut and joined at newline bytes."""
    return codec_name in ("utf-8", "ascii") or codec_name.startswith(("iso8859", "cp125"))


def compressor(path: str) -> Callable[..., Any] | None:
    """What opens `path`, if its suffix says that it is compressed."""
    return COMPRESSORS.get(os.path.splitext(path)[1])


def _codec_of(path: str, encoding: str | None) -> str:
    """A byte order mark overrules `encoding`."""
    if not os.path.isfile(path):
        return codec(encoding)
    with (compressor(path) or open)(path, "rb") as file:
        start = file.read(4)
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), codec(encoding))


class Span(NamedTuple):
    """The bytes of a file that hold its rows."""

    path: str
    codec: str
    start: int
    stop: int

    def share(self, rank: int, ranks: int) -> tuple[int, int]:
        """The bytes in which the lines of `rank` begin."""
        return split_evenly((self.start, self.stop), ranks)[rank]

    def batches(self, rank: int, ranks: int) -> Iterator[Batch]:
        """The lines of `rank`, without their ends."""
        start, stop = self.share(rank, ranks)
        with open(self.path, "rb") as file:
            file.seek(start - (start > self.start))
            if start > self.start:
                file.readline()
            while (position := file.tell()) < stop:
                data = file.read(min(BATCH_BYTES, stop - position) - 1) + file.readline()
                if not data:
                    raise EOFError(f"{self.path} was truncated while it was being read")
                text = data.decode(self.codec, UNDECODED)
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                lines = text.split("\n")
                if not lines[-1]:
                    lines.pop()
                yield Batch(position, lines)


def survey(path: str, encoding: str | None, skip: int) -> Span | None:
    """What follows the first `skip` lines; None if the file cannot be cut by bytes."""
    size = os.path.getsize(path)
    if compressor(path) or not os.path.isfile(path) or not size:
        return None
    name = _codec_of(path, encoding)
    if not is_bytewise(name):
        return None
    with open(path, "rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        for count in range(skip + 1):
            start, line = file.tell(), file.readline(BATCH_BYTES)
            ends_in_returns = b"\r" in line.removesuffix(b"\n").removesuffix(b"\r")
            if ends_in_returns or (count < skip and not line.endswith(b"\n")):
                return None
    return Span(path, name, start, size)


@contextmanager
def _all_lines(file: Any, encoding: str | None) -> Iterator[Iterable[str]]:
    if not is_path(file):
        name = codec(encoding)
        yield (line.decode(name, UNDECODED) if isinstance(line, bytes) else line for line in file)
        return
    path = name_of(file)
    with reading(path, "text"):
        options: Any = {"encoding": _codec_of(path, encoding), "errors": UNDECODED}
        with (compressor(path) or open)(path, "rt", **options) as lines:
            yield lines


class Stream:
    """Text that every rank has to go through from its start, keeping every so many batches."""

    def __init__(self, file: Any, encoding: str | None, skip: int) -> None:
        self._file, self._encoding, self._skip = file, encoding, skip
        self.checksum = 0
        """Of the lines seen so far."""

    def batches(
        self, rank: int, ranks: int, rows: Callable[[Iterable[str]], Iterator[tuple[str, bool]]]
    ) -> Iterator[Batch]:
        """All batches. `rows` passes lines on, and says of each whether a batch may end there."""
        with _all_lines(self._file, self._encoding) as lines:
            for position, group in enumerate(_grouped(rows(islice(lines, self._skip, None)))):
                group[0] = group[0].removeprefix(MARK)
                text = "".join(group).encode(errors="surrogatepass")
                self.checksum = zlib.crc32(text, self.checksum)
                yield Batch(position, group, position % ranks == rank)


def _grouped(lines: Iterator[tuple[str, bool]]) -> Iterator[list[str]]:
    group, size = [], 0
    for line, may_end in lines:
        group.append(line)
        size += len(line)
        if may_end and size >= BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
