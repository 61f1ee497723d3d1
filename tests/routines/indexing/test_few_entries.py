"""A few entries of a large table, at indices that all ranks know."""

import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, Case, assert_same, cases, line, place, sample

TABLE = sample(200, 40)
C = ["rows", "columns", "uneven", "grid"]
KEYS = [
    [0, -1],
    [-1, 0],
    [7, 7],
    [150, 0, 3],
    ([3, 199, 3], slice(None, None, -2)),
    (slice(None, 30), [-2, 1]),
    (np.arange(40), np.arange(40)),
    np.ix_([5, -7, 100], [0, 39]),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_they_are_read_and_updated(key, layout):
    x, expected = place(TABLE, layout), TABLE.copy()
    found = x[key]
    x[key] += 1
    expected[key] += 1
    assert_same((found, x), (TABLE[key], expected))


@pytest.mark.host_only
@pytest.mark.parametrize("dtype", ["?", "i1", "f2", ">f8", "c16", "M8[s]", "U3", "i1,f8"])
def test_all_bits_are_kept(dtype):
    table = np.where(TABLE > 0, TABLE * 9, -0.0)[:, :3].astype(int if "M" in dtype else float)
    table = table.astype(dtype)
    assert place(table, "rows")[[199, 0, 5]].to_numpy().tobytes() == table[[199, 0, 5]].tobytes()


@pytest.mark.host_only
def test_permuting_three_rows_takes_one_small_collective():
    x = place(TABLE, "rows")
    with da.trace_communication() as trace:
        x[[0, 1, -1]] = x[[-1, 0, 1]]
    assert len(trace.events) == (line().size > 1)
    assert trace.bytes_received <= TABLE[:3].nbytes
    assert_same(x, TABLE[[-1, 0, *range(2, 199), 1]])


@cases(
    Case("a[[0, -1]], a[1:, [-2, 1]], a[::-1, [4, 0]]", sample(7, 5), moves=0, layouts=C),
    Case("a[[0, -1]] = 0; a[:, [4, 0]] = [1, 2]", sample(7, 5), moves=0),
    Case("a[[0, -1]] = a[[-2, 1]]; a[[2, 5]] = a[[5, 2]]", sample(7, 5), moves=2),
    Case("a[:, [0, -1]] = b[:, :2]", sample(7, 5, dtype=int), sample(7, 5), moves=1),
    Case("a[[0, -1]] = np.int64(300)", sample(7, dtype="i1"), moves=0),
    Case("a[[0, 1]] = a[:3]", sample(7, 5), moves=0, raises=ValueError),
)
def test_a_pair_of_places_is_a_slice(case):
    case.check()


def test_an_index_out_of_bounds_raises_on_all_ranks():
    with pytest.raises(IndexError, match="index 200 is out of bounds for axis 0"):
        place(TABLE, "rows")[[0, 200]]
