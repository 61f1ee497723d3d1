import json
import os
import re
import zlib
from collections import namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray import Replicate, Shard
from distarray.io import raw
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

A = sample(7, 6)
VALUES = {
    "json": [None, True, 2**70, -0.1, "größe", float("inf"), {"type": "array"}],
    3: (),
    ("a", 1): (1, [2]),
}


def _manifest(path):
    return json.loads((path / "manifest.json").read_text())


def test_every_layout_comes_back_and_numpy_alone_can_read_it(folder, small_tiles):
    tree = {name: place(A, name) for name in LAYOUTS}
    da.save_checkpoint(folder / "c", tree)
    for entry in _manifest(folder / "c")["arrays"]:
        assert_same(np.load(folder / "c" / entry["file"]), A)
        assert f"{zlib.crc32((folder / 'c' / entry['file']).read_bytes()):08x}" == entry["crc32"]
    for mesh in (line(), plane()):
        for name, x in da.load_checkpoint(folder / "c", mesh=mesh).items():
            assert_same(x, A)
            assert x.mesh == mesh
            assert tree[name].mesh != mesh or x.shards == tree[name].shards
    like = dict(zip(tree, reversed(tree.values())))
    for name, x in da.load_checkpoint(folder / "c", like=like).items():
        assert (x.mesh, x._layout) == (like[name].mesh, like[name]._layout)
        assert_same(x, A)


def test_values_plain_arrays_and_dtypes(folder):
    arrays = [A.astype(ml_dtypes.bfloat16), A[:0], np.arange(3).astype("M8[s]"), A.astype(">i2")]
    shared = da.distribute(A)
    tree = {**VALUES, "plain": arrays, "spread": list(map(da.distribute, arrays))}
    tree |= {"scalars": [np.float32(2), shared.sum()], "tied": [shared, shared]}
    da.save_checkpoint(folder / "new/c", tree)
    loaded = da.load_checkpoint(folder / "new/c")
    assert list(loaded) == list(tree)
    assert repr({key: loaded[key] for key in VALUES}) == repr(VALUES)
    assert_same([loaded["plain"], loaded["spread"]], [arrays, arrays])
    assert [type(loaded[key][0]) for key in ("plain", "spread", "scalars")] == [
        np.ndarray,
        da.DistArray,
        np.float32,
    ]
    assert loaded["scalars"][1]._scalar
    assert loaded["tied"][0] is loaded["tied"][1]


def test_generators_go_on_where_they_stopped(folder):
    generators = [da.random.default_rng(1), np.random.default_rng(2), np.random.RandomState(3)]
    generators += [np.random.Generator(np.random.Philox(4)), da.random.RandomState(5)]
    for generator in generators[1:]:
        generator.standard_normal(3)
    generators[1].spawn(2)
    da.save_checkpoint(folder / "c", generators)
    loaded = da.load_checkpoint(folder / "c")
    for ours, theirs in zip(loaded, generators):
        assert type(ours) is type(theirs)
        assert_same(ours.random(9), da.to_numpy(theirs.random(9)))
    assert loaded[2].standard_normal() == generators[2].standard_normal()
    assert loaded[1].spawn(1)[0].random() == generators[1].spawn(1)[0].random()


def test_sub_meshes_are_written_once_and_found_by_name(folder, small_tiles, monkeypatch):
    sizes, write = [], raw.write_at
    monkeypatch.setattr(raw, "write_at", lambda *a: sizes.append(len(a[2])) or write(*a))
    tree = [da.distribute(A, plane()["tp"], placement) for placement in (Shard(1), Replicate())]
    da.save_checkpoint(folder / "c", tree)
    assert sum(line().collective.all_gather_objects(sum(sizes))) == 2 * A.nbytes
    turned = da.DeviceMesh((-1, 1), ("tp", "dp"))
    for mesh, expected in [(plane(), plane()["tp"]), (turned, turned["tp"]), (line(), line())]:
        loaded = da.load_checkpoint(folder / "c", mesh=mesh)
        assert [(x.mesh, x.placements) for x in loaded] == [(expected, x.placements) for x in tree]
        assert_same(loaded, [A, A])


