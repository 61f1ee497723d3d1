import numpy as np
import pytest

import distarray as da
from tests.harness import Case, cases, check, sample

A, CUBE = sample(9, 7), sample(5, 4, 6, dtype=complex)
FEW = ["uneven", "grid", "partial"]


def norm(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, **options})


@pytest.mark.parametrize("order", [None, 0, 1, -1, 2, -2, 3, 0.5, np.inf, -np.inf, "fro"])
def test_of_vectors(order):
    def norms(a):
        return np.linalg.norm(a, order, 0), np.linalg.vector_norm(a, ord=order, keepdims=True)

    check(norms, A, moves=0, small=True, layouts=FEW, raises=ValueError if order == "fro" else None)


@pytest.mark.parametrize("order", [None, 1, -1, 2, -2, 3, np.inf, -np.inf, "fro", "nuc"])
def test_of_matrices(order):
    def norms(a):
        return np.linalg.norm(a, order, (2, 0), True), np.linalg.matrix_norm(a, ord=order)

    check(norms, CUBE, moves=2, small=True, layouts=FEW, raises=ValueError if order == 3 else None)


@cases(
    norm("(np.linalg.norm(a), np.linalg.norm(a, axis=-1), np.linalg.norm(a[0], 1))", A, moves=1),
    norm("(np.linalg.norm(a), np.linalg.vector_norm(a, axis=(0, 2)))", CUBE.astype("c8")),
    norm("np.linalg.norm(a)", np.full(9, 100, "i1")),
    norm("(np.linalg.norm(a[:0]), np.linalg.norm(a[:0], np.inf))", sample(9)),
    norm("np.linalg.norm(a)", sample()),
    norm("(np.linalg.norm(a, keepdims=True), np.linalg.norm(a, np.inf, 1))", A, moves=1),
    norm("np.linalg.norm(a, 1)", CUBE, raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.host_only
@pytest.mark.parametrize("options", [{}, {"keepdims": True}])
def test_a_norm_tells_of_overflow(options):
    x = da.full((6, 2), 1e200)
    with pytest.warns(RuntimeWarning, match="overflow encountered in dot"):
        assert np.linalg.norm(x, **options) == np.inf
    with np.errstate(over="raise"):
        with pytest.raises(FloatingPointError):
            np.linalg.norm(x, **options)
        assert np.linalg.norm(da.full(6, np.inf), **options) == np.inf
