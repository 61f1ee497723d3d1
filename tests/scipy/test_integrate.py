import numpy as np
import pytest
import scipy.integrate

import distarray as da
from distarray.scipy.integrate import solve_ivp
from tests.harness import assert_same, place, sample

Y0 = sample(24)


def ring(t, y, rate):
    return rate * (np.roll(y, 1) - y) + np.sin(3 * t)


def shrunk(t, y, rate):
    return np.linalg.norm(y) - 7


def wave(t, y, rate):
    return y[3] - y[20]


shrunk.terminal, shrunk.direction = True, -1


def compare(span, y0, layout="rows", **options):
    expected = scipy.integrate.solve_ivp(ring, span, y0, args=(2.0,), **options)
    with da.trace_communication() as trace:
        result = solve_ivp(ring, span, place(y0, layout), args=(2.0,), **options)
    for name in ("t", "y", "t_events", "y_events", "nfev", "status", "message", "success"):
        assert_same(result[name], expected[name], 1e-8)
    assert not result.y._layout.replicated
    assert trace.bytes_received < 200 * result.nfev
    return result, expected


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_the_steps_are_scipys(method):
    result, expected = compare((0, 2), Y0, "uneven", method=method, dense_output=True)
    for t in 0.7, [1.9, 0.1, 0.15]:
        assert_same(result.sol(t), expected.sol(t), 1e-8)


def test_output_times_backwards_and_complex():
    compare((1, 0), Y0 * 1j, t_eval=[1, 0.5, 0.45, 0], atol=np.full(24, 1e-4), first_step=0.9)


def test_events():
    result, _ = compare((0, 9), Y0, "grid", events=[wave, shrunk], t_eval=np.arange(0, 9, 0.1))
    assert result.status == 1


def test_a_blow_up_and_mistakes():
    y0 = place(np.ones(6), "rows")
    assert (
        solve_ivp(lambda t, y: y * np.nan if t else y, (0, 2), y0, first_step=1e-300).status == -1
    )
    for options in {"t_eval": [3]}, {"atol": -1}, {"max_step": 0}, {"atol": np.ones(2)}:
        with pytest.raises(ValueError):
            solve_ivp(lambda t, y: y, (0, 2), y0, **options)
