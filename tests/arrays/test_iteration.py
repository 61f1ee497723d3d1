"""A loop over a vector gets NumPy's scalars, each as it is when the loop gets there."""

import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, line, place


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i1", "?"])
def test_elements_are_numpys_scalars(layout, dtype):
    plain = (np.arange(700) % 7).astype(dtype)
    if layout == "partial" and dtype == "?":
        pytest.skip("booleans have no partial sums")
    found = list(place(plain, layout))
    assert found == list(plain)
    assert set(map(type, found)) == {plain.dtype.type}


def test_a_long_loop_takes_few_messages():
    x = da.arange(20_000.0)
    with da.trace_communication() as trace:
        assert sum(x) == 199_990_000
    assert len(trace.events) <= 6


@pytest.mark.parametrize("every", [1, 2, 9, 150])
@pytest.mark.parametrize("through", ["x", "x[::-1][::-1]", "x.reshape(3, -1).reshape(-1)"])
def test_a_loop_sees_its_own_writes(every, through):
    def run(x):
        seen, alias = [], eval(through, {"x": x})
        for k, value in enumerate(x):
            seen.append(value)
            if k % every == 0:
                alias[k:] += 1
        return seen

    assert run(da.arange(303.0)) == run(np.arange(303.0))


def test_a_block_that_the_program_holds_may_change_during_the_loop():
    x, seen = da.zeros(40), []
    block = x.to_local()
    for value in x:
        seen.append(value)
        block += 1
    assert seen == list(range(40))


@pytest.mark.skipif(line().size == 1, reason="nothing is fetched ahead")
def test_a_change_to_what_was_fetched_ahead_raises_where_it_lies():
    x = da.zeros(40)
    elements = iter(x)
    next(elements)
    x.to_local()[...] = 1
    if line().rank == 0:
        with pytest.raises(da.StaleViewError, match="before the loop"):
            next(elements)
