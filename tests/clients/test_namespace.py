"""What the array API standard asks of a namespace, beyond its functions."""

import inspect

import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, place, sample

A = sample(9, 7)


def test_inspection():
    namespace = place(A, "rows").__array_namespace__(api_version=da.__array_api_version__)
    info = namespace.__array_namespace_info__()
    assert info.default_device() == da.zeros(3).device
    assert info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] == da.zeros(3).dtype
    assert list(info.dtypes(kind="complex floating")) == ["complex64", "complex128"]
    assert info.capabilities()["boolean indexing"]
    with pytest.raises(da.DeviceError):
        info.dtypes(device="abacus")


@pytest.mark.parametrize("name", ["arange", "asarray", "eye", "full_like", "linspace", "zeros"])
def test_creation_functions_show_their_keywords(name):
    assert {"dtype", "device", "mesh"} <= set(inspect.signature(getattr(da, name)).parameters)


@pytest.mark.host_only
def test_dlpack_shares_a_replicated_block():
    x = place(A, "replicated")
    assert np.shares_memory(np.from_dlpack(x), x.to_local())


@pytest.mark.parametrize("layout", ["uneven", "owner", "boxes", "partial"])
def test_dlpack_gives_the_whole_of_any_other_array(layout, monkeypatch):
    x = place(A, layout)
    assert_same(np.from_dlpack(x, device="cpu"), A)
    with pytest.raises(BufferError):
        np.from_dlpack(x, copy=False)
    monkeypatch.setattr(da.config, "gather_limit", A.nbytes - 1)
    with pytest.raises(da.GatherLimitError):
        np.from_dlpack(x)


def test_special_offers_only_ufuncs():
    assert isinstance(da.special.erf, np.ufunc)
    assert not hasattr(da.special, "logsumexp")


def test_sorting_takes_descending():
    x = place(np.array([1, 3, 1, 2], np.uint8), "rows")
    assert da.sort(x, descending=True).tolist() == [3, 2, 1, 1]
    assert da.argsort(x, descending=True, stable=True).tolist() == [1, 3, 0, 2]
