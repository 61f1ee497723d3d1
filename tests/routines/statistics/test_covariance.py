import numpy as np

import distarray as da
from tests.harness import Case, assert_same, cases, line, place, sample

A, V, W = sample(40, 3), sample(40), sample(40, seed=1)
FEW = ["rows", "grid", "partial"]


def matrix(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, "layouts": FEW, **options})


@cases(
    matrix("(np.cov(a, rowvar=False), np.corrcoef(a.T))", A, moves=1, layouts=None),
    matrix("(np.cov(a.T, bias=True), np.cov(a.T, ddof=3))", A),
    matrix("(np.cov(a), np.corrcoef(a))", sample(8, 5, dtype=complex), moves=1),
    matrix("(np.cov(a), np.corrcoef(a), np.cov(a, dtype='f4'))", V),
    matrix("(np.cov(a, b), np.corrcoef(a, b, rowvar=False))", V, W),
    matrix("np.cov(a, b, rowvar=False)", A, V),
    matrix("np.cov(a.T, fweights=b, aweights=c)", A, sample(40, dtype="u1"), abs(W)),
    matrix("(np.cov(a.T, fweights=b), np.cov(a.T, aweights=b))", A, np.arange(40)),
    matrix("np.cov(a.T, aweights=b)", A, W, raises=ValueError),
    matrix("np.cov(a.T, fweights=b)", A, abs(W), raises=TypeError),
    matrix("np.cov(a[:1], rowvar=False)", A),
)
def test_against_numpy(case):
    case.check()


def test_the_samples_of_a_few_variables_move_once():
    a, weights = sample(2 * line().size, 70_000), sample(70_000) ** 2
    x = place(a, "rows")
    with da.trace_communication() as trace:
        found = np.cov(x)
    assert_same((found, np.cov(x, aweights=weights)), (np.cov(a), np.cov(a, aweights=weights)))
    assert trace.bytes_received < 0.9 * x.local_nbytes
