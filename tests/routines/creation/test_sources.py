import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line, sample

A = sample(11, 2)


@pytest.mark.host_only
def test_a_read_only_buffer_is_sharded_and_a_writeable_one_stays_shared():
    frozen = da.frombuffer(A.tobytes(), offset=8)
    assert_same(frozen, A.ravel()[1:])
    assert frozen.placements == (da.Shard(0),) and not frozen.flags.writeable
    memory, plain = bytearray(4), np.zeros(4)
    da.frombuffer(memory, "u1")[...] = da.from_dlpack(plain)[...] = 7
    assert list(memory) == list(plain) == [7] * 4
    assert da.from_dlpack(plain, copy=True).placements == (da.Shard(0),)


def test_a_long_iterator():
    assert_same(da.fromiter(range(10**6), "i4", 70_000), np.arange(70_000, dtype="i4"))


def test_fromfile():
    folder = Path(da.on_root(tempfile.mkdtemp))
    path = folder / "raw"
    da.on_root(A.tofile, path)
    assert_same(da.fromfile(path, offset=16), A.ravel()[2:])
    assert_same(da.fromfile(path, (float, 2), placements=da.Shard(1)), A)
    with open(path, "rb") as stream:
        assert_same([da.fromfile(stream, count=n) for n in (5, 99)], np.split(A.ravel(), [5]))
    with pytest.raises(FileNotFoundError):
        da.fromfile(path if line().rank else folder / "missing")
    da.on_root(shutil.rmtree, folder)
