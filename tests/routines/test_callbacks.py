import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, check, line, sample

A, CUBE = sample(8, 5), sample(4, 5, 3)
FEW = ("rows", "columns", "uneven", "grid", "owner", "boxes")


@cases(
    Case("np.apply_along_axis(lambda v, k: v[k] - v.max(), 0, a, 1)", A, moves=2),
    Case("np.apply_along_axis(lambda v: np.outer(v[:2], v), 1, a)", CUBE, moves=1, layouts=FEW),
    Case("np.apply_along_axis(lambda v: v[0] if v[0] > 0 else 0, 1, a)", A, moves=2, layouts=FEW),
    Case(
        "np.apply_along_axis(lambda v: v[v > 0], 1, a)", A, moves=4, layouts=FEW, raises=ValueError
    ),
    Case("np.apply_along_axis(np.convolve, 1, a, a[0, :2])", A, moves=2, layouts=FEW),
    Case("np.apply_along_axis(np.sum, 1, a[:0])", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("np.apply_along_axis(np.negative, 0, a)", sample(9), moves=0, layouts=FEW),
    Case("np.apply_over_axes(np.sum, a, [0, -1])", CUBE, moves=1, small=True),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "options", "extra"),
    [
        (lambda x, y: x if x > y else 0, {}, lambda a: [a[0]]),
        (lambda x, y: (x + y, "+" * int(abs(x))), {}, lambda a: [2]),
        (lambda x, p: np.polyval(p, x), {"excluded": [1], "otypes": "f"}, lambda a: [[1, 2]]),
        (lambda v, w: v[:2] * w, {"signature": "(n),()->(k)"}, lambda a: [np.arange(8)]),
        (lambda x, f, none: none or f(x), {}, lambda a: [abs, None]),
    ],
)
def test_vectorize(function, options, extra):
    def run(a):
        module = da if isinstance(a, da.DistArray) else np
        return module.vectorize(function, **options)(a, *extra(a))

    check(run, A, moves=2, layouts=FEW)


def test_an_error_in_a_vectorized_function_is_raised_on_all_ranks():
    def run(a):
        module = da if isinstance(a, da.DistArray) else np
        return module.vectorize(lambda x: 1 // int(x + 5))(a)

    check(run, A, moves=6, layouts=FEW, raises=ZeroDivisionError)


def test_each_rank_calls_for_its_own_part():
    calls = []
    da.vectorize(otypes=[int])(lambda x: calls.append(x) or 1)(da.arange(24))
    assert len(calls) == 24 // line().size


def test_a_function_may_create_arrays():
    ends = np.apply_along_axis(lambda v: da.array([v[0], v[-1]]) * da.ones(2), 1, da.distribute(A))
    assert_same(ends, A[:, [0, -1]])


@pytest.mark.skipif(line().size == 1, reason="one rank never communicates")
def test_a_function_that_uses_a_sharded_array_is_called_on_all_ranks():
    x, weights = da.distribute(A), da.arange(5.0)
    with pytest.warns(da.GatherWarning):
        assert_same(np.apply_along_axis(lambda v: v * weights, 1, x), A * range(5))
    with pytest.warns(da.GatherWarning):
        assert_same(da.vectorize(lambda v: v + weights.sum())(x), A + 10)
    with pytest.warns(da.GatherWarning):
        on_one_rank = da.vectorize(lambda k: weights.sum() if k == 7 else 0.0)(da.arange(8))
    assert_same(on_one_rank, np.array([0.0] * 7 + [10]))


def test_a_function_that_draws_random_numbers_is_called_on_all_ranks():
    ours, theirs = da.random.default_rng(1), np.random.default_rng(1)
    with pytest.warns(da.GatherWarning, match="vectorize"):
        drawn = da.vectorize(lambda x: x + ours.random())(da.distribute(A))
    assert_same(drawn, np.vectorize(lambda x: x + theirs.random())(A))
    assert ours.random() == theirs.random()
