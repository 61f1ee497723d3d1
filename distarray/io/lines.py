"""Cut text into batches of whole lines, and share them among the ranks."""

import bz2
import codecs
import gzip
import io
import json
import locale
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from distarray.io.arguments import is_ordinary, is_path, name_of
from distarray.io.errors import reading
from distarray.layout.boxes import split_evenly

BATCH_BYTES = 4 << 20
"""About how much text is parsed at a time."""

COMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
}
MARK = "\ufeff"

OPENING_LINES, _OPENING_CHARACTERS = 200, 64 << 10
"""How much of a file is looked at to find its header and its delimiter."""

UNDECODED = "surrogateescape"
"""Bytes that the encoding lacks matter only if they reach a cell, and not in a skipped title."""


class Batch:
    """Consecutive lines, with their ends. `position` grows along the file."""

    def __init__(self, position: int, lines: list[str]) -> None:
        self.position, self._lines = position, lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def count(self) -> int:
        """The number of lines."""
        return len(self._lines)

    def may_hold(self, character: str) -> bool:
        """False if no line has the ASCII `character`, and that is quickly seen."""
        return True

    def may_start_empty(self, delimiter: str) -> bool:
        """False if no line but an empty one starts with a blank, a quote or the `delimiter`."""
        return True


class RawBatch(Batch):
    """Lines that are still bytes: making a string of each can take half as long as parsing it."""

    def __init__(self, position: int, data: bytes, codec_name: str, scratch: Any) -> None:
        self.position, self.data, self.codec, self._scratch = position, data, codec_name, scratch

    def __iter__(self) -> Iterator[str]:
        return iter(io.TextIOWrapper(io.BytesIO(self.data), self.codec, UNDECODED))

    def count(self) -> int:
        codes = np.frombuffer(self.data, np.uint8)
        ends = codes == ord("\n")
        if b"\r" in self.data:
            ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
        return int(np.count_nonzero(ends[:-1])) + 1

    def may_hold(self, character: str) -> bool:
        return character.encode() in self.data

    def may_start_empty(self, delimiter: str) -> bool:
        codes = np.frombuffer(b"\n" + self.data, np.uint8)
        is_end = (codes == ord("\n")) | (codes == ord("\r"))
        firsts = codes[1:][is_end[:-1] & ~is_end[1:]]
        is_visible = (firsts > ord(" ")) & (firsts < 127) & (firsts != ord('"'))
        return not is_visible.all() or delimiter.encode()[:1] in firsts.tobytes()

    def as_path(self) -> str:
        """The lines as a file in memory, for NumPy reads in bulk only what it opens itself."""
        if self._scratch is None:
            raise OSError("this system has no files in memory")
        self._scratch.seek(0)
        self._scratch.write(self.data)
        self._scratch.truncate()
        return f"/proc/self/fd/{self._scratch.fileno()}"


def _file_in_memory() -> AbstractContextManager[Any]:
    try:
        return open(os.memfd_create("lines"), "wb")
    except (AttributeError, OSError):
        return nullcontext()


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
    """`encoding`, or else the kind of Unicode that the file begins with."""
    if encoding or not os.path.isfile(path):
        return codec(encoding)
    with (compressor(path) or open)(path, "rb") as file:
        return json.detect_encoding(file.read(4))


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
        """The lines of `rank`."""
        start, stop = self.share(rank, ranks)
        with open(self.path, "rb") as file, _file_in_memory() as scratch:
            file.seek(start - (start > self.start))
            if start > self.start:
                file.readline()
            while (position := file.tell()) < stop:
                file.seek(min(position + BATCH_BYTES, stop) - 1)
                if not file.readline():
                    raise EOFError(f"{self.path} was truncated while it was being read")
                length = file.tell() - position
                file.seek(position)
                yield RawBatch(position, file.read(length), self.codec, scratch)


def survey(path: str, encoding: str | None, skip: int) -> Span | None:
    """What follows the first `skip` lines; None if the file cannot be cut by bytes."""
    size = os.path.getsize(path)
    if compressor(path) or not os.path.isfile(path) or not size:
        return None
    name = _codec_of(path, encoding).removesuffix("-sig")
    if not is_bytewise(name):
        return None
    with open(path, "rb") as file:
        for count in range(skip + 1):
            start, line = file.tell(), file.readline(BATCH_BYTES)
            ends_in_returns = b"\r" in line.removesuffix(b"\n").removesuffix(b"\r")
            if ends_in_returns or (count < skip and not line.endswith(b"\n")):
                return None
    return Span(path, "utf-8-sig" if name == "utf-8" else name, start, size)


@contextmanager
def all_lines(file: Any, encoding: str | None) -> Iterator[Iterable[str]]:
    """The lines of a path, an open file or a list, as text."""
    if not is_path(file):
        name = codec(encoding)
        yield (line.decode(name, UNDECODED) if isinstance(line, bytes) else line for line in file)
        return
    path = name_of(file)

    def read() -> Generator[str, None, None]:
        with reading(path, "text"):
            options: Any = {"encoding": _codec_of(path, encoding), "errors": UNDECODED}
            with (compressor(path) or open)(path, "rt", **options) as lines:
                yield from lines

    with closing(read()) as lines:
        yield lines


def is_pipe(file: Any) -> bool:
    """Whether only one rank can read `file`, as with standard input."""
    if is_path(file):
        return os.path.exists(file) and not is_ordinary(file)
    return file is sys.stdin or file is getattr(sys.stdin, "buffer", sys.stdin)


def drain(file: Any, encoding: str | None) -> list[str]:
    """All the lines of a pipe."""
    with all_lines(file, encoding) as lines:
        return list(lines)


def peek(file: Any, encoding: str | None, skip: int, limit: int | None) -> tuple[list[str], Any]:
    """The first lines after `skip`, and what to read in place of `file` to get all lines.

    Of an open file, at most `limit` are taken, so that the next call can go on in it.
    """
    count = OPENING_LINES if is_path(file) or limit is None else min(OPENING_LINES, limit)
    with all_lines(file, encoding) as texts:
        rest, opening, size = iter(texts), list[str](), 0
        skipped = sum(1 for _ in islice(rest, skip if count else 0))
        for line in islice(rest, count):
            opening.append(line.removeprefix(MARK))
            size += len(line)
            if size > _OPENING_CHARACTERS and len(opening) >= 8:
                break
    return opening, file if is_path(file) else chain(repeat("", skipped), opening, rest)


class Stream:
    """Text that every rank has to go through from its start."""

    def __init__(self, file: Any, encoding: str | None, skip: int) -> None:
        self._file, self._encoding, self._skip = file, encoding, skip
        self.checksum = 0
        """Of the lines seen so far."""

    def batches(
        self, rows: Callable[[Iterable[str]], Iterator[tuple[str, bool]]]
    ) -> Iterator[Batch]:
        """All batches. `rows` passes lines on, and says of each whether a batch may end there."""
        with all_lines(self._file, self._encoding) as lines:
            for position, group in enumerate(_grouped(rows(islice(lines, self._skip, None)))):
                group[0] = group[0].removeprefix(MARK)
                text = "".join(group).encode(errors="surrogatepass")
                self.checksum = zlib.crc32(text, self.checksum)
                yield Batch(position, group)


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
