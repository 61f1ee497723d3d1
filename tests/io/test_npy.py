import gzip
import io
import os
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard
from distarray.io import progress, raw, transfer
from tests.harness import LAYOUTS, assert_same, line, place, sample

A = sample(7, 6, 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_both_ways(folder, small_tiles, layout):
    x, path = place(A, layout), folder / "a.npy"
    np.save(path, x)
    assert_same(np.load(path), A)
    loaded = da.load(path, mesh=x.mesh, placements=x.spec)
    assert loaded._layout is x._layout
    assert_same(loaded, A)
    assert os.listdir(folder) == ["a.npy"]


def test_a_file_that_appears_during_a_save_is_replaced_and_never_emptied(tmp_path, monkeypatch):
    path, look, others = tmp_path / "a.npy", os.stat, tmp_path / "another rank's"
    others.write_bytes(b"whole")

    def stat(name, **options):
        try:
            return look(name, **options)
        except FileNotFoundError:
            if os.fspath(name) == str(path):
                os.link(others, path)
            raise

    monkeypatch.setattr(os, "stat", stat)
    np.save(path, place(A, "replicated"))
    assert others.read_bytes() == b"whole"
    assert_same(np.load(path), A)


ARRAYS = {
    "fortran": np.asfortranarray(A),
    "big-endian": A.astype(">i4"),
    "empty": np.zeros((0, 3)),
    "no columns": np.zeros((5, 0), "f4"),
    "0-d": np.array(2.5),
    "datetime": np.arange(9).astype("M8[D]"),
    "strings": np.array(["a", "größe", ""] * 3),
    "structured": np.array([(k, [k, -k]) for k in range(5)], [("a", "u1"), ("b", ">f8", 2)]),
    "version 2": np.ones(4, [(f"field{k}", "u1") for k in range(4000)]),
    "version 3": np.arange(5).astype([("温度", "f4")]),
}


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("name", ARRAYS)
def test_what_numpy_writes_and_the_reverse(folder, name):
    a = ARRAYS[name]
    da.on_root(np.save, folder / "theirs", a)
    x = da.load(folder / "theirs.npy")
    assert_same(x, a)
    assert x.flags.f_contiguous == a.flags.f_contiguous
    da.save(folder / "ours", x)
    assert_same(np.load(folder / "ours.npy", max_header_size=1 << 20), a)
    if name != "version 3":
        assert (folder / "ours.npy").read_bytes() == (folder / "theirs.npy").read_bytes()


INDICES = [np.s_[2], np.s_[1:6, ::2], np.s_[::-2, None, -1], np.s_[..., 1], np.s_[3:3], (1, 2, 0)]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("seek", [0, 1 << 20])
def test_regions_of_joined_files(folder, small_tiles, monkeypatch, order, seek):
    monkeypatch.setattr(raw, "SEEK_BYTES", seek)
    parts = [A[:, :2].astype("f4"), A[:, :0], A[:, 2:]]
    paths = [folder / f"{k}.npy" for k in range(3)]
    da.on_root(lambda: [np.save(p, np.asarray(a, order=order)) for p, a in zip(paths, parts)])
    for index in INDICES:
        for placements in [None, Partial(), *[Shard(-1)] * (A[index].ndim > 0)]:
            x = da.load(paths, axis=1, index=index, placements=placements)
            assert_same(x, np.asarray(A[index]))
    with pytest.raises(da.FileFormatError, match=r"1\.npy has shape \(7, 0, 3\)"):
        da.load(paths)
    with pytest.raises(IndexError, match="index= takes"):
        da.load(paths[0], index=[0, 1])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.host_only
def test_memory_is_bounded_and_rows_stay_put(folder, monkeypatch, axis):
    monkeypatch.setattr(transfer, "BUFFER_BYTES", 1 << 17)
    x = da.ones((1024 * line().size, 256), placements=Shard(axis))
    with da.config.override(pool_limit=0), da.trace_communication() as trace:
        tracemalloc.start()
        da.save(folder / "a.npy", x)
        saving = tracemalloc.get_traced_memory()[1]
        y = da.load(folder / "a.npy", placements=Shard(axis))
        loading = tracemalloc.get_traced_memory()[1] - y.local_nbytes
        tracemalloc.stop()
    assert max(saving, loading) < x.local_nbytes / 2
    assert axis == 1 or trace.bytes_sent < 10_000
    assert (y == 1).all()


def _huge(data):
    return data.replace(b"(7, 6, 3), }" + b" " * 12, b"(7000000000000, 6, 3), }")


DAMAGE = {
    "truncated: it has": lambda data: data[:-1],
    "truncated: it ends before its header": lambda data: data[:30],
    "is truncated": lambda data: b"",
    "its header claims 1008000000000128": _huge,
    "version .9, 0.": lambda data: data[:6] + b"\x09" + data[7:],
    "corrupt": lambda data: data.replace(b"descr", b"de'cr"),
    "claims shape": lambda data: data.replace(b"(7, 6", b"(-7,6"),
    "pickled objects": lambda data: data.replace(b"'<f8'", b"'|O' "),
    "is a pickle": lambda data: pickle.dumps([1]),
    "use loadtxt": lambda data: b"1,2,3\n4,5,6\n",
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_on_every_rank(folder, cause):
    np.save(buffer := io.BytesIO(), A)
    da.on_root((folder / "bad.npy").write_bytes, DAMAGE[cause](buffer.getvalue()))
    with pytest.raises(da.FileFormatError, match=rf"bad\.npy.* {cause}"):
        da.load(folder / "bad.npy", None, True)


def test_bad_requests(folder):
    x = da.distribute(A)
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        da.load(folder / "missing.npy")
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.npy"):
        da.save(folder / "nowhere/a.npy", x)
    with pytest.raises(ValueError, match="pickled"):
        da.save(folder / "a.npy", {"a": 1})
    with pytest.raises(TypeError, match="file first"):
        da.save(x, folder / "a.npy")
    with pytest.raises(da.UnsupportedError, match="mmap_mode"):
        da.load(folder / "a.npy", "r+")
    if line().size > 1:
        for call in (da.load, lambda p: da.save(p, x), lambda p: da.savez(p, x)):
            with pytest.raises(ValueError, match=r"different paths: .*0\.np.* on rank 0 and "):
                call(folder / f"{line().rank}.npy")
    assert not os.listdir(folder)


def test_a_full_disk_on_one_rank_keeps_the_old_file(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    da.save(folder / "a.npy", da.distribute(A))
    if line().rank == line().size - 1:
        monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match=r"No space left on device: '.*/a\.npy'"):
        da.save(folder / "a.npy", da.distribute(-A))
    assert_same(da.load(folder / "a.npy"), A)
    assert os.listdir(folder) == ["a.npy"]


def test_links_and_modes_survive(folder):
    def prepare():
        (folder / "real.npy").touch(0o600)
        (folder / "link.npy").symlink_to("real.npy")

    da.on_root(prepare)
    da.save(folder / "link.npy", da.distribute(A))
    assert_same(np.load(folder / "real.npy"), A)
    assert (folder / "real.npy").stat().st_mode & 0o777 == 0o600


def test_one_rank_alone_may_save_what_is_replicated(folder):
    x = da.distribute(A, placements=Replicate())
    if line().rank == line().size - 1:
        with da.forbid_communication():
            np.save(folder / "a", x)
            da.savez(folder / "b", x, plain=[1, 2])
    assert_same(da.load(folder / "a.npy"), A)
    assert_same(da.load(folder / "b.npz", key="plain"), np.array([1, 2]))


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_arrays_follow_each_other_in_an_open_file(folder, small_tiles, mode):
    with open(folder / "two", mode) as file:
        np.save(file, place(A, "columns"))
        np.save(file, place(A[0], "transposed"))
    with open(folder / "two", "rb") as file:
        assert_same([da.load(file), da.load(file)], [A, A[0]])
        with pytest.raises(EOFError):
            da.load(file)


def test_buffers_and_compressed_streams(small_tiles):
    with gzip.open(buffer := io.BytesIO(), "wb") as file:
        np.save(file, place(A, "boxes"))
    with gzip.open(io.BytesIO(buffer.getvalue())) as file:
        assert_same(da.load(file), A)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_archives(folder, small_tiles, write):
    with da.config.override(gather_limit=0):
        write(folder / "a", place(A, "grid"), t=place(A, "transposed"), n=3, none=da.zeros(0))
    expected = {"t": A, "n": np.array(3), "none": np.zeros(0), "arr_0": A}
    with np.load(folder / "a.npz") as theirs, da.load(folder / "a.npz") as ours:
        assert theirs.files == ours.files == list(expected)
        for key, a in expected.items():
            assert_same([theirs[key], ours[key]], [a, a])
        assert_same(ours.f.t, A)
        assert not ours["t"]._layout.replicated
        with pytest.raises(KeyError, match="no array 'x'; it has 't', 'n'"):
            ours["x"]


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_corrupt_archive(folder, write):
    write(buffer := io.BytesIO(), a=np.random.default_rng(0).random(2000))
    data = bytearray(buffer.getvalue())
    data[9000] ^= 1
    da.on_root((folder / "a.npz").write_bytes, data)
    with pytest.raises(da.FileFormatError, match=r"a\.npz is corrupt"):
        da.load(folder / "a.npz")["a"]


@pytest.mark.parametrize("long", [False, True])
def test_progress_of_long_work_shows_in_the_pipe_of_rank_0(folder, monkeypatch, long):
    monkeypatch.setattr(sys, "stderr", pipe := io.StringIO())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if long else 1e6)
    da.save(folder / "a.npy", da.distribute(A))
    da.load(folder / "a.npy")
    for verb in ("writing", "reading"):
        shown = f"{verb} {folder}/a.npy: 100%" in pipe.getvalue()
        assert shown == (long and line().rank == 0)


def _claim(folder, descr, shape):
    def write():
        with open(folder / "claim.npy", "wb") as file:
            fields = {"descr": descr, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, fields)

    da.on_root(write)
    return folder / "claim.npy"


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("descr", "shape"),
    [("V0", (10**15,)), ([], (10**8, 10**8)), ("f8", (10**15, 0)), ("f8", (0, 10**15))],
)
def test_a_size_that_takes_no_bytes_takes_no_time(folder, descr, shape):
    x = da.load(_claim(folder, descr, shape))
    da.save(folder / "again.npy", x)
    da.save_checkpoint(folder / "state", x)
    da.savez(folder / "again.npz", x=x)
    assert da.load(folder / "again.npz", key="x").shape == shape
    assert (
        da.load(folder / "again.npy").shape == da.load_checkpoint(folder / "state").shape == shape
    )


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_a_key_that_would_be_cut_short_is_refused(folder, name):
    with pytest.raises(ValueError, match="null character"):
        da.save(folder / name, {"a": da.zeros(4), "a\0b": da.ones(4)})


@pytest.mark.parametrize(
    ("descr", "shape"),
    [("V0", (10**30,)), ("f8", (0, 2**62)), ("f8", (0,) * 65), ("V2000000000", (0,))],
)
def test_a_claim_past_the_limits_is_refused(folder, descr, shape):
    with pytest.raises(da.FileFormatError, match="claims shape"):
        da.load(_claim(folder, descr, shape))
