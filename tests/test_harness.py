"""The tests' own checks can fail."""

import numpy as np
import pytest

import distarray as da
from tests.harness import Case, check, line, sample


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a.sum(axes=0)", {}, "NumPy rejects this"),
        ("a[9]", {"raises": ValueError}, "NumPy rejects this"),
        ("a[9]", {"may_raise": ValueError}, "NumPy rejects this"),
        ("a[1:]", {"raises": IndexError}, "NumPy raises no IndexError"),
        ("a + isinstance(a, np.ndarray)", {}, "Not equal"),
        ("a + 1", {"moves": 3}, "a gather would pass"),
    ],
)
def test_a_wrong_case_fails(source, options, message):
    with pytest.raises(AssertionError, match=message):
        Case(source, sample(4, 3), **{"moves": 0, **options}).check()


def test_an_error_that_only_numpy_raises_fails():
    source = "a[9 if isinstance(a, np.ndarray) else 0]"
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        Case(source, np.ones(4), moves=1, raises=IndexError).check()


@pytest.mark.skipif(line().size < 3, reason="on two ranks a gather moves little")
def test_a_gather_breaks_the_highest_bound_that_needs_no_reason():
    def gathering(a):
        return a if isinstance(a, np.ndarray) else da.distribute(a.to_numpy(), line())

    with pytest.raises(AssertionError, match="bytes moved"):
        check(lambda a: gathering(a) + 1, sample(600, 8), moves=2.8, layouts=["rows"])
