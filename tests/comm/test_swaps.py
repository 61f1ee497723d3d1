"""Halos travel in buffers that are used again, but only once nothing needs what they hold."""

import gc

import numpy as np
import pytest

import distarray as da
from distarray.backends.host import HOST
from distarray.comm import requests
from distarray.comm.requests import arrivals
from distarray.comm.swaps import Strip, Swap
from distarray.graph import queue
from tests.harness import assert_same, line

pytestmark = [pytest.mark.host_only, pytest.mark.skipif(line().size == 1, reason="needs peers")]

RANK, SIZE = line().rank, line().size
BEFORE = (RANK - 1) % SIZE


def ring(dtype="f8", shape=(2, 3)):
    going, coming = ([Strip(k, shape, np.dtype(dtype))] for k in ((RANK + 1) % SIZE, BEFORE))
    return Swap(line()._transport, going, coming, HOST)


def test_a_buffer_is_used_again_once_no_view_of_it_is_left():
    swap = ring()
    row = swap.start([np.full((2, 3), RANK + 10.0)], True)[0][1]
    second = swap.start([np.full((2, 3), RANK + 20.0)], True)[0].tolist()
    assert (row.tolist(), second) == ([BEFORE + 10] * 3, [[BEFORE + 20] * 3] * 2)
    first = id(row.base)
    del row
    assert id(swap.start([np.zeros((2, 3))], True)[0]) == first


def test_exchanges_that_are_still_travelling_have_buffers_of_their_own():
    swap, source = ring(), np.empty((3, 2)).T
    for step in range(5):
        source[...] = 10 * step + RANK
        swap.start([source], False)
    places = [entry[3][0] for entry in arrivals.pending[-5:]]
    arrivals.wait()
    assert [place[1, 2] for place in places] == [10 * step + BEFORE for step in range(5)]


@pytest.mark.parametrize("dtype", ["M8[s]", "U3", "?", ">i2", "i1, f4"])
def test_strips_may_have_any_dtype(dtype):
    values = [np.full((2, 3), k % 2).astype(dtype) for k in (RANK, BEFORE)]
    assert ring(dtype).start([values[0]], True)[0].tobytes() == values[1].tobytes()


def test_requests_outlive_their_plan_until_they_have_arrived():
    (place,) = ring().start([np.full((2, 3), RANK + 1.0)], False)
    gc.collect()
    ring().start([np.zeros((2, 3))], True)
    assert (place == BEFORE + 1).all()
    spent = list(requests._spent)
    ring().start([np.zeros((2, 3))], True)
    assert len(spent) == 4
    assert not any(spent)


def test_results_that_wait_keep_the_halos_of_their_own_step(monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    frames = np.random.default_rng(0).random((6, 8 * SIZE, 5))
    steps = [x[1:] - x[:-1] for x in map(da.distribute, frames)]
    assert_same(steps, list(frames[:, 1:] - frames[:, :-1]), rtol=0)
