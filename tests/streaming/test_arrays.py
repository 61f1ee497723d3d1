"""``load(..., mmap_mode="r")``: arrays that stay in their files."""

import os
import threading

import numpy as np
import pytest

import distarray as da
from distarray.io import raw
from distarray.streaming import arrays, rearranging, slabs
from tests.harness import line

pytestmark = pytest.mark.host_only

VALUES = np.random.default_rng(0).normal(3, 1, (40, 6, 10))
GAPS = np.where(VALUES > 4.5, np.nan, VALUES).astype("f4")


def no_room():
    """A budget in which no rank can hold its share of `VALUES`, nor of `GAPS`."""
    return da.config.override(memory_limit=GAPS.nbytes // line().size - 1, gather_limit=0)


def opened(folder, values=VALUES, name="x.npy", **options):
    da.save(folder / name, da.distribute(values))
    return da.load(folder / name, mmap_mode="r", **options)


def assert_close(actual, expected):
    actual = da.to_numpy(actual)
    assert (actual.shape, actual.dtype) == (np.shape(expected), expected.dtype)
    if actual.dtype.kind == "M":
        actual, expected = actual.astype(int), expected.astype(int)
    np.testing.assert_allclose(actual, expected, rtol=1e-4 if actual.dtype == "f4" else 1e-10)


@pytest.fixture
def bytes_read(monkeypatch):
    """Gives the count of all ranks' so far."""
    counts, read = [], raw.Raw.read
    monkeypatch.setattr(raw.Raw, "read", lambda *a: counts.append(a[2].nbytes) or read(*a))
    return lambda: sum(line().collective.all_gather_objects(sum(counts)))


STREAMED = [
    "x[::-3, 1:, None, ::4], x[7], x[3, 2, 1], x.T[2:, 0], np.flip(x, 0), x[:, [5, 0, 0, 2]]",
    "x[[39, 2, 3, 4, -9]], x[..., np.arange(10) % 3 > 0], np.roll(x, 7, 0), x[5:5]",
    "x.reshape(8, 5, 4, 15)[1:7, ::2, 1:, 3], x.ravel()[7:2000:3], x.T.reshape(60, 1, 40)",
    "np.concatenate([x, g[:3], x[0, None] + 1]), np.stack([x, -x], 2), np.pad(x, (2, 1))",
    "np.where(x > 3, np.sqrt(abs(x)), -1) * VALUES[0] + 1, x.astype('f4').clip(2, 4), x == g",
    "np.zeros_like(x) + np.full_like(x, 2, int), np.broadcast_to(x, (2, *x.shape))",
    "x.sum(), x.mean(0), x.max((0, 2)), x.min(2, keepdims=True), (x > 0).all(0), np.ptp(x, 0)",
    "x.var(), x.std(0, ddof=1), x.var(2), (x > 3).sum(0), (x > 3).mean(), np.add.reduce(x, (0, 1))",
    "np.nanmean(g, 0), np.nanstd(g, (0, 1)), np.nansum(g), np.nanmax(g, 0), np.nanmean(g, 1)",
    "x.argmax(), x.round().argmin(0), g.argmax(0), np.nanargmax(g, 0, keepdims=True), x.argmax(2)",
    "np.median(x, 0), np.quantile(x, [0.1, 0.5], axis=0), x.cumsum(0)[3::2], x.cumsum(2)",
    "x - x.mean(0), x / x.sum(2, keepdims=True), np.diff(x, 2, 0), np.average(x, 0, np.arange(40))",
    "np.gradient(x, axis=0), np.gradient(x, np.arange(40) ** 1.5, axis=0, edge_order=2)[::3]",
    "(x * 1j + 1).imag, x.imag, np.nan_to_num(g), g.max(0), x.T.copy(), x.flatten(), x.mT",
    "windows(x, 7, 0).mean(-1), windows(x, (3, 2), (0, 2))[::2, ..., ::2, 1]",
    "m.T @ m, m @ VALUES[0].T, m @ VALUES[0, 0], np.dot(VALUES.ravel()[:240], m), x @ VALUES[0].T",
    "np.einsum('...ab,a->...', x, np.arange(6)), np.einsum('tab,tac', x, x), np.tensordot(x, x, 3)",
    "np.histogram(x, 7)[0], np.histogram(x, [0, 3, 9], weights=x)[0], np.unique(x.round())",
    "np.where(True, g, np.float64(2)), (x * 9).astype('M8[s]').min()",
    "np.split(x, 2)[1], np.unstack(x, axis=1)[2], np.rot90(x), np.atleast_3d(m), np.vstack([x, x])",
    "np.cov(m.T), np.corrcoef(m, rowvar=False), np.linalg.norm(x), np.linalg.norm(x, axis=0)",
    "np.average(x, (1, 2), VALUES[0]), np.trapezoid(x, axis=0), np.diff(x, 1, 0, 7), np.vdot(x, x)",
    "np.digitize(x, [2, 3]), np.interp(x, [2, 4], [0, 1]), np.polyval([1, 2, 3], x)",
    "x[:, [1, 5], [-3, 4]], x[5, ::2, [1, 2]], x[None, [[4], [2]]], x[..., 3, VALUES[0, 0] > 3]",
    "np.histogramdd(m[:, :3], 3, density=True)[0], np.histogram(x, 'sturges')[0]",
    "np.bincount((x > 3).ravel() * 2), np.histogram2d(x.ravel(), -x.ravel(), 3)[0]",
]


@pytest.mark.parametrize("source", STREAMED)
def test_what_streams_gives_numpys_result_with_no_room_for_the_array(folder, source):
    def results(x, g):
        names = {"windows": np.lib.stride_tricks.sliding_window_view, "m": x.reshape(-1, 10)}
        return eval(source, globals() | names | {"x": x, "g": g})

    x, g, expected = opened(folder), opened(folder, GAPS, "g.npy"), results(VALUES, GAPS)
    with no_room():
        for k, result in enumerate(results(x, g)):
            da.save(folder / f"{k}.npy", result if result.ndim else result.to_numpy())
    line().collective.barrier()
    for k, each in enumerate(expected):
        assert_close(np.load(folder / f"{k}.npy"), each)
    assert arrays.is_unread(x) and arrays.is_unread(g)


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "h5", "nc", "zarr"])
def test_anomalies_go_from_files_to_a_file(folder, small_tiles, suffix):
    paths = [folder / f"{k}.{'npy' if suffix == 'npz' else suffix}" for k in range(2)]
    for path, part in zip(paths, np.split(VALUES, [15])):
        da.save(path, da.distribute(part))
    with no_room():
        x = da.load(paths, mmap_mode="r")
        da.save(
            folder / f"out.{suffix}", {"a": x - x.mean(0)} if "npz" in suffix else x - x.mean(0)
        )
    key = "a" if suffix == "npz" else None
    assert_close(da.load(folder / f"out.{suffix}", key=key), VALUES - VALUES.mean(0))


