"""Run another library's code on sharded and on NumPy data, and compare."""

import numpy as np

import distarray as da
from tests.harness import assert_same, line, place

_RNG = np.random.default_rng(0)
X = _RNG.random((2000, 6)) * np.arange(1, 7)
Y = X @ np.arange(6.0) + _RNG.random(2000)


def compare(source, names, *, moves=0.15, unwrap=lambda result: result):
    """Evaluate `source` over x, y and `names`. A rank may receive `moves` times its share of x."""
    expected = unwrap(eval(source, {**names, "x": X.copy(), "y": Y.copy()}))
    placed = {"x": place(X, "rows"), "y": place(Y, "rows")}
    with da.trace_communication() as trace:
        result = unwrap(eval(source, {**names, **placed}))
    assert trace.bytes_received <= moves * X.nbytes / line().size, str(trace)
    if isinstance(expected, float):
        np.testing.assert_allclose(float(result), expected, 1e-8)
        return
    assert isinstance(result, da.DistArray)
    if result.size >= len(X) and line().size > 1:
        assert not result._layout.replicated, "the result is not distributed"
    assert_same(result, expected, 1e-7)
