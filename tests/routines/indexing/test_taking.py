from functools import partial

import numpy as np

from tests import harness
from tests.harness import cases, sample

A, B, LINE = sample(7, 5), sample(7, 5, seed=1), sample(11)
NUMBERS, WILD = np.array([34, -1, 0, 17, 17, 3, -35]), sample(2, 6, dtype=int)
FEW = ("rows", "columns", "uneven", "grid")
# These routines are built on indexing by arrays, whose own tests cover every layout.
Case = partial(harness.Case, layouts=("columns", "uneven", "owner", "grid", "boxes", "partial"))


@cases(
    Case("(a.take(b), np.take(a, b % 5, 1), np.take(a, [[6], [0]], -2))", A, NUMBERS, moves=2.8),
    Case("(a.take(b, mode='wrap'), a.take(b, 1, mode='clip'), a.take([True]))", A, WILD, moves=2.8),
    Case("(a.take(9), a.take(2, 0), a.take(2, 1), a[0].take(1, 0))", A, moves=1, small=True),
    Case("np.take(a, [1, 2, 2, 0, 4], axis=1, out=b)", A, B, moves=2, layouts=FEW),
    Case("(a.take(b % 5 - 5, 1), a.compress([0, 1, 1], 1))", A, NUMBERS, moves=1, layouts=FEW),
    Case("a.take([0, 5], 1)", A, moves=0, layouts=FEW, raises=IndexError),
    Case("a.take(b + 1)", A, NUMBERS, moves=0, layouts=FEW, raises=IndexError),
    Case("a.take(b)", A, LINE, moves=0, layouts=["rows"], raises=TypeError),
    Case("a[:0].take([0], 0, mode='wrap')", A, moves=0, layouts=["rows"], raises=IndexError),
    Case("np.take_along_axis(a, b, 0)", A, np.argsort(B, 0)[:4] - 7, moves=1),
    Case("np.take_along_axis(a, b, 1)", A, np.argsort(B, 1), moves=0.1, layouts=["rows"]),
    Case(
        "[np.take_along_axis(x, i) for x, i in ((a, b[:1]), (a[:1], b))]", A, B.argsort(), moves=2
    ),
    Case("np.take_along_axis(a, b, None)", A, NUMBERS, moves=1, layouts=FEW),
    Case(
        "np.take_along_axis(a, b + 1, 1)", A, B.argsort(), moves=0, layouts=FEW, raises=IndexError
    ),
    Case(
        "np.take_along_axis(a, b[:3], 1)",
        A,
        B.argsort(),
        moves=0,
        layouts=["rows"],
        raises=IndexError,
    ),
    Case("(np.choose(b, [a, 1, -a[0]]), b.choose(a[:2], mode='wrap'))", A, (B > 0) * 2, moves=2),
    Case("np.choose(b, [a, 1])", A, (B > 4) * 2, moves=0, layouts=FEW, raises=ValueError),
)
def test_taking(case):
    case.check()


@cases(
    Case("np.put(a, b, c[:3]); a.put([1, 40], c, mode='clip')", A, NUMBERS, LINE, moves=1),
    Case("np.put(a, b, 7.9, mode='wrap'); np.put(a, b, [])", np.arange(9), WILD, moves=2),
    Case("np.put_along_axis(a, b, c[:3], 0)", A, B.argsort(0)[:3], B, moves=1),
    Case("np.put_along_axis(a, b[:, :1], 9, 1)", A, B.argsort(), moves=1, layouts=FEW),
    Case("np.put_along_axis(a, b, 9, None)", A, NUMBERS, moves=1, layouts=FEW[:2]),
    Case("np.putmask(a, b > 0, b); np.putmask(a, a < -1, 0)", A, B, moves=0),
    Case("np.putmask(a, b.ravel() > 0, c); np.putmask(a, a < 0, [1, 2])", A, B, LINE, moves=1),
    Case(
        "np.putmask(a, a > 0, b)", np.arange(11), LINE, moves=0, layouts=["rows"], raises=TypeError
    ),
    Case("np.place(a, b > 0, c); np.place(a, a < -3, b); np.place(a, b, 1)", A, B, LINE, moves=2.8),
    Case("np.place(a, a > 0, [])", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("np.place(a, b > 0, 1)", A, LINE, moves=0, layouts=["rows"], raises=ValueError),
)
def test_putting(case):
    case.check()
