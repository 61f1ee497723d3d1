"""`savetxt`: ranks format runs of rows side by side, and write them to one file."""

import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.comm.agreement import from_root, together
from distarray.io import lines, transfer
from distarray.io.arguments import agree_to_save, is_ordinary, is_path, is_spread, name_of, on_host
from distarray.io.drafts import replacing_together
from distarray.io.progress import progress
from distarray.io.raw import lengthen, write_at, write_only
from distarray.io.streams import funnel, opened
from distarray.layout.boxes import Box, tiles, whole
from distarray.primitives.movement.redistribution import reduced

_TEXT_BYTES = 32
"""About what an element takes as text."""

Writer = Callable[..., None]
"""``np.savetxt``, with the format filled in."""


@routine(np.savetxt, always=True)
def savetxt(
    fname: Any,
    X: Any,
    fmt: Any = "%.18e",
    delimiter: str = " ",
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = None,
) -> None:
    """As ``numpy.savetxt``, atomically. Collective, unless `X` is replicated or plain."""
    # NumPy marks the line after each newline as a comment, but a lone return ends a line too.
    header, footer = (re.sub("\r(?!\n)", lambda _: "\r" + comments, s) for s in (header, footer))
    style = {"fmt": fmt, "delimiter": delimiter, "newline": newline, "comments": comments}
    write: Writer = partial(np.savetxt, encoding=encoding, **style)

    def write_all(handle: Any, parts: Iterable[Any], no_rows: Any) -> None:
        with ExitStack() as stack:
            if is_path(fname):
                if compress := lines.compressor(name_of(fname)):
                    handle = stack.enter_context(compress(handle, "wb"))
                handle = stack.enter_context(io.TextIOWrapper(handle, lines.codec(encoding)))
            write(handle, no_rows, header=header)
            for part in parts:
                write(handle, part)
            write(handle, no_rows, footer=footer)

    if not is_spread([X]):
        array = on_host(X)
        with opened(fname) as handle:
            write_all(handle, [array], array[:0] if array.ndim else array)
        return
    x = as_array(X, mesh_of(X))
    group, no_rows = x._mesh._transport, np.empty((0, *x.shape[1:]) if x.ndim else (), x.dtype)
    agree_to_save(group, "savetxt", fname, x, lambda: {"arrays": (x.shape, x.dtype)})
    write(io.StringIO(), no_rows)
    if from_root(group, lambda: _is_plain_file(fname, encoding)):
        encode = partial(_encoded, write, lines.codec(encoding))
        ends = encode(no_rows, header=header), encode(no_rows, footer=footer)
        _write_together(name_of(fname), x, encode, *ends)
    else:
        funnel(fname, x._mesh, [(x, _row_tiles(x))], partial(write_all, no_rows=no_rows))


def _is_plain_file(file: Any, encoding: str | None) -> bool:
    plain = is_ordinary(file) and not lines.compressor(name_of(file))
    return plain and lines.is_bytewise(lines.codec(encoding))


def _encoded(write: Writer, codec: str, rows: Any, **ends: str) -> bytes:
    write(text := io.StringIO(), rows, **ends)
    return text.getvalue().encode(codec)


def _row_tiles(x: DistArray) -> list[Box]:
    row_bytes = max(x.size // max(len(x), 1), 1) * max(x.itemsize, _TEXT_BYTES)
    count = min(transfer.BUFFER_BYTES // row_bytes, -(-len(x) // x._mesh.size))
    return [(*rows, *whole(x.shape[1:])) for rows in tiles(whole(x.shape[:1]), count)]


def _write_together(
    path: str, x: DistArray, encode: Callable[[Any], bytes], header: bytes, footer: bytes
) -> None:
    x, group, boxes = reduced(x), x._mesh._transport, _row_tiles(x)
    with (
        replacing_together(group, path) as draft,
        progress(f"writing {path}", len(boxes), group.rank) as advance,
    ):
        edge = from_root(group, lambda: Path(draft).write_bytes(header))
        for tiles_of in transfer.dealt(boxes, group.size):
            parts = transfer.collect(x, tiles_of)
            with together(group):
                data = b"".join([encode(part) for _, part in parts])
            sizes = group.all_gather_objects(len(data))
            from_root(group, partial(lengthen, draft, edge, edge + sum(sizes)))
            with together(group), write_only(draft) as descriptor:
                write_at(descriptor, edge + sum(sizes[: group.rank]), data)
            edge += sum(sizes)
            advance(group.size)
        from_root(group, partial(lengthen, draft, edge, edge + len(footer)))
        with together(group), write_only(draft) as descriptor:
            write_at(descriptor, edge, footer if group.rank == 0 else b"")
            os.fsync(descriptor)
