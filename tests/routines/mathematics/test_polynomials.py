import numpy as np
import pytest

from distarray.autodiff import grad
from tests.harness import Case, assert_same, cases, place, sample

P, Q, X = sample(9), np.array([0, 0, 2, -1, 3]), sample(40)
FEW = ["rows", "uneven", "nested", "partial"]


def polynomial(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 2, "layouts": FEW, "rtol": 1e-10, **options})


@cases(
    Case("(np.polyval([1, -2, 3], a), np.polyval(np.poly1d([1, 2]), a))", sample(7, 5), moves=0),
    polynomial(
        "(np.polyval(a, b), np.polyval(a, 2), np.polyval(a[:8, None], b))", Q, X, small=True
    ),
    polynomial("(np.polyadd(a, b), np.polysub(b, a), np.polysub(a, 1), np.polyadd(a, a))", P, Q),
    polynomial("(np.polymul(a, b), np.polymul(b, 0 * b))", P, Q, small=True),
    polynomial(
        "(np.polydiv(a, b[2:]), np.polydiv(b, a), np.polydiv(a, 2))", P, Q, moves=1, small=True
    ),
    polynomial("[np.polyder(a, m) for m in (0, 1, 3, 12)]", P, moves=0),
    polynomial("(np.polyint(a), np.polyint(a, 2, [3, 4]), np.polyint(a, 3, 1j))", Q),
    polynomial("np.polyint(a, 3, [1, 2])", P, layouts=["rows"], raises=ValueError),
    polynomial("np.polyfit(a, b, 2)", sample(400), sample(400, seed=1), moves=0.2, small=True),
    polynomial("np.polyfit(a, b, 2, w=a**2, cov=True)", X, sample(40, 2), small=True),
    polynomial("np.polyfit(np.arange(40), a, 1, full=True)", X, small=True),
    polynomial("np.polyfit(a, a**2, 1, cov='unscaled')", X.astype("f4"), small=True),
    polynomial("np.polyfit(a, a[1:], 1)", X, layouts=["rows"], raises=TypeError),
)
def test_against_numpy(case):
    case.check()


def test_deficient_fit_warns():
    x = place(np.ones(12), "rows")
    with pytest.warns(np.exceptions.RankWarning):
        np.polyfit(x, x, 2)


@pytest.mark.parametrize("family", ["polynomial", "chebyshev", "legendre", "laguerre", "hermite_e"])
@pytest.mark.parametrize("terms", [1, 2, 4])
@pytest.mark.parametrize("layout", ["rows", "replicated"])
def test_evaluators_take_a_table_of_polynomials(family, terms, layout):
    module, c, x = getattr(np.polynomial, family), sample(terms, 9), place(P, layout)
    (evaluate,) = [getattr(module, name) for name in module.__all__ if name.endswith("val")]
    assert_same(evaluate(x, c), evaluate(P, c))
    assert_same(evaluate(x, c[..., None], tensor=False), evaluate(P, c))
    assert_same(evaluate(x, c[:, 0]), evaluate(P, c[:, 0]))
    assert_same(evaluate(x[2], c), evaluate(P[2], c))


@pytest.mark.parametrize("layout", ["rows", "replicated"])
def test_evaluating_from_roots(layout):
    evaluate, x = np.polynomial.polynomial.polyvalfromroots, place(P, layout)
    assert_same(evaluate(x, P + 1), evaluate(P, P + 1))
    assert_same(evaluate(x, Q[:, None], tensor=False), evaluate(P, Q))


def test_a_table_of_polynomials_has_the_gradient_of_each():
    polynomial, c = np.polynomial.polynomial, sample(4, 9)
    found = grad(lambda x: polynomial.polyval(x, c).sum())(place(P, "rows"))
    assert_same(found, polynomial.polyval(P, polynomial.polyder(c)).sum(0))
