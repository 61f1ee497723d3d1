import numpy as np
import pytest

from distarray.routines.mathematics import lookup
from tests.harness import Case, cases, sample
from tests.reasons import SORT

A = np.where(sample(20, 9, seed=2) > 4.5, np.nan, sample(20, 9))
KNOTS, HEIGHTS = np.array([-4, -3, -1, 0, 0.5, 2, 4.5]), sample(7)
FEW = ["uneven", "reversed", "grid"]
TABLES = cases(
    Case("(np.digitize(a, b), np.digitize(a, b[::-1], True))", A, KNOTS, moves=1, layouts=FEW),
    Case("np.digitize(a, b)", A, HEIGHTS, moves=0, layouts=FEW, raises=ValueError),
    Case("np.interp(a, b, c, right=9)", A, KNOTS, HEIGHTS, moves=2.8, layouts=FEW),
    Case("np.interp(a, b, c * 1j, period=7.25)", A[0], KNOTS, HEIGHTS, moves=SORT(11), layouts=FEW),
    Case("np.interp(0.3, a, b)", KNOTS, HEIGHTS, moves=1, small=True, layouts=FEW),
    Case("np.interp(a, b, c[1:])", A, KNOTS, HEIGHTS, moves=0, layouts=FEW, raises=ValueError),
)


@cases(Case("(np.digitize(a, [0, 1]), np.interp(a, [0, 1], [3, 5], -1))", A, moves=0))
def test_plain_tables_move_nothing(case):
    case.check()


@TABLES
@pytest.mark.parametrize("short", [True, False])
def test_sharded_tables(case, short, monkeypatch):
    if not short:
        monkeypatch.setattr(lookup, "SMALL_BLOCK", 0)
    case.check()
