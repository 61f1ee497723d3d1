import numpy as np

import distarray as da
from tests.harness import Case, cases, sample
from tests.reasons import LARGER

A, WHOLE = sample(7, 5), sample(6, 3, dtype="i4")
FEW = ("rows", "reversed", "grid", "boxes")
BY_HAND = "lambda v, width, axis, kw: v.__setitem__(slice(width[0]), v[width[0]] + kw['k'])"


@cases(
    Case("np.pad(a, 1)", A, moves=1),
    Case("np.pad(a, ((1, 2), (3, 0)), constant_values=((4, 5), (6, 7)))", A, moves=1),
    Case("np.pad(a, [[1], [2]], 'empty').shape", A, moves=1, layouts=FEW),
    Case("[np.pad(a, (2, 1), m) for m in ('edge', 'wrap', 'reflect', 'symmetric')]", A, moves=2.8),
    *[
        Case(f"np.pad(a, (17, 8), {mode})", WHOLE, moves=LARGER(40), layouts=FEW)
        for mode in (
            "'wrap'",
            "'reflect'",
            "'symmetric'",
            "'reflect', reflect_type='odd'",
            "'symmetric', reflect_type='odd'",
            "'linear_ramp', end_values=(50, -3)",
            "'mean'",
            "'median', stat_length=((2, 3), (9, 1))",
            "'maximum', stat_length=2",
            "'minimum'",
        )
    ],
    Case("np.pad(a, 3, 'linear_ramp')", sample(9), moves=1, layouts=FEW),
    Case("np.pad(a[:1], 2, 'reflect', reflect_type='odd')", A, moves=1, layouts=FEW),
    Case(f"np.pad(a, 2, {BY_HAND}, k=3)", A, moves=LARGER(20), layouts=FEW),
    Case("np.pad(a, 1.0)", A, moves=0, layouts=["rows"], raises=TypeError),
    Case("np.pad(a, (1, 1.0))", A, moves=0, layouts=["rows"], raises=TypeError),
    Case("np.pad(a, 1, constant_values=np.nan)", WHOLE, moves=1, layouts=FEW, raises=ValueError),
    Case(
        "np.pad(a.T, (0, 3), constant_values=2.5), np.pad(a[:1], 3, 'wrap')", WHOLE, moves=LARGER(9)
    ),
    Case("np.pad(a[:0], 1)", A, moves=0, layouts=FEW),
    *[
        Case(f"np.pad({arguments})", A, moves=0, layouts=["rows"], raises=ValueError)
        for arguments in (
            "a, -1",
            "a, 1, 'odd'",
            "a[:0], 1, 'edge'",
            "a, 1, end_values=1",
            "a, [[[1]]]",
        )
    ],
)
def test_against_numpy(case):
    case.check()


def test_thin_margins_leave_the_array_in_place():
    x = da.ones((80, 80))
    with da.forbid_communication():
        assert np.pad(x, 2, "edge")[2:-2, 2:-2].shards == x.shards
