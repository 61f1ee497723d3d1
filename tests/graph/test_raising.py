"""Calls on large arrays whose floating-point errors are exceptions."""

import gc
import warnings
import weakref
from contextlib import suppress

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import distarray as da
from distarray.graph import queue
from distarray.scipy import signal, sparse
from tests.harness import assert_same, line

pytestmark = pytest.mark.host_only

N = 4096 * line().size
RAISING = {
    "errstate": lambda: np.errstate(all="raise"),
    "filter": lambda: warnings.catch_warnings(action="error"),
}


@pytest.fixture(autouse=True)
def _defer_these_sizes(monkeypatch):
    monkeypatch.setattr(queue, "large", 1 << 9)


@pytest.mark.parametrize(
    "statement",
    [
        "u[0] += 1",
        "u[-1, 1:] *= 2",
        "u.reshape(-1)[:5] *= 2",
        "u[np.arange(len(u)) < 5] = 0",
        "u[np.arange(len(u)) == len(u) - 2] = [1, 2, 3]",
    ],
)
def test_a_shortcut_that_only_some_ranks_take_sends_nothing(statement):
    expected, u = np.ones((N, 3)), da.ones((N, 3))
    exec(statement, {"np": np, "u": expected})
    with np.errstate(all="raise"), da.trace_communication() as trace:
        exec(statement, {"np": da, "u": u})
    assert len(set(line()._transport.all_gather_objects(len(trace.events)))) == 1
    assert_same(u, expected)


@pytest.mark.parametrize("raising", RAISING.values(), ids=RAISING)
def test_an_ignored_error_is_not_raised_by_a_later_write(raising):
    def function(a):
        with np.errstate(divide="ignore"):
            inverse = 1 / a
        with raising():
            a += 1
        return a, inverse

    assert_same(function(da.arange(float(N))), function(np.arange(float(N))))


@pytest.mark.parametrize("size", [12, N])
@pytest.mark.parametrize("statement", ["a[:-1] /= b[1:]", "a[1:] /= b[:-1]", "b[1:] /= b[:-1]"])
def test_a_write_is_finished_before_its_error_is_raised(statement, size):
    ours, numpys = ({"a": xp.ones(size), "b": xp.arange(1.0, size + 1) % 5} for xp in (da, np))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=r"^divide by zero"):
        exec(statement, {}, ours)
    with np.errstate(all="ignore"):
        exec(statement, {}, numpys)
    assert_same(list(ours.values()), list(numpys.values()))


def test_a_warning_that_is_an_error_leaves_no_cell_of_a_write_undone():
    ours, numpys = ((xp.ones(N), xp.arange(1.0, N + 1) % 5) for xp in (da, np))
    for a, b in (ours, numpys):
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            a[1:] /= b[:-1]
    assert_same(ours, numpys)


def test_under_raise_all_ranks_also_share_a_warning_that_is_an_error():
    x = da.arange(float(N))
    with RAISING["filter"](), np.errstate(over="raise"), pytest.raises(RuntimeWarning):
        x /= x


def test_a_caught_error_keeps_no_array_alive():
    gc.collect()
    gc.disable()
    try:
        zeros = da.zeros(N)
        alive = weakref.ref(zeros)
        with np.errstate(all="raise"), suppress(FloatingPointError):
            _ = 1 / zeros
        del zeros
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "call",
    [
        "x @ x.T",
        "nn.softmax(x, -1)",
        "nn.layer_norm(x, (200,))",
        "sparse.diags_array(x.ravel()).tocsr() * 10",
        "sparse.csr_array(x).multiply(x)",
        "signal.fftconvolve(x.ravel(), [9.0, 9, 9])",
        "da.linspace(0, 4e38, 1000, dtype='f4')",
    ],
)
def test_all_ranks_raise_what_one_meets(call):
    x = da.ones((200 * line().size, 200))
    x[-1, -1] = 1e308
    # BLAS loses the errors of its other threads.
    with threadpool_limits(1), np.errstate(all="raise"), pytest.raises(FloatingPointError):
        eval(call, {"x": x, "da": da, "nn": da.nn, "sparse": sparse, "signal": signal})


@pytest.mark.parametrize("source", ["x * x", "x.prod()", "x.cumprod()", "x[::-1].prod()"])
def test_all_ranks_raise_what_a_callback_raises_on_one(source):
    def refuse(kind, _flag):
        raise ValueError(kind)

    x = da.ones(12)
    x[:2] = 1e200
    with np.errstate(over="call", call=refuse), pytest.raises(ValueError, match=r"^overflow"):
        eval(source, {"x": x})
    with np.errstate(over="raise", call=refuse), pytest.raises(FloatingPointError):
        eval(source, {"x": x})
