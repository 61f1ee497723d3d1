import numpy as np
import pytest

from tests.harness import Case, assert_same, cases, line, place, sample

A = sample(7, 5)


@cases(
    Case("(np.tril(a), np.triu(a, -2), np.tril(a > 0, 1), np.triu(a[None] / 0))", A, moves=0),
    Case("(np.tril(a), np.vander(a), np.vander(a, 3, True))", sample(6, dtype="i2"), moves=0),
    Case("np.vander(a)", A, moves=0, layouts=["rows"], raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("layout", ["rows", "columns", "grid"])
@pytest.mark.parametrize("shape", [(41, 23), (2, 19, 37)])
def test_triangles_in_several_bands(shape, layout, monkeypatch):
    monkeypatch.setattr(type(line()._backend), "tile_elements", 64)
    x = place(a := sample(*shape), layout)
    for k in (-(10**30), -30, -1, 0, 4, 22, 99):
        near = min(max(k, -99), 99)
        assert_same((np.tril(x, k), np.triu(x, k)), (np.tril(a, near), np.triu(a, near)))
