import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, assert_same, place, sample

pytestmark = pytest.mark.host_only


@pytest.fixture(autouse=True)
def _policy():
    with da.config.override(small_bytes=1024):
        yield


def test_creation_goes_by_size_unless_a_place_is_asked_for():
    for make in (da.zeros, da.ones, da.arange, da.random.default_rng(0).random):
        assert type(make(127)) is np.ndarray and type(make(128)) is da.DistArray
        assert type(make(3, placements=da.Shard(0))) is da.DistArray
    assert type(da.array([0.25, 0.5])) is type(da.empty(999, object)) is np.ndarray
    assert_same(da.array([[1.0] * 50] * 9), np.ones((9, 50)))
    with da.config.override(small_bytes=0):
        assert type(da.zeros(3)) is type(da.zeros(3).sum()) is da.DistArray


@pytest.mark.parametrize("layout", LAYOUTS)
def test_small_results_are_numpys_and_large_ones_are_not(layout):
    a = sample(20, 12)
    x = place(a, layout)
    for source in (
        *("x.sum()", "x.max(0)", "x[3, 4]", "x[2] * 2", "-x[:, 1]", "x[[1, 2]]", "x[x > 4]"),
        *("x @ np.ones(12)", "np.std(x, 1)", "np.nonzero(x > 4)[0]", "np.sin(x[:2].T)"),
    ):
        got, expected = eval(source), eval(source, {"np": np, "x": a})
        is_partial = any([isinstance(p, da.Partial) for p in getattr(got, "placements", 0) or ()])
        assert type(got) is type(expected) or is_partial, source
        assert_same(got, expected)
    assert {type(value) for value in x.ravel()} == {np.float64}
    assert type(x + 1) is type(x > 0) is type(x.T) is da.DistArray


@pytest.mark.parametrize("layout", ["rows", "columns", "uneven", "boxes"])
def test_small_views_and_outputs_stay_what_they_are(layout):
    a = sample(20, 12)
    x = place(a, layout)
    for y in (a, x):
        row = y[2]
        assert np.add(row, 1, out=row) is row is np.clip(row, 0, 3, out=row)
        row.reshape(3, 4)[1] = 7
        np.ravel(y[4:6])[13] = 8
        np.split(y, 10)[7][0] = 9
    assert_same(x, a)


def test_a_result_of_objects_is_left_to_numpy():
    a = sample(20, 12)
    assert_same(place(a, "rows").astype(object).astype(float), a)
