"""The namespace's functions on a list of arrays."""

import inspect
import pickle

import numpy as np
import pytest

import distarray as da
from distarray.arrays.lists import TAKE_LISTS
from tests.harness import assert_same, place, sample

A, B = sample(9, 7), sample(9, 7)[::-1] + 1
ARGUMENTS = {
    **dict.fromkeys(["percentile", "quantile", "nanpercentile", "nanquantile"], (0.3, 0)),
    **dict.fromkeys(["transpose", "ravel", "squeeze", "unique", "diff"], ()),
    **dict.fromkeys(["moveaxis", "swapaxes"], (0, -1)),
    "permute_dims": ((1, 0, 2),),
    "reshape": ((2, -1),),
}


@pytest.mark.parametrize("name", sorted(TAKE_LISTS - {"cov", "corrcoef"}))
def test_a_list_is_stacked_and_not_gathered(name, monkeypatch):
    x, y, rest = place(A, "rows"), place(B, "rows"), ARGUMENTS.get(name, (0,))
    with monkeypatch.context() as patch:
        patch.setattr(da.config, "gather_limit", A.nbytes - 1)
        found = getattr(da, name)([x, y], *rest)
    assert isinstance(found, da.DistArray)
    assert_same(found, getattr(np, name)([A, B], *rest))


def test_lists_may_be_nested_or_hold_plain_arrays():
    x, y = place(A, "rows"), place(B, "columns")
    assert_same(da.linalg.norm((x, B), axis=0), np.linalg.norm((A, B), axis=0))
    assert_same(da.max([[x, y], [y, A]], axis=(0, 1)), np.maximum(A, B))
    assert_same(da.corrcoef([x[:, 0], x[:, 1]]), np.corrcoef([A[:, 0], A[:, 1]]))
    assert_same(da.transpose(np.nonzero(x > 0.5)), np.argwhere(A > 0.5))


def test_a_list_of_numbers_gives_numpys_own_number():
    x = place(A, "rows")
    assert type(da.mean([x.sum(), x.max()])) is type(da.mean([1, 2])) is np.float64


def test_they_pass_for_numpys_own():
    assert {np.std: "found"}[da.std] == {da.std: "found"}[np.std] == "found"
    assert da.std == pickle.loads(pickle.dumps(da.std)) != da.var
    assert inspect.signature(da.std) == inspect.signature(np.std)


def test_a_list_with_other_items_is_left_to_numpy():
    x, masked = place(A[0], "rows"), np.ma.masked_less(B[0], 0)
    assert_same(da.mean([x, masked], 0), np.mean([A[0], masked], 0))
    assert da.transpose([x, [None] * 7]).tolist() == np.transpose([A[0], [None] * 7]).tolist()


def test_numba_compiles_them():
    numba = pytest.importorskip("numba")
    assert numba.njit(lambda a: da.sum(a) + da.max(a))(np.arange(4.0)) == 9
