import numpy as np
import pytest

import distarray as da
from distarray.layout.grid import SMALL_BLOCK
from distarray.primitives.ordering import sorting
from tests.harness import Case, assert_same, cases, check, line, place, sample
from tests.reasons import SORT

LINE, OTHER = sample(1200) + sample(1200, seed=1) / 16, sample(900, seed=2) + 1 / 16
NANS = np.where(sample(1200, seed=3) > 4.5, np.nan, LINE)
ROWS = sample(400, 3, dtype=int) // 20
FEW = ["rows", "uneven", "grid"]


@cases(
    Case("np.unique(a)", NANS, moves=SORT(3)),
    Case("np.unique(a, True, True, True)", NANS.reshape(30, 40), moves=SORT(8)),
    Case("np.unique(a, True, True, True, axis=0)", ROWS, moves=SORT(5)),
    Case("np.unique(a.T, return_counts=True, axis=-1)", ROWS, moves=SORT(4), layouts=FEW),
    Case("np.unique(a, axis=2)", ROWS, moves=0, layouts=FEW, raises=np.exceptions.AxisError),
    Case("(np.unique(a[:0], True, True, True), np.unique(a[:1], True))", LINE, moves=1),
    Case("np.unique(a[:, :0], return_inverse=True, axis=0)", ROWS, moves=0, small=True),
    Case("np.unique_all(a)", NANS, moves=SORT(7), layouts=FEW),
    Case("(np.unique_counts(a).counts, np.unique_inverse(a))", ROWS, moves=SORT(4), layouts=FEW),
    Case("np.sort(np.unique_values(a))", NANS, moves=SORT(4), layouts=FEW),
    Case("np.isin(a, b)", NANS.reshape(30, 40), OTHER, moves=2.8),
    Case("(np.isin(a, [0, 1], invert=True), np.isin(a, []))", ROWS, moves=0, layouts=FEW),
    Case("(np.isin([0, 9], a), np.isin(1, a, invert=True))", ROWS, moves=0, small=True),
    Case("np.isin(a, a, kind='table')", LINE, moves=0, layouts=FEW, raises=ValueError),
    Case("np.intersect1d(a, b)", NANS, OTHER, moves=2.8, layouts=[*FEW, "replicated"]),
    Case("np.intersect1d(a, b, return_indices=True)", LINE, ROWS, moves=SORT(4), layouts=FEW),
    Case("(np.union1d(a, b), np.union1d(b, [0.5]))", NANS, ROWS, moves=SORT(4), layouts=FEW),
    Case(
        "(np.setdiff1d(a, b), np.setdiff1d([7, 0, 8], b, True))",
        NANS,
        OTHER,
        moves=1,
        small=True,
        layouts=FEW,
    ),
    Case("np.setxor1d(a, b)", NANS, NANS[:700] + 1, moves=SORT(5), layouts=[*FEW, "replicated"]),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "c16", "M8[D]", "U4", "i2,f4"])
def test_any_dtype(dtype):
    values = sample(600, dtype=dtype)
    if values.dtype.kind in "fcM":
        values[::7] = "NaT" if values.dtype.kind == "M" else np.nan

    def sets(a):
        return np.unique(a), np.unique(a, True, True, True), np.isin(a[:99], a[500:])

    # Moves count in the operand's bytes, but an index has eight whatever the dtype.
    check(sets, values, moves=SORT(25 if values.itemsize > 1 else 35), layouts=["uneven"], rtol=0)


def test_repeats_are_not_sent():
    labels = sample(100_000, dtype=int) % 3
    with da.trace_communication() as trace:
        found = np.unique(place(labels, "rows"), True, True, True)
    assert_same(found, np.unique(labels, True, True, True))
    assert trace.bytes_received < labels.nbytes / 100


def test_blocks_with_few_repeats_beside_blocks_with_many():
    values = np.random.default_rng(0).integers(1 << 20, size=33_000 * line().size)
    values[33_000:] %= 5
    x = place(values, "rows")
    assert_same(np.unique(x), np.unique(values))
    assert_same(np.unique_counts(x), np.unique_counts(values))


@pytest.mark.parametrize(("dtype", "ends"), [("i1", [-128, 127]), ("i8", [2**63 - 9, 2**63 - 1])])
def test_membership_at_the_ends_of_a_type(dtype, ends):
    limits = np.iinfo(dtype)
    values = np.resize(np.array([limits.min, *ends, ends[0] + 1, 0, 5], dtype), 3000)
    for table in (np.array(ends, dtype), [0, 3], [200, -5]):
        assert_same(np.isin(place(values, "rows"), table), np.isin(values, table))


@pytest.mark.parametrize("least", [-128, 100])
def test_a_long_table_of_few_integers_is_not_sent(least):
    table, values = (least + sample(9000, dtype=int) % 9 * 3).astype("i1"), sample(9000, dtype="i1")
    x, y = place(values + np.int8(least), "rows"), place(table.reshape(-1, 3), "rows")
    with da.trace_communication() as trace:
        found = np.isin(x, y)
    assert_same(found, np.isin(values + np.int8(least), table))
    assert trace.bytes_sent < 1000


@pytest.mark.host_only
@pytest.mark.parametrize("step", [1, -1])
def test_unique_asks_once_whether_its_line_is_in_order(step, monkeypatch):
    a, asked, in_order = np.arange(SMALL_BLOCK * line().size)[::step], [], sorting.in_order
    monkeypatch.setattr(sorting, "in_order", lambda x: asked.append(x) or in_order(x))
    assert_same(np.unique(place(a, "rows"), return_index=True), np.unique(a, return_index=True))
    assert len(asked) == 1
