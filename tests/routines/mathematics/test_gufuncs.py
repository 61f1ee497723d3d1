import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, check, line, sample


def test_generalised_ufunc_needs_its_core_axes_whole():
    determinant = np.linalg._umath_linalg.det
    check(determinant, sample(8, 3, 3), moves=1, rtol=1e-10)
    with pytest.warns(da.GatherWarning):
        result = determinant(da.distribute(sample(4, 4), line()))
    assert_same(result, determinant(sample(4, 4)))
