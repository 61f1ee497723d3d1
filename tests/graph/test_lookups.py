"""Entries of a small table are looked up inside the chain that uses them."""

import numpy as np
import pytest

import distarray as da
from distarray.backends.host import HOST
from distarray.graph import queue
from tests.harness import assert_same, line, place

pytestmark = pytest.mark.filterwarnings("default::RuntimeWarning")

RANDOM = np.random.default_rng(0)
SHAPE = 41 * line().size, 900
TABLE, POINTS = RANDOM.normal(size=(6, 7)), RANDOM.random(SHAPE)
ROWS, COLUMNS = RANDOM.integers(0, 5, (2, *SHAPE))


@pytest.fixture(autouse=True, params=["tiles", "compiled"])
def _tier(request, monkeypatch):
    monkeypatch.setattr(queue, "large", 1000)
    if request.param == "compiled":
        request.getfixturevalue("loads")


def interpolated(table, x):
    left = (x * 41).astype(int)
    share = x * 41 - left
    return table[left] * (1 - share) + table[left + 1] * share


@pytest.mark.parametrize("layout", ["rows", "uneven", "columns", "owner", "grid", "transposed"])
def test_interpolation_gives_numpys_bits(layout):
    x = place(POINTS, layout)
    table = da.distribute(TABLE.ravel(), x.mesh)
    assert_same(interpolated(table, x), interpolated(TABLE.ravel(), POINTS), rtol=0)


@pytest.mark.host_only
def test_only_the_result_is_stored(allocations, monkeypatch):
    monkeypatch.setattr(HOST, "fold_elements", 4096)
    table, x, i = (da.distribute(each) for each in (TABLE.ravel(), POINTS, ROWS))
    allocations.clear()
    _ = x * table[i] + (1 - x) * table[i + 1]
    da.synchronize()
    assert len(allocations) == 1


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "c16"])
@pytest.mark.parametrize("kind", ["i1", "u1", "i4", "i8", "u8"])
def test_dtypes(dtype, kind):
    def look(table, i, j):
        return table[i, j + 1], table.T[j, i] == table[2][i]

    arrays = (abs(TABLE) * 9).astype(int).astype(dtype), ROWS.astype(kind), COLUMNS.astype(kind)
    assert_same(look(*map(da.distribute, arrays)), look(*arrays), rtol=0)


@pytest.mark.parametrize("kind", ["i1", "i8"])
@pytest.mark.parametrize("offset", [0, 1])
def test_an_odd_index_on_one_rank_is_handled_on_its_line(kind, offset):
    table, i = da.distribute(TABLE[0]), da.distribute(ROWS.astype(kind))
    expected = ROWS + offset
    i[-1, -1], expected[-1, -1] = -3 - offset, -3
    assert_same(table[i + offset if offset else i], TABLE[0][expected], rtol=0)
    i[-1, -1] = 7 - offset
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 7"):
        table[i + offset if offset else i]


def test_later_writes_do_not_reach_the_entries():
    plain, i = TABLE[0].copy(), da.distribute(ROWS)
    table = da.distribute(plain, placements=[da.Replicate()])
    results = table[i], np.take(plain, i)
    plain[...], table[...], i[...] = 0, 0, 99
    assert_same(results, (TABLE[0][ROWS],) * 2, rtol=0)
