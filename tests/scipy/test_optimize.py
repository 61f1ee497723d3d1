import numpy as np
import pytest
import scipy.optimize

import distarray as da
from distarray.autodiff import value_and_grad
from distarray.scipy import optimize
from tests.harness import assert_same, line, place, sample

TIGHT = {"ftol": 1e-15, "gtol": 1e-9}


def valley(x):
    """Rosenbrock's function and its gradient."""
    rise, gradient = x[1:] - x[:-1] ** 2, np.zeros_like(x)
    gradient[1:] = 200 * rise
    gradient[:-1] += -400 * x[:-1] * rise - 2 * (1 - x[:-1])
    return (100 * rise**2 + (1 - x[:-1]) ** 2).sum(), gradient


def membrane(u, load):
    return (np.diff(u, axis=0) ** 2).sum() + (np.diff(u) ** 2).sum() + (u * (u / 9 - load)).sum()


@pytest.mark.parametrize(
    "bounds", [None, [(-2, 0.7)] * 7 + [(None, None)], scipy.optimize.Bounds(1.2, np.inf)]
)
def test_the_minimum_is_scipys_for_about_as_many_evaluations(bounds):
    options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": TIGHT}
    expected = scipy.optimize.minimize(valley, np.zeros(8), **options)
    with da.config.override(gather_limit=0):
        found = optimize.minimize(valley, place(np.zeros(8), "uneven"), **options)
    assert type(found) is type(expected) and set(found) == set(expected) and found.success
    np.testing.assert_allclose(found.x.to_numpy(), expected.x, atol=1e-5)
    assert found.nfev <= 1.5 * expected.nfev + 5


@pytest.mark.parametrize("layout", ["grid", "boxes", "half"])
def test_a_field_with_many_active_bounds(layout):
    load, ceiling, both = sample(9, 8), abs(sample(9, 8, seed=1)) / 3, value_and_grad(membrane)
    expected = scipy.optimize.minimize(
        lambda u: (lambda value, slope: (value, slope.ravel()))(*both(u.reshape(9, 8), load)),
        np.zeros(72),
        jac=True,
        bounds=scipy.optimize.Bounds(-0.3, ceiling.ravel()),
        options=TIGHT,
    )
    start, bounds = place(np.zeros((9, 8)), layout), optimize.Bounds(-0.3, place(ceiling, "rows"))
    found = optimize.minimize(both, start, (load,), jac=True, bounds=bounds, options=TIGHT)
    assert found.x._layout is start._layout and not start.any()
    np.testing.assert_allclose(found.x.to_numpy().ravel(), expected.x, atol=1e-6)
    assert found.nfev <= 1.5 * expected.nfev + 5


def test_an_iteration_takes_a_few_small_all_reduces():
    scales = place(np.logspace(0, 3, 4000), "rows")
    with da.trace_communication() as trace:
        found = optimize.minimize(
            lambda x: (scales * x * x).sum(),
            place(np.ones(4000), "rows"),
            jac=lambda x: 2 * scales * x,
            options={"maxiter": 15, "maxcor": 4},
        )
    assert (found.nit, found.status, found.success) == (15, 1, False)
    assert len(trace.events) <= 5 * found.nit + 2 * found.nfev
    assert trace.bytes_received < 1000 * found.nit
    assert (found.jac @ (found.hess_inv @ found.jac)) > 0


def test_callbacks():
    seen = []

    def stop(intermediate_result):
        seen.append(intermediate_result.fun)
        if len(seen) == 3:
            raise StopIteration

    start = place(np.zeros(8), "rows")
    found = optimize.minimize(valley, start, jac=True, callback=stop)
    assert (found.status, found.nit, found.fun) == (99, 3, min(seen))
    found = optimize.minimize(valley, start, jac=True, callback=seen.append, options={"maxiter": 2})
    assert_same(seen[-1], found.x.to_numpy())


@np.errstate(all="ignore")
def test_steps_into_nan_are_shortened_and_a_wrong_gradient_is_no_success():
    start = place(np.full(6, 0.2), "rows")
    found = optimize.minimize(lambda x: ((x * 50 - np.log(x)).sum(), 50 - 1 / x), start, jac=True)
    assert found.success and np.allclose(found.x, 0.02, atol=1e-5)
    assert optimize.minimize(lambda x: ((x * x).sum(), -x), start, jac=True).status == 2
    assert optimize.minimize(lambda x: (np.nan, 0 * x), start, jac=True).status == 2


def test_mistakes():
    start = place(np.zeros(8), "rows")
    for bounds, cause in ([(1, 0)] * 8, "upper bound"), ([(0, 1)] * 3, "number of bounds"):
        with pytest.raises(ValueError, match=cause):
            optimize.minimize(valley, start, jac=True, bounds=bounds)


@pytest.mark.skipif(line().size == 1, reason="one rank gathers nothing")
def test_other_methods_gather():
    with pytest.warns(da.GatherWarning, match="minimize"):
        found = optimize.minimize(valley, place(np.zeros(4), "rows"), jac=True, method="BFGS")
    assert np.allclose(found.x, 1, atol=1e-4)