def test_like(folder):
    pair = namedtuple("pair", "a b")
    da.save_checkpoint(folder / "c", {"p": pair(da.distribute(A), A), "step": 1})
    loaded = da.load_checkpoint(folder / "c", like={"p": pair(A, da.distribute(A))})["p"]
    assert (type(loaded.a), type(loaded.b)) == (np.ndarray, da.DistArray)
    placed = da.load_checkpoint(folder / "c", like={"p": [Shard(1), [Replicate()]]})["p"]
    assert [x.placements for x in placed] == [(Shard(1),), (Replicate(),)]
    for like, message in [
        ({"p": [da.zeros(3)]}, r"tree\['p'\]\[0\], like= has shape \(3,\)"),
        ({"q": 1}, "like= has the key 'q'"),
        ([1], "like= has a list, but the checkpoint has a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            da.load_checkpoint(folder / "c", like=like)


def _edit(pattern, replacement):
    def edit(path):
        text = (path / "manifest.json").read_text()
        (path / "manifest.json").write_text(re.sub(pattern, replacement, text))

    return edit


def _array(path):
    return next(path.glob("*/0.npy"))


def _flip(path):
    _array(path).write_bytes(_array(path).read_bytes()[:-1] + b"\x07")


def _link_out(path):
    _array(path).rename(path.parent / "outside.npy")
    (next(path.glob("arrays-*")) / "0.npy").symlink_to(path.parent / "outside.npy")


DAMAGE = [
    (_flip, r"0\.npy, which holds tree\['x'\], is corrupt: its checksum"),
    (lambda path: os.truncate(_array(path), 200), r"0\.npy, .* is truncated"),
    (lambda path: _array(path).unlink(), r"No such file.*0\.npy"),
    (lambda path: (path / "manifest.json").unlink(), r"No checkpoint .*manifest\.json"),
    (lambda path: os.truncate(path / "manifest.json", 99), r"manifest\.json is corrupt"),
    (_edit("1234567", "1234568"), r"manifest\.json is corrupt: its checksum"),
    (_edit('"version": 1', '"version": 3'), "version 3, which is newer"),
    (_edit('"file": "', '"file": "../'), r"manifest\.json points outside its directory"),
    (_link_out, "points outside its directory"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE, ids=[row[1] for row in DAMAGE])
def test_damage_is_named_and_can_be_saved_over(folder, damage, message):
    tree = {"x": da.distribute(A), "step": 1234567}
    da.save_checkpoint(folder / "c", tree)
    da.on_root(damage, folder / "c")
    with pytest.raises((da.FileFormatError, FileNotFoundError), match=message):
        da.load_checkpoint(folder / "c")
    da.save_checkpoint(folder / "c", tree)
    assert_same(da.load_checkpoint(folder / "c")["x"], A)
    assert len(os.listdir(folder / "c")) == 2


def test_a_full_disk_keeps_the_old_checkpoint(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    da.save_checkpoint(folder / "c", [da.distribute(A)])
    if line().rank == line().size - 1:
        monkeypatch.setattr(os, "pwrite", full)
    for name in ("c", "new"):
        with pytest.raises(OSError, match=f"No space left on device: '{folder / name}'"):
            da.save_checkpoint(folder / name, [da.distribute(-A)])
    assert_same(da.load_checkpoint(folder / "c"), [A])
    assert (os.listdir(folder), len(os.listdir(folder / "c"))) == (["c"], 2)


def test_refusals(folder):
    with pytest.raises(da.UnsupportedError, match=r"tree\['a'\]\[0\] is a set"):
        da.save_checkpoint(folder / "c", {"a": [{1}]})
    with pytest.raises(da.UnsupportedError, match="pickled"):
        da.save_checkpoint(folder / "c", np.array([None]))
    rank = line().rank
    for value in (rank, np.array([rank]), np.random.default_rng(rank)) * (line().size > 1):
        with pytest.raises(ValueError, match=r"different values at tree\['a'\]"):
            da.save_checkpoint(folder / "c", {"a": value})
    da.on_root((folder / "manifest.json").write_text, "{}")
    with pytest.raises(FileExistsError, match="other than a checkpoint"):
        da.save_checkpoint(folder, 1)
    assert os.listdir(folder) == ["manifest.json"]


def test_the_first_format_version_still_opens():
    """The fixture was saved on a 2 x 2 mesh. It must never be written again."""
    loaded = da.load_checkpoint(Path(__file__).parent / "checkpoint-v1", mesh=plane())
    a = np.arange(6.0).reshape(3, 2)
    assert repr(loaded["values"]) == repr(VALUES)
    assert_same([loaded[key] for key in ("grid", "uneven", "plain")], [a, a, a.astype(">i2")])
    assert_same(loaded["bfloat16"], a.astype(ml_dtypes.bfloat16))
    assert (loaded["bfloat16"].mesh, loaded["grid"].placements) == (
        plane()["tp"],
        (Shard(0), Shard(1)),
    )
    assert (loaded["total"], loaded["scalar"]) == (15, np.float32(0.5))
    expected = [np.random.default_rng(7), np.random.default_rng(8), np.random.RandomState(9)]
    assert [g.random() for g in loaded["generators"]] == [g.random() for g in expected]


def _nested(depth, wrap, value=1):
    for _ in range(depth):
        value = wrap(value)
    return value


def _cyclic():
    tree = {}
    tree["a"] = tree["b"] = tree
    return tree


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: _nested(101, lambda v: [v]), "100 deep"),
        (lambda: _nested(5000, lambda v: {"k": v}), "100 deep"),
        (lambda: {_nested(300, lambda v: (v,)): 1}, "100 deep"),
        (_cyclic, "contains itself"),
        (lambda: _nested(60, lambda v: [v, v]), "10,000,000 items"),
        (lambda: np.zeros(1, [("f" * (1 << 20), "i1")]), "could not be loaded"),
        (lambda: np.zeros(1, _nested(110, lambda v: [("f", v)], "i1")), "could not be loaded"),
        (lambda: np.zeros(1, [("w", ml_dtypes.bfloat16)]), "cannot hold"),
    ],
)
def test_what_could_not_be_loaded_is_refused_before_anything_is_replaced(folder, make, cause):
    da.save_checkpoint(folder / "state", {"step": 1})
    with pytest.raises(da.UnsupportedError, match=cause):
        da.save_checkpoint(folder / "state", make())
    assert da.load_checkpoint(folder / "state") == {"step": 1}


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}])
def test_the_deepest_tree_loads(folder, wrap):
    da.save_checkpoint(folder / "state", _nested(100, wrap))
    assert da.load_checkpoint(folder / "state") == _nested(100, wrap)


def test_fortran_order_is_kept_so_that_reshapes_stay_views(folder, small_tiles):
    tree = {name: np.asfortranarray(place(A.T, name)) for name in LAYOUTS} | {"plain": A.T}
    da.save_checkpoint(folder / "c", tree)
    for entry in _manifest(folder / "c")["arrays"]:
        assert_same(np.load(folder / "c" / entry["file"]), A.T)
    expected = A.copy().T
    expected.reshape(-1, order="F")[:9] = 0
    for x in da.load_checkpoint(folder / "c").values():
        x.reshape(-1, order="F")[:9] = 0
        assert_same(x, expected)
