"""Errors that one rank sees are raised on all, and the job goes on."""

import threading
import warnings

import numpy as np
import pytest

import distarray as da
from distarray.comm.agreement import from_all, from_root, together
from tests.harness import line


@pytest.fixture(autouse=True)
def _the_job_goes_on():
    yield
    assert da.arange(10).sum() == 45
    assert len(set(line().collective.all_gather_objects(line()._transport.awaited))) == 1


def on_last_rank(action):
    return action() if line().rank == line().size - 1 else None


def throw(error):
    raise error


def by_together(compute):
    with together(line()._transport):
        on_last_rank(compute)


WAYS = [
    by_together,
    lambda compute: from_root(line()._transport, compute, line().size - 1),
    lambda compute: from_all(line()._transport, lambda: on_last_rank(compute)),
]


class TwoArguments(KeyError):
    """Pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: FileNotFoundError(2, "the cause", "a.npy"), FileNotFoundError),
        (lambda: np.linalg.LinAlgError("the cause"), np.linalg.LinAlgError),
        (lambda: TwoArguments("the cause", "more"), TwoArguments),
        (lambda: type("Local", (ValueError,), {})("the cause"), ValueError),
        (lambda: IndexError("the cause", threading.Lock()), IndexError),
    ],
)
def test_every_rank_can_catch_the_type_that_one_raised(way, make, kind):
    with pytest.raises(kind, match="the cause"):
        way(lambda: throw(make()))


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_result_that_cannot_be_pickled_raises_everywhere(way):
    if line().size == 1:
        pytest.skip("nothing is pickled")
    with pytest.raises(Exception, match="cannot send"):
        way(threading.Lock)


def test_a_bad_index_that_one_rank_holds():
    with pytest.raises(IndexError):
        da.arange(8)[da.array([0, 1, 2, 8])]


def test_a_singular_matrix_that_one_rank_holds():
    stack = np.stack([np.eye(2)] * 7 + [np.zeros((2, 2))])
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(da.distribute(stack))


def test_an_unreadable_file():
    with pytest.raises(FileNotFoundError):
        da.load("no such file.npy")


def test_a_gather_warning_that_is_an_error():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(da.GatherWarning):
            da.arrays.dispatch.call(lambda whole: whole, da.arange(8))
