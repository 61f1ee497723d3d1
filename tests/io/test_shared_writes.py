"""The order of calls that makes it safe for ranks to write one file over NFS; see `lengthen`."""

import builtins
import os

import pytest

import distarray as da
from tests.harness import line

SAVES = {
    "npy": lambda folder, x: da.save(folder / "f.npy", x),
    "safetensors": lambda folder, x: da.save(folder / "f.safetensors", {"a": x, "b": x}),
    "hdf5": lambda folder, x: da.save(folder / "f.h5", {"a": x, "b": x}),
    "checkpoint": lambda folder, x: da.save_checkpoint(folder / "run", [x, x]),
    "text": lambda folder, x: da.savetxt(folder / "f.csv", x, header="a", footer="z"),
}


@pytest.mark.parametrize("kind", SAVES)
def test_ranks_open_for_writing_only_a_file_that_is_long_enough(
    folder, small_tiles, monkeypatch, kind
):
    real_open, real_write, opened, writes, forgotten = os.open, os.pwrite, {}, [], []

    def open_(path, flags, *args, **kwargs):
        descriptor = real_open(path, flags, *args, **kwargs)
        opened[descriptor] = flags & os.O_ACCMODE, os.fstat(descriptor).st_size
        return descriptor

    def buffered(*args, real=builtins.open, **kwargs):
        file = real(*args, **kwargs)
        opened.pop(file.fileno(), None)
        return file

    def write(descriptor, data, offset):
        mode, length = opened.get(descriptor, (None, 0))
        writes.append((mode, offset + len(data) <= length, line().rank > 0 or bool(forgotten)))
        return real_write(descriptor, data, offset)

    monkeypatch.setattr(os, "open", open_)
    monkeypatch.setattr(builtins, "open", buffered)
    monkeypatch.setattr(os, "pwrite", write)
    monkeypatch.setattr(os, "posix_fadvise", lambda *args: forgotten.append(args))
    SAVES[kind](folder, da.ones((4 * line().size, 5)))
    assert set(writes) == {(os.O_WRONLY, True, True)}
