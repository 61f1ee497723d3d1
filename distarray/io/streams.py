"""Output that can only be written in order: archives, compressed files, pipes and open files."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distarray.arrays.array import DistArray
from distarray.comm.agreement import from_all
from distarray.comm.mesh import DeviceMesh
from distarray.io.arguments import agree_to_save, identity, is_ordinary, is_path, name_of
from distarray.io.drafts import replacing
from distarray.io.progress import progress
from distarray.io.transfer import collect
from distarray.layout.boxes import Box, volume
from distarray.primitives.movement.redistribution import reduced

Parts = Iterator[Any]
"""The tiles of some arrays in order, as NumPy arrays."""


@contextmanager
def opened(file: Any) -> Iterator[Any]:
    """`file`, ready for this rank alone to write. An ordinary path is replaced atomically."""
    if not is_path(file):
        yield file
    elif is_ordinary(file):
        with replacing(os.fsdecode(file)) as draft, open(draft, "wb") as handle:
            yield handle
    else:
        with open(file, "wb") as handle:
            yield handle


def _shared_name(file: Any) -> Any:
    """A name that ranks have in common if they write to the same place; None for memory."""
    if is_path(file):
        return identity(file)
    buffer = getattr(file, "buffer", file)
    raw = getattr(buffer, "raw", buffer)
    if not isinstance(raw, io.FileIO):
        return None
    file.flush()
    if raw.fileno() in (1, 2):
        return raw.fileno()
    return identity(raw.name) if is_path(raw.name) else None


def funnel(
    file: Any,
    mesh: DeviceMesh,
    arrays: Sequence[tuple[DistArray, Sequence[Box]]],
    write: Callable[[Any, Parts], None],
) -> None:
    """Have ``write(handle, parts)`` write the given tiles of `arrays`. Collective.

    Each place is written once: by the first of the ranks that have opened one file, but by every
    rank that has a buffer of its own.
    """
    group = mesh._transport
    agree_to_save(group, "saving", file, [x for x, _ in arrays])
    names = from_all(group, lambda: _shared_name(file))
    writers = [rank if name is None else names.index(name) for rank, name in enumerate(names)]
    total = sum([x.size for x, _ in arrays])

    def stream() -> Parts:
        with progress(f"writing {name_of(file)}", total, group.rank) as advance:
            for x, boxes in arrays:
                x = reduced(x)
                for box in boxes:
                    wanted = [[box] * (rank == writer) for rank, writer in enumerate(writers)]
                    yield from [part for _, part in collect(x, wanted)]
                    advance(volume(box))

    def run() -> int | None:
        parts = stream()
        try:
            if writers[group.rank] != group.rank:
                return None
            with opened(file) as handle:
                write(handle, parts)
                if is_path(file) or names[group.rank] is None:
                    return None
                handle.flush()
                return handle.tell() if is_path(names[group.rank]) and handle.seekable() else None
        finally:
            # Whatever became of the writer, all ranks go through the same exchanges.
            for _ in parts:
                pass

    end = from_all(group, run)[writers[group.rank]]
    if end is not None:
        file.seek(end)
