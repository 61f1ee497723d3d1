import numpy as np
import pytest

import distarray as da
from tests.harness import (
    Case,
    assert_same,
    cases,
    check,
    line,
    place,
    sample,
)
from tests.reasons import SEVERAL, SORT

LINE, TABLE, CUBE, THIN = sample(1201), sample(9, 7), sample(5, 4, 6), sample(600, 2)
NANS = np.where(sample(1201, seed=1) > 2, np.nan, LINE)
RECORDS = np.array([*zip(LINE[:600] // 2, LINE[600:] // 2)], [("k", "i2"), ("v", "f8")])
FEW = ["rows", "uneven", "grid"]


@cases(
    Case("np.sort(a)", NANS, moves=SORT(3)),
    Case("np.argsort(a, kind='stable')", NANS, moves=SORT(5)),
    Case("(np.sort(a, 0), a.argsort(1, stable=True))", CUBE, moves=1),
    Case("(np.sort(a, 0), a.argsort(0, stable=True))", THIN, moves=SORT(8)),
    Case("(np.sort(a, None), a.argsort(None, stable=True))", TABLE, moves=SORT(8)),
    Case("np.sort(a, 1)", TABLE, moves=0, layouts=["rows", "uneven", "reversed"]),
    Case("a.sort()", LINE, moves=SORT(5)),
    Case("a.sort(0)", TABLE, moves=1, layouts=FEW),
    Case("(np.sort(a[:0]), np.sort(a[:1]), a[:2].argsort(), a[:0].argsort())", LINE, moves=1),
    Case("(np.sort(a[:0], 0), np.argsort(a[:, :0], 0))", TABLE, moves=0, layouts=FEW),
    Case("np.sort(a, 2)", TABLE, moves=0, layouts=FEW, raises=np.exceptions.AxisError),
    Case("np.sort(a, kind='bogus')", LINE, moves=0, layouts=FEW, raises=ValueError),
    Case("np.sort(a)", sample(), moves=0, layouts=["owner"], raises=np.exceptions.AxisError),
    Case("np.argsort(a)", sample(), moves=0, layouts=["owner", "replicated"]),
    Case("np.signbit(np.sort(a * 0, kind='stable'))", LINE, moves=2, layouts=FEW),
    Case("np.sort_complex(a)", sample(1201, dtype="i2"), moves=SORT(3), layouts=FEW),
    Case("(np.sort(a, order='v'), a.argsort(order=['v'], stable=True))", RECORDS, moves=SORT(8)),
    Case("np.lexsort((a, b // 4))", NANS, sample(1201, seed=2), moves=SORT(6)),
    Case("(np.lexsort((a, b // 4), 0), np.lexsort(a // 2))", TABLE, -TABLE[::-1], moves=SORT(12)),
    Case("np.lexsort((a, a[1:]))", LINE, moves=0, layouts=FEW, raises=ValueError),
    Case("np.partition(a, (3, -2))[..., 3]", LINE, moves=SORT(4), small=True),
    Case("np.partition(a, 2, 0)[2]", TABLE, moves=1, small=True),
    Case(
        "np.take_along_axis(a, np.argpartition(a, [1, 4]), 1)[:, 1::3][:, :2]", TABLE, moves=SORT(4)
    ),
    Case("a[int(a.argpartition(77)[77])]", LINE, moves=SORT(5), small=True, layouts=FEW),
    Case("np.partition(a, 1201)", LINE, moves=0, layouts=FEW, raises=ValueError),
    Case("np.partition(a, 1.0)", LINE, moves=0, layouts=FEW, raises=TypeError),
    Case("(a.searchsorted(b), a.searchsorted(b, 'right'))", np.sort(NANS), TABLE, moves=SEVERAL(4)),
    Case("a.searchsorted(b, 'right')", np.sort(NANS), NANS, moves=2, layouts=FEW),
    Case("(a.searchsorted(1), a.searchsorted([-9, 0, 9]))", np.sort(LINE), moves=0, small=True),
    Case("(np.searchsorted([0, 1], a), np.searchsorted([], a))", TABLE, moves=0),
    Case("(a[:2].searchsorted(b), a[:0].searchsorted(b))", np.sort(LINE), LINE[:3], moves=1),
    Case("a.searchsorted(0)", TABLE, moves=0, layouts=FEW, raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", ">f4", "c16", "m8[s]", "M8[D]", "U4"])
def test_any_dtype(dtype):
    values = sample(150, dtype=dtype)
    if values.dtype.kind in "fcmM":
        values[::7] = "NaT" if values.dtype.kind in "mM" else np.nan

    def orders(a):
        return np.sort(a), a.argsort(stable=True), np.sort(a).searchsorted(a)

    check(orders, values, moves=SORT(40), layouts=["uneven"], rtol=0)


@pytest.mark.parametrize("layout", ["rows", "replicated"])
def test_ties_keep_their_order_whatever_the_kind(layout):
    values = np.where(sample(20_000, seed=1) > 4, np.nan, sample(20_000))
    assert_same(np.argsort(place(values, layout)), np.argsort(values, stable=True))
    table = values.reshape(-1, 4)
    assert_same(np.argsort(place(table, layout), 0), np.argsort(table, 0, stable=True))


@pytest.mark.parametrize("function", [np.sort, np.argsort])
@pytest.mark.parametrize("common", [0.0, np.nan])
def test_equal_keys_are_shared_out(function, common):
    values = np.where(sample(40_000, seed=1) > -4.5, common, sample(40_000))
    with da.trace_communication() as trace:
        result = function(place(values, "rows"))
    assert_same(result, function(values, stable=True))
    share = values.nbytes / line().size * (1 if function is np.sort else 2)
    assert trace.bytes_received < 1.5 * share
    assert result.local_shape[0] <= -(-len(values) // line().size)


def test_keys_in_a_list_stay_distributed():
    check(lambda a: da.lexsort([a, a // 2]), LINE, moves=SORT(6), layouts=["rows"])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="needs NumPy 2.5")
@pytest.mark.parametrize("dtype", ["f8", "u1", "?"])
def test_descending(dtype):
    source = "(np.sort(a, descending=True), a.argsort(descending=True, stable=True))"
    Case(source, NANS if dtype == "f8" else sample(99, dtype=dtype), moves=SORT(40)).check()


def test_a_long_vector_is_partitioned_about_several_places():
    values = np.random.default_rng(0).permutation(33_000 * line().size)
    kth = [5, len(values) // 2, len(values) - 9]
    found = np.partition(place(values, "uneven"), [5, kth[1], -9]).to_numpy()
    assert_same(found[kth], np.array(kth))
    assert_same(np.concatenate([np.sort(x) for x in np.split(found, kth)]), np.sort(values))


@pytest.mark.parametrize("kth", [0, 20_001, -1])
def test_partitions_of_long_vectors(kth):
    values = np.random.default_rng(0).integers(1000, size=33_000 * line().size).astype(float)
    values[::97] = np.nan
    x, ordered = place(values, "rows"), np.sort(values)
    order = np.argpartition(x, kth).to_numpy()
    assert_same(np.sort(order), np.arange(len(values)))
    for found in (values[order], np.partition(x, kth).to_numpy()):
        sides = np.sort(found[:kth]), found[kth:][:1], np.sort(found[kth:][1:])
        assert_same(np.concatenate(sides), ordered)


@pytest.mark.parametrize("common", [0, 500, 999])
@pytest.mark.parametrize("share", [0.2, 0.99])
def test_long_vectors_that_are_mostly_one_value(common, share):
    rng = np.random.default_rng(0)
    values = rng.integers(1000, size=33_000 * line().size).astype(float)
    values[rng.random(len(values)) < share] = common
    x, middle = place(values, "rows"), len(values) // 2
    assert_same(np.sort(x), np.sort(values))
    assert_same(np.percentile(x, [1, 50, 99.9]), np.percentile(values, [1, 50, 99.9]))
    parted = np.partition(x, middle).to_numpy()
    assert parted[:middle].max() <= parted[middle] <= parted[middle:].min()
    assert_same(np.sort(parted), np.sort(values))


def _hard_keys(kind, count):
    random = np.random.default_rng(0)
    if kind[0] in "iu":
        limits = np.iinfo(kind)
        ends = np.array([limits.min, limits.max - 3, limits.max // 2], kind)
        return random.choice(ends, count) + random.integers(4, size=count, dtype=kind)
    bits = np.dtype(kind).str.replace("f", "i")
    odd = np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1, 1e30], kind)
    keys = random.choice(odd, count)
    close = np.isfinite(keys) & (keys != 0) | np.isnan(keys)
    keys.view(bits)[close] += random.integers(3, size=close.sum(), dtype=bits)
    return keys


@pytest.mark.parametrize("kind", ["f8", "f4", "i8", "u8", "i4", "u4"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 50), (50, 4, -1)])
def test_the_order_of_keys_that_differ_in_their_last_bits(kind, shape, monkeypatch):
    monkeypatch.setattr(type(line()._backend), "tile_elements", 1 << 10)
    keys = _hard_keys(kind, 4000 * line().size).reshape(shape)
    for a in (keys, abs(keys), np.sort(keys), np.where(keys == keys, keys, 2)):
        for axis in {0, a.ndim - 1}:
            assert_same(np.argsort(place(a, "rows"), axis), np.argsort(a, axis, stable=True))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1"])
def test_long_lanes_of_bytes(dtype):
    a = sample(9, 50, dtype=int).astype(dtype)
    assert_same(np.sort(place(a, "rows")), np.sort(a))