def test_a_fortran_file_in_any_placement(folder):
    for axis in range(3):
        da.on_root(np.save, folder / "f.npy", np.asfortranarray(VALUES))
        x = da.load(folder / "f.npy", mmap_mode="r", placements=[da.Shard(axis)])
        assert_close((x * x).sum(1), (VALUES * VALUES).sum(1))
        assert x.wait().placements == (da.Shard(axis),)
        assert_close(x, VALUES)


def test_what_fits_is_read_once_and_gives_the_same_bits(folder, bytes_read):
    def work(x):
        m = (x - x.mean(0)).reshape(-1, 10)
        return (m.T @ m).to_numpy().tobytes(), x.T.sum().to_numpy().tobytes()

    with no_room():
        streamed = work(opened(folder))
    assert 3 * VALUES.nbytes <= (before := bytes_read()) < 4 * VALUES.nbytes
    assert work(opened(folder)) == streamed
    assert bytes_read() - before == VALUES.nbytes


def test_a_kept_file_of_whole_fields_is_not_sent_for_each_pass(folder, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 16)
    values, path = np.random.default_rng(0).random((12, 512, 100)), folder / "fields.zarr"

    def write():
        zarr.create_array(path, data=values, chunks=(1, 512, 100))

    da.on_root(write)
    x = da.load(path, mmap_mode="r", mesh=line())
    with da.trace_communication() as trace:
        means, top = x.mean((1, 2)), x.max()
    assert trace.bytes_received < values[0].nbytes / 4
    assert_close(means, values.mean((1, 2)))
    assert_close(top, values.max())


