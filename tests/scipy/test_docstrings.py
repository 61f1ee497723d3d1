import doctest

import numpy as np
import pytest

import distarray as da
from distarray.scipy import interpolate, sparse
from distarray.scipy.sparse import linalg
from distarray.scipy.sparse.matrices import SparseArray

OURS = [da.scipy, SparseArray, sparse.from_local, interpolate.RegularGridInterpolator]
OURS += [linalg.LinearOperator, linalg.jacobi, linalg.block_jacobi]


@pytest.mark.parametrize("value", OURS, ids=lambda value: value.__name__)
def test_the_example_runs(value):
    names = {"da": da, "np": np}
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, value.__name__, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed
