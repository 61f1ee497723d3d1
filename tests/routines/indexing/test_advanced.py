import numpy as np
import pytest

import distarray as da
from distarray.graph import queue
from distarray.primitives.selecting import tables
from tests.harness import LAYOUTS, Case, assert_same, cases, line, place, sample
from tests.reasons import SEVERAL

CROWD = np.random.default_rng(0).integers(0, 1000, (40, 30))
A, B, CUBE, LINE = sample(7, 5), sample(7, 5, seed=1), sample(4, 5, 6), sample(11)
ROWS, COLUMNS = np.array([6, -1, 0, 3, 3, 1, -7, 2, 3]), np.array([0, 4, -1, 2, 2, 1, 3, 0, 2])
PAIRS, MANY = sample(4, 6, dtype=int) % 7, sample(40, dtype=int) % 3
FEW = ("rows", "columns", "uneven", "grid")


@cases(
    Case("(a[b], a[b, 1:4], a[b, 2], a[None, b, ::-2], a[3, b % 5])", A, ROWS, moves=SEVERAL(7)),
    Case("(a[b, c], a[b[:, None], c], a[:, c], a[[0], c])", A, ROWS, COLUMNS, moves=SEVERAL(9)),
    Case("(a[b], a[b.astype('u1')], a[:2][b % 2])", LINE, PAIRS, moves=2.8),
    Case("(a[[5, 0, -1]], a[[[1], [2]], [0, 4]], a[range(3)], a[(1, 2),])", A, moves=2.8),
    Case("(a[:, [1, 0]], a[..., [True, False] * 2 + [True]])", A, moves=0, layouts=["rows"]),
    Case("(a[[1, 3], :, [0, 5]], a[:, [1, 3], [0, 5]], a[1, :, [0, 5]])", CUBE, moves=2),
    Case("(a[:, [1], ..., [0, 5]], a[:, 1, None, [0, 5]], a[:, 1, [0, 5]])", CUBE, moves=2),
    Case("(a[True], a[False], a[:, True, [1, 2]], a[1, np.True_, None])", A, moves=1),
    Case("(a[np.array(2)], a[np.array(2), 1], a[np.array(2), 1, ...])", A, moves=0, small=True),
    Case("(a[[]], a[[], []], a[:0][:, [1]], a[np.zeros(0, bool)], a[[], [9]])", A, moves=1),
    Case("(a[b > 0], a[b > 99], a[b[:, 0] > 0], a[:, b[0] > 0])", A, B, moves=1),
    Case("(a[a > 0], a[a[:, 0] > 0])", A, moves=0.1, layouts=["rows", "uneven", "reversed"]),
    Case("(a[a[..., 0] > 0], a[:, a[0] > 0], a[:2][a[:2] > 0])", CUBE, moves=2),
    Case("(a[b[:, 0] > 0, 1], a[b[:, 0] > 0, [1]], a[[[0], [1]], b[0] > 0])", A, B, moves=1),
    Case("a[np.ix_(b, c)]", A, ROWS, COLUMNS, moves=SEVERAL(9), layouts=FEW),
    Case("a[np.ix_(b, c + 1)]", A, ROWS, COLUMNS, moves=1, layouts=FEW, raises=IndexError),
    Case("a[b]", A, ROWS + 1, moves=0, raises=IndexError),
    Case("a[:, [5]]", A, moves=0, layouts=FEW, raises=IndexError),
    Case("a[b, [0, 1]]", A, ROWS, moves=0, layouts=FEW, raises=IndexError),
    Case("a[b]", A, LINE, moves=0, layouts=["rows"], raises=IndexError),
    Case("a[b > 0]", A, LINE, moves=0, layouts=["rows"], raises=IndexError),
    Case("a[1.0]", A, moves=0, layouts=["rows"], raises=IndexError),
    Case("a[[0], [0], [0]]", A, moves=0, layouts=["rows"], raises=IndexError),
)
def test_getting(case):
    case.check()


@cases(
    Case("a[b] = c", A, ROWS, sample(9, 5), moves=2),
    Case("a[b.copy()] = c.copy()", LINE, PAIRS, sample(4, 6), moves=1),
    Case("a[b, c] = np.arange(9); a[b[:2]] = a[3]; a[3, c[:3]] = 7.5", A, ROWS, COLUMNS, moves=2),
    Case("a[:, b] = c", A, COLUMNS, sample(7, 9), moves=2),
    Case("a[[1, 5, 1]] = [[1], [2], [3]]; a[[0, 6], [1, 2]] = 9; a[[]] = 1", A, moves=0),
    Case("a[[2, 5]] = a[[5, 2]]; a[[1, 2, 3]] = a[:3]; a[[0, 0]] += 1", LINE, moves=SEVERAL(4)),
    Case("a[a] = a[::-1]", np.array([3, 0, 4, 1, 1, 2]), moves=1),
    Case("a[[1, 3], :, [0, 5]] = b; a[:, [1, 3], 0] = b[0, :2]", CUBE, sample(2, 5), moves=1),
    Case("a[a > 3] = 7.9; a[a % 2 == 1] = [10, 20, 30, 40]", np.arange(6), moves=0.1),
    Case("a[b > 0] = 0; a[a > 1] = [2]; a[True] = a + 1; a[False] = 3", A, B, moves=0),
    Case("a[b > 0] = b[b > 0]; a[a < 0] *= 2", A, B, moves=2.8),
    Case("a[b[:, 0] > 0] = a[0]; a[:, b[0] > 0] = b[:, :1]", A, B, moves=1),
    Case("m = b[1] > 0; a[:, m] = b[:, m]; a[b[:, 0] > 0, 1:3] += 1", A, B, moves=1),
    Case("a[a[::-1].copy()] = False; a[a] = a[: a.sum()]", LINE > -2, moves=1),
    Case("a[np.array(2)] = b[0]", A, B, moves=1, layouts=FEW),
    Case("a[b] = 0", A, ROWS + 1, moves=0, raises=IndexError),
    Case("a[b] = [1, 2]", A, ROWS, moves=0, layouts=FEW, raises=ValueError),
    Case("a[a > 0] = [1, 2]", A, moves=0, layouts=FEW, raises=ValueError),
    Case("a[a > 0] = [[1]]", A, moves=0, layouts=["rows"], raises=TypeError),
    Case(
        "np.broadcast_to(a, (2, 11))[[0]] = 1", LINE, moves=0, layouts=["rows"], raises=ValueError
    ),
)
def test_setting(case):
    case.check()


