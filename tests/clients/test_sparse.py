"""Distributed arrays as the operands of SciPy's own sparse matrices."""

import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same

sparse = pytest.importorskip("scipy.sparse")


@pytest.mark.parametrize("form", ["csr_matrix", "coo_array", "dok_array"])
@pytest.mark.parametrize("source", ["x + A", "A - x", "x == A", "A != x", "x.max() * A", "A / x"])
def test_operators_mean_what_they_do_with_numpys_arrays(form, source):
    names = {"A": getattr(sparse, form)(np.eye(3))}
    expected, found = (
        eval(source, names | {"x": xp.arange(1, 10).reshape(3, 3)}) for xp in (np, da)
    )
    assert type(found) is type(expected)
    assert_same(*[sparse.coo_array(each).toarray() for each in (found, expected)])
