import pickle
from importlib import import_module

import numpy as np
import pytest
import scipy
import scipy.ndimage
import scipy.stats

import distarray as da
from tests.harness import assert_same, place, sample

MODULES = "fft integrate interpolate io linalg ndimage signal signal.windows sparse sparse.linalg"
MODULES += " sparse.csgraph spatial spatial.distance special stats optimize linalg.lapack"


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODULES.split())
def test_every_name_resolves(name):
    ours, theirs = import_module(f"distarray.scipy.{name}"), import_module(f"scipy.{name}")
    assert [each for each in theirs.__all__ if not hasattr(ours, each)] == []
    assert ours.__all__ == theirs.__all__


def test_attributes_imports_and_mistakes():
    from distarray.scipy.stats import norm, zscore

    assert da.scipy.stats.zscore is zscore and norm is scipy.stats.norm
    assert da.scipy.__version__ == scipy.__version__
    assert pickle.loads(pickle.dumps(zscore)) is zscore
    with pytest.raises(ModuleNotFoundError):
        import_module("distarray.scipy.nothing")
    with pytest.raises(AttributeError):
        _ = da.scipy.stats.nothing


def test_plain_arguments_go_straight_to_scipy():
    with da.forbid_communication():
        assert type(da.scipy.ndimage.gaussian_filter(sample(5, 4), 1)) is np.ndarray
        replicated = da.scipy.stats.zscore(place(sample(5, 4), "replicated"))
    assert_same(replicated, scipy.stats.zscore(sample(5, 4)))


@pytest.mark.parametrize("layout", ["rows", "boxes", "replicated"])
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_the_gather_writes_outputs_back(layout):
    a = sample(6, 5)
    x, out = place(a, "columns"), place(np.zeros((6, 5)), layout)
    with pytest.warns(da.GatherWarning, match="shift"):
        assert da.scipy.ndimage.shift(x, 0.5, out) is out
    assert_same(out, scipy.ndimage.shift(a, 0.5))
    da.scipy.ndimage.distance_transform_edt(x > 0, distances=out)
    assert_same(out, scipy.ndimage.distance_transform_edt(a > 0))


def test_the_gather_has_the_usual_limit():
    with da.config.override(gather_limit=10), pytest.raises(da.GatherLimitError, match="skew"):
        da.scipy.stats.skew(place(sample(6), "rows"))
