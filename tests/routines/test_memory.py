"""The memory benchmark's operations keep to their bounds, and are right when done in rounds."""

import numpy as np
import pytest

import distarray as da
from benchmarks import memory
from tests.harness import assert_same, line, place, sample

ELEMENTS = 60_000
BOUNDS = {"rfft": 5, "irfft": 5, "fft of a prime length": 11, "polyfit of degree 3": 16}


def _marked(names):
    often = ("on one rank", "in columns", "two keys", "unique_all, repeats", "equal keys")
    return [
        name if name.endswith(often) else pytest.param(name, marks=pytest.mark.thorough)
        for name in names
    ]


@pytest.fixture(scope="module")
def operands():
    return memory.Operands(ELEMENTS)


@pytest.mark.host_only
@pytest.mark.parametrize("name", _marked(memory.WORK))
def test_peak(operands, name):
    bound = BOUNDS.get(name, 4)
    assert memory.peak(memory.WORK[name], operands) <= bound + 0.3  # Python's own objects.


@pytest.mark.parametrize("name", _marked([name for name in memory.WORK if "half" not in name]))
def test_values(operands, name):
    code = compile(memory.WORK[name].replace("argsort(low", "argsort(low, stable=True"), "", "eval")
    ours = {k: getattr(operands, k).copy() for k in code.co_names if k in vars(memory.Operands)}
    theirs = {k: x.to_numpy() for k, x in ours.items()}
    assert_same(eval(code, {"np": np, **ours}), eval(code, {"np": np, **theirs}))
    assert_same(list(ours.values()), list(theirs.values()))


@pytest.mark.parametrize("layout", ["rows", "uneven", "reversed", "grid"])
def test_a_repeated_index_is_sent_once(layout):
    table, values = sample(40_000, 4), sample(30_000, 4, seed=1)
    tokens = np.where(sample(30_000, dtype=int) > 38, np.arange(30_000), 39_999)
    x, i, v = da.distribute(table), place(tokens, layout), place(values, "rows")
    with da.trace_communication() as trace:
        found = x[i]
    assert_same(found, table[tokens])
    assert layout == "grid" or trace.bytes_sent < values.nbytes / 20
    with da.trace_communication() as trace:
        x[i] = v
    table[tokens] = values
    assert_same(x, table)
    assert layout != "rows" or trace.bytes_sent < values.nbytes / 20


@pytest.mark.parametrize("layout", ["rows", "replicated"])
def test_interp_at_the_edges_of_blocks(layout):
    knots = np.repeat(np.arange(20_001.0), 2)[:-1]
    heights = sample(len(knots), dtype=complex)
    edges = np.linspace(0, 20_000, 13).round()
    points = np.concatenate([edges - 0.5, edges, edges + 0.5, [np.nan, np.inf, -np.inf]])
    found = np.interp(place(points, layout), place(knots, "uneven"), place(heights, "rows"), 7, 8)
    assert_same(found, np.interp(points, knots, heights, 7, 8))


@pytest.mark.parametrize("source", ["a.T @ a", "np.dot(a.T, a)", "np.einsum('ij,ik', a, a)"])
def test_a_product_above_the_gather_limit_is_sharded(source):
    a = sample(6, 160)
    x = place(a, "rows")
    assert eval(source, {"np": np, "a": x}).placements == (da.Replicate(),)
    with da.config.override(gather_limit=100_000):
        product = eval(source, {"np": np, "a": x})
    assert_same(product, a.T @ a)
    assert product.local_nbytes <= product.nbytes / line().size + 160 * 8
