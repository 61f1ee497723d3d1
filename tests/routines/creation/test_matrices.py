import numpy as np
import pytest

import distarray as da
from tests.harness import place, sample

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def test_bmat_gathers_and_says_so():
    a = sample(4, 3)
    x = place(a, "rows")
    for arrange in (lambda m: m, lambda m: [m, m], lambda m: [[m, a], [a, m]]):
        with pytest.warns(da.GatherWarning, match="bmat"):
            result = da.bmat(arrange(x))
        assert type(result) is np.matrix and np.array_equal(result, np.bmat(arrange(a)))
    assert np.array_equal(da.bmat("x, a"), np.bmat("a, a"))