def test_a_part_reads_only_itself_and_a_thread_reads_slabs(folder, bytes_read, monkeypatch):
    x, threads, read = opened(folder), set(), raw.Raw.read
    monkeypatch.setattr(raw.Raw, "read", lambda *a: threads.add(threading.get_ident()) or read(*a))
    with da.forbid_communication():
        part = (x * 2)[4:12]
        assert "not read yet" in repr(part)
    assert_close(np.sort(part, 0), np.sort(2 * VALUES[4:12], 0))
    assert bytes_read() == VALUES[4:12].nbytes
    assert threads and threading.get_ident() not in threads


def test_anything_else_reads_it_in_or_says_why_not(folder):
    x = opened(folder)
    message = r"test_arrays.py:\d+ needs .*x\.npy.* 18.8 KiB.* stream .*reductions"
    with no_room(), pytest.raises(MemoryError, match=message):
        np.sort(x, 0)
    assert_close(np.sort(x, 0), np.sort(VALUES, 0))
    assert not arrays.is_unread(x)


def test_the_file_is_read_only_but_results_take_writes_as_numpys_do(folder):
    def work(x):
        offset = np.ones(10)
        y = x + offset
        offset[:] = 5
        before, row, turned, corner = y * 1, y[3], y.T, y[:20, :, 0]
        seen = [turned.reshape(-1), (x.T + 1).strides, turned[::2].strides]
        seen = [seen[0], *map(np.array, seen[1:]), da.to_numpy(row).copy(), np.sort(corner, 0)]
        y *= 2
        seen += [da.to_numpy(row).copy(), turned.sum(2), np.sort(corner, 0)]
        diagonal = y[5].diagonal()
        row[1:] = 0
        y += 1
        seen.append(da.to_numpy(corner).copy())
        corner -= 7
        return *seen, y, before, row, turned, diagonal

    x = opened(folder)
    for actual, expected in zip(work(x), work(VALUES)):
        assert_close(actual, expected)
    for write in (lambda: x.__setitem__(0, 1), lambda: x[1:].__iadd__(1), lambda: x.fill(0)):
        with no_room(), pytest.raises(ValueError, match="read-only"):
            write()


def test_a_long_loop_does_not_grow_its_formula_for_ever(folder):
    u = opened(folder)
    for _ in range(300):
        u = u + 1
    assert_close(u, VALUES + 300)


@pytest.mark.parametrize("suffix", ["npy", "h5", "zarr"])
def test_saving_over_the_source(folder, suffix):
    x = opened(folder, name=f"x.{suffix}")
    with no_room():
        da.save(folder / f"x.{suffix}", x[::-1] + 1)
        with pytest.raises(da.FileFormatError, match="since it was opened"):
            x.sum()
    assert_close(da.load(folder / f"x.{suffix}"), VALUES[::-1] + 1)


@pytest.mark.parametrize("suffix", ["h5", "nc", "safetensors", "zarr"])
def test_saving_beside_the_source(folder, suffix):
    path = folder / f"x.{suffix}"
    da.save(path, {"x": da.distribute(GAPS)})
    x = da.load(path, mmap_mode="r")
    with no_room():
        for factor in (2, 3):  # The wider elements come first in a safetensors file.
            da.save(path, (x * factor).astype(float), key="y")
        y = da.load(path, key="y", mmap_mode="r")
        assert_close(np.nansum(x + y, 0), np.nansum(GAPS + (GAPS * 3).astype(float), 0))
        da.save(path, x + 1, key="x")
        with pytest.raises(da.FileFormatError, match="since it was opened"):
            x.sum()
    assert_close(y, (GAPS * 3).astype(float))


@pytest.mark.parametrize("suffix", ["h5", "nc", "safetensors"])
def test_a_file_that_lacks_its_array_now_is_not_called_corrupt(folder, suffix):
    da.save(path := folder / f"x.{suffix}", {"x": da.distribute(VALUES)})
    x = da.load(path, mmap_mode="r")
    da.save(path, {"y": da.ones(5)})
    with pytest.raises(da.FileFormatError, match="since it was opened"), no_room():
        x.sum()
    with pytest.raises(da.FileFormatError, match="since it was opened"):
        x.wait()


def test_replacing_what_an_open_link_leads_to(folder):
    da.save(path := folder / "x.h5", da.distribute(VALUES), key="run/x")

    def add_link():
        with (h5py := pytest.importorskip("h5py")).File(path, "r+") as file:
            file["latest"] = h5py.SoftLink("/run")

    da.on_root(add_link)
    x = da.load(path, key="latest/x", mmap_mode="r")
    da.save(path, da.distribute(VALUES + 1), key="run/x")
    with pytest.raises(da.FileFormatError, match="since it was opened"):
        x.sum()


@pytest.mark.parametrize("suffix", ["h5", "nc", "zarr"])
def test_appending_to_the_source(folder, suffix):
    path = folder / f"x.{suffix}"
    da.save(path, opened(folder, name=path.name) * 2, append_axis=0)
    assert_close(da.load(path), np.concatenate([VALUES, VALUES * 2]))


def test_numpys_own_saves_stream_too(folder):
    x = opened(folder)
    with no_room():
        np.save(folder / "a.npy", x + 1)
        np.savez(folder / "b.npz", b=x + 2)
        np.savetxt(folder / "c.txt", x.reshape(40, -1) + 3)
    assert_close(np.load(folder / "a.npy"), VALUES + 1)
    assert_close(da.load(folder / "b.npz", key="b"), VALUES + 2)
    assert_close(np.loadtxt(folder / "c.txt"), VALUES.reshape(40, -1) + 3)


def test_scattered_neighbours_are_read_together(folder, monkeypatch):
    x, reads, read = opened(folder).ravel(), [], rearranging.Taken.compute
    monkeypatch.setattr(rearranging.Taken, "compute", lambda *a: reads.append(len(a)) or read(*a))
    chosen = np.flatnonzero(VALUES > 3)
    assert_close(x[chosen], VALUES[VALUES > 3])
    assert set(reads) == {3}  # The formula, a region, and one run of values.


def test_a_field_streams(folder):
    records = np.rec.fromarrays([GAPS, VALUES], names="g,v").view(np.ndarray)
    x = opened(folder, records)
    with no_room():
        assert_close(x["v"].mean(0), VALUES.mean(0))


def test_a_view_keeps_the_axes_that_it_was_given(folder):
    y, axes = opened(folder) * 2, [1, 0, 2]
    view = np.transpose(y, axes)
    axes.reverse()
    y += 1
    assert_close(view, np.transpose(VALUES * 2 + 1, [1, 0, 2]))


@pytest.mark.parametrize("suffix", ["npy", "zarr"])
def test_a_write_in_place_is_an_error_and_saves_nothing(folder, suffix):
    path, kept = folder / f"x.{suffix}", opened(folder, name=f"x.{suffix}")
    x, total = da.load(path, mmap_mode="r"), kept.sum()

    def overwrite():
        zarr = pytest.importorskip("zarr")
        (np.load(path, "r+") if suffix == "npy" else zarr.open_array(path, mode="r+"))[-1] = 1
        os.utime(path) if suffix == "npy" else None

    da.on_root(overwrite)
    with pytest.raises(da.FileFormatError, match="since it was opened"):
        da.save(folder / "out.npy", x + 1)
    assert not (folder / "out.npy").exists()
    assert kept.sum() == total


@pytest.mark.parametrize("change", ["view.shape = (-1, 20)", "view.resize(114, 20)"])
def test_a_view_that_is_reshaped_in_place_still_writes_through(folder, change):
    def function(x):
        whole = x + 1
        exec(change, {"view": (view := whole[2:])})
        view[0] = -1
        return whole, view

    for ours, numpys in zip(function(opened(folder)), function(VALUES)):
        assert_close(ours, numpys)
