import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line, place, sample

A = sample(4, 3)


def test_nditer_visits_in_numpys_order():
    visited = [float(v) for v in da.nditer(place(A, "rows")[::-1].T)]
    assert visited == [float(v) for v in np.nditer(A[::-1].T)]


@pytest.mark.parametrize("layout", ["rows", "grid", "replicated"])
def test_nditer_writes_through(layout):
    def program(xp, x):
        for k, (row, v) in enumerate(xp.nditer([A[:, 0], x.T], [], [["readonly"], ["readwrite"]])):
            v[...] = k * v + row
        with xp.nditer(x, ["multi_index"], ["readwrite"]) as it:
            while not it.finished:
                it[0] += it.multi_index[1]
                it.iternext()
        return x

    assert_same(program(da, place(A, layout)), program(np, A.copy()))


@pytest.mark.skipif(line().size == 1, reason="one rank holds the whole array")
def test_ndenumerate_sees_what_the_loop_writes():
    x, expected = place(A, "rows"), A.copy()
    for xp, array in ((da, x), (np, expected)):
        for (i, j), value in xp.ndenumerate(array[:-1]):
            array[i + 1, j] += value
    assert_same(x, expected)


def test_nditer_refuses_writes_that_would_be_lost():
    with pytest.raises(da.UnsupportedError, match="external_loop"):
        da.nditer(da.arange(6), ["external_loop"], ["readwrite"])