@cases(
    Case("np.add.at(a, b, c)", A, ROWS, sample(9, 5), moves=2),
    Case("np.subtract.at(a, (b, c), 1); np.negative.at(a, b)", A, ROWS, COLUMNS, moves=1),
    Case("np.add.at(a, b, c); np.maximum.at(a, b, 2)", A[:3], MANY, sample(40, 5), moves=2),
    Case("np.floor_divide.at(a, b.copy(), c)", np.arange(7) * 10**9, PAIRS, PAIRS % 3 - 4, moves=1),
    Case("np.add.at(a, 1, 2); np.add.at(a, np.s_[:, [1, 1]], 1); np.add.at(a, ..., a)", A, moves=0),
    Case("np.multiply.at(a, a > 0, 2)", A, moves=1, layouts=FEW),
    Case("np.add.at(a, b, 1)", A, ROWS + 1, moves=0, layouts=FEW, raises=IndexError),
    Case("np.add.at(a, [0])", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("np.bitwise_or.at(a, [0], 1)", A, moves=0, layouts=["rows"], raises=TypeError),
)
def test_ufunc_at(case):
    case.check()


def received(trace):
    return sum(line().collective.all_gather_objects(trace.bytes_received))


def test_a_look_up_moves_only_the_rows_asked_for():
    table, tokens = sample(4000, 16), sample(3, 8, dtype=int) * 97
    x = place(table, "rows")
    with da.trace_communication() as trace:
        rows = x[tokens]
    assert_same(rows, table[tokens])
    assert received(trace) <= rows.nbytes + tokens.nbytes + 32 * line().size ** 2


def test_many_updates_of_a_small_table_are_combined_before_they_are_sent():
    labels, points = sample(4000, dtype=int) % 3, sample(4000, 2)
    sums, expected = np.zeros((3, 2)), np.zeros((3, 2))
    operands = place(labels, "rows"), place(points, "rows")
    with da.trace_communication() as trace:
        np.add.at(sums, *operands)
    np.add.at(expected, labels, points)
    assert_same(sums, expected)
    assert received(trace) <= 4 * sums.nbytes * line().size


@cases(
    Case("a[b] = c", sample(5), CROWD % 9 - 4, sample(40, 30), moves=0.05, small=True),
    Case("a[b] = 7", sample(50), CROWD % 30, moves=0.05),
    Case("a[b, b[:, :1] - 2] = c[0]", sample(4, 3), CROWD % 3, sample(1, 30), moves=0.5),
    Case("a[b] = c[..., None] * [1, 2]", sample(6, 2), CROWD % 5, sample(40, 30), moves=0.1),
    Case("a[:, b] = a[:, :1, None]", sample(3, 6), CROWD % 5, moves=0.1),
    Case("a[b] = 1", sample(5), CROWD % 6, moves=0.05, raises=IndexError),
)
def test_of_many_writes_to_a_small_table_only_the_last_travel(case):
    # NumPy's own order of writes follows the memory of reversed or transposed indices.
    case.options["layouts"] = [name for name in LAYOUTS if name not in ("reversed", "transposed")]
    case.check()


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_few_rows_are_filled_through_a_mask(share, monkeypatch):
    monkeypatch.setattr(queue, "large", 100)
    mask = np.random.default_rng(0).random((40, 30)) < share
    mask[:15] = False  # So ranks choose different ways.
    for source in ("a[b] = 0", "a[b] = [1, 2, 3]", "a[b] = a[0, 0]", "a[1:][b[1:]] = 5"):
        Case(source, sample(40, 30, 3), mask, moves=1).check()


def test_routing_as_on_many_ranks_with_large_messages(monkeypatch):
    monkeypatch.setattr(tables, "_FEW_EDGES", 0)
    monkeypatch.setattr(da.config, "max_message_bytes", 64)
    values, order = sample(200, 3), np.random.default_rng(0).permutation(200)
    x, index = place(values, "uneven"), place(order, "rows")
    shuffled = x[index]
    assert_same(shuffled, values[order])
    x[...] = 0
    x[index] = shuffled
    assert_same(x, values)


def test_long_rows_are_filled_through_a_mask():
    a, results = sample(9, 300), []
    for x in (place(a, "uneven"), a):
        x[x[:, 0] > 0] = 7
        x[x[:, 1] < 0] = x[8]
        x[np.zeros(9, bool)] = x[:1]
        results.append(x)
    assert_same(*results)


def test_the_error_names_the_index_on_every_rank():
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 1 with size 5"):
        place(A, "rows")[None, 2, place(np.arange(6), "rows")]


@pytest.mark.parametrize("strays", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("layout", ["rows", "reversed", "uneven", "grid"])
def test_own_and_travelling_indices_keep_numpys_order(strays, layout, monkeypatch):
    monkeypatch.setattr(type(line()._backend), "tile_elements", 1 << 11)
    random, a = np.random.default_rng(0), sample(150, 200)
    near = np.indices(a.shape) + random.integers(-1, 1, (2, *a.shape)) * bool(strays)
    far = random.integers(-40, 150, near.shape)
    i, j = np.where(random.random(a.shape) < strays, far, near)
    arrays = a, i, j, sample(150, 200, seed=1)
    results = []
    for x, rows, columns, values in ([place(each, layout) for each in arrays], arrays):
        found = x[rows, columns]
        x[rows, columns] = values
        np.subtract.at(x, (rows, columns), found)
        results.append((found, x))
    assert_same(*results)


@pytest.mark.parametrize("columns", [np.s_[:], np.s_[1:]])
@pytest.mark.parametrize("count", [40, 3000])
def test_wide_rows_with_repeats_and_negatives(columns, count):
    a, rows = sample(3000, 40), np.random.default_rng(0).integers(-300, 300, count)
    x, index = place(a, "rows"), place(rows, "rows")
    assert_same((x[index, columns], index), (a[rows, columns], rows))


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("stray", [-1, 3000, -3001])
def test_one_stray_index_in_the_last_tile(stray, width, monkeypatch):
    monkeypatch.setattr(type(line()._backend), "tile_elements", 1 << 8)
    a, order = sample(3000, width), np.append(np.arange(2999), stray)
    x, index = place(a, "rows"), place(order, "rows")
    if stray == -1:
        x[index] = x[index] + 1
        a = a + 1
    else:
        for action in (x.__getitem__, lambda key: x.__setitem__(key, 0)):
            with pytest.raises(IndexError, match=f"index {stray} is out of bounds"):
                action(index)
    assert_same((x, index), (a, order))


def test_totals_leave_the_zeros_that_no_index_names():
    table = da.full(4, -0.0)
    np.add.at(table, da.zeros(100, int), 1.0)
    assert np.signbit(table).tolist() == [False, True, True, True]
