"""Entries of a table are looked up in the chain that uses them, or that makes their indices."""

import numpy as np
import pytest

import distarray as da
from distarray.backends.host import HOST
from distarray.graph import queue
from distarray.primitives.selecting import own_entries, routing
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


FIELD = RANDOM.normal(size=(90 * line().size, 400))
I, J = np.indices(FIELD.shape) + RANDOM.integers(-1, 2, (2, *FIELD.shape))  # noqa: E741
I, J = I.clip(0, len(FIELD) - 1), J.clip(0, 399)  # noqa: E741


@pytest.fixture
def reads(monkeypatch):
    """For each look-up or write, whether the pass that finds a rank's own entries served it."""
    served = []

    def find_own(*arguments, read):
        served.append((found := own_entries.find_own(*arguments, read=read)) is not None)
        return found

    monkeypatch.setattr(routing, "find_own", find_own)
    return served


def neighbours(field, i, j):
    n, m = field.shape
    wrapped, clipped = field[(i + 1) % n, (j + 1) % m], field[np.clip(i - 2, 0, n - 1), j]
    return (
        field[i, j],
        wrapped,
        clipped,
        field[i - 1, j - 1],
        field[i - n, j[:1]],
        field[i[:, :1], j],
    )


@pytest.mark.parametrize("layout", ["rows", "uneven", "columns", "owner", "grid", "transposed"])
def test_neighbours_in_a_large_table(layout, reads):
    arrays = [place(x, layout) for x in (FIELD, I, J)]
    assert_same(neighbours(*arrays), neighbours(FIELD, I, J), rtol=0)
    if layout == "rows" and arrays[0]._mesh._backend is HOST and HOST.fuses():
        assert reads == [True] * 6


def deposits(field, i, j):
    n, m = field.shape
    field[i, j] = field  # Of repeated indices the last must win, whichever rank it comes from.
    np.subtract.at(field, ((i + 1) % n, j - m), i * 0.1)
    field[i - 1, j // 2] += 1
    field[i[:, :1], j] *= field
    field[np.clip(i - 2, 0, n - 1), j | 1] = 7
    np.multiply.at(field[:, 1:-1], (i, j % (m - 2)), 0.9)
    return field


@pytest.mark.parametrize("layout", ["rows", "uneven", "reversed", "columns", "owner", "grid"])
def test_writes_to_neighbours_in_a_large_table(layout, reads):
    arrays = [place(x, layout) for x in (FIELD, I, J)]
    on_host = arrays[0]._mesh._backend is HOST  # A GPU first combines the updates of each place.
    assert_same(deposits(*arrays), deposits(FIELD.copy(), I, J), rtol=0 if on_host else 1e-12)
    if layout == "rows" and on_host and HOST.fuses():
        # One rank has as many writes of 7 as entries, and so marks a whole table instead.
        assert reads == [True] * (8 if line().size > 1 else 7)


def test_a_table_may_be_written_through_its_own_entries():
    def scramble(x):
        x[x] = x[::-1]
        x[x - 1] = x
        return x

    flat = (I * 400 + J).ravel()
    assert_same(scramble(da.distribute(flat)), scramble(flat.copy()))


@pytest.mark.parametrize("dtype, kind", [("?", "i2"), ("f2", "u4"), ("f4", "i4"), ("c16", "u8")])
def test_dtypes_of_a_large_table(dtype, kind):
    def look(field, i, j):
        return field[i, j], field.ravel()[i.astype(int) * 400 + j.astype(int)]

    arrays = FIELD.round().astype(dtype), I.astype(kind), J.astype(kind)
    assert_same(look(*map(da.distribute, arrays)), look(*arrays), rtol=0)


@pytest.mark.parametrize("view", ["x[..., 1]", "x[:, 1:-1, 0]", "x[:, ::-1, 0]", "x[:, 0]"])
def test_a_large_table_with_gaps(view):
    def look(x, i, j):
        table = eval(view)
        return table[i, j % table.shape[1]], table.T[j % table.shape[1], i - 1]

    arrays = np.stack([FIELD, -FIELD], -1), I, J
    assert_same(look(*map(da.distribute, arrays)), look(*arrays), rtol=0)


def test_ranks_may_differ_in_how_much_is_remote():
    far = I.copy()
    far[:90] = RANDOM.integers(len(FIELD), size=(90, 400))
    field, i, j = map(da.distribute, (FIELD, far, J))
    assert_same((field[i, j], field[i - 1, j]), (FIELD[far, J], FIELD[far - 1, J]), rtol=0)


@pytest.mark.parametrize("index", [400, -401, 2**63 - 1, -(2**63)])
def test_an_index_beyond_a_large_table_raises_on_its_line(index):
    field, i, j = map(da.distribute, (FIELD, I, J))
    j[-9, 5] = index
    for key in (i, j), (i * 1, j * 1):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 1 with"):
            field[key]
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 1 with"):
        field[i * 1, j * 1] = 0
    assert_same(field, FIELD, rtol=0)


@pytest.mark.host_only
def test_computed_indices_are_not_stored(allocations):
    field, i, j = map(da.distribute, (FIELD, I, J))
    allocations.clear()
    result = field[i - 1, j // 2]
    field[...] = 0
    assert len([shape for shape in allocations if np.prod(shape) >= 90 * 400]) == 1
    assert_same(result, FIELD[I - 1, J // 2], rtol=0)
