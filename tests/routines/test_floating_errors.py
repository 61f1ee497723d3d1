"""All ranks report the floating-point errors that NumPy does, wherever the values lie."""

import warnings

import numpy as np
import pytest
import scipy.ndimage

import distarray as da
from distarray.scipy import ndimage
from tests.harness import LAYOUTS, assert_same, check, line, place

pytestmark = pytest.mark.host_only


def far_apart(first, last, *columns, dtype=float):
    """Ones, but for the two ends of the last column."""
    a = np.ones((12, *columns), dtype)
    a.reshape(12, -1)[[0, -1], -1] = first, last
    return a


def error_of(source, xp, a):
    try:
        with np.errstate(all="raise"):
            eval(source, {"np": xp, "a": a})
    except FloatingPointError as error:
        return str(error).partition(" encountered")[0]
    return None


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "partial"])
@pytest.mark.parametrize("dtype", [float, complex, ">f8"])
@pytest.mark.parametrize("ends", [(1e308, 1e308), (np.inf, -np.inf), (np.inf, 1), (np.nan, 1)])
def test_all_ranks_raise_as_numpy_does(ends, dtype, layout):
    a = far_apart(*ends, 4, dtype=dtype)
    x = place(a, layout)
    sums = ["a.sum()", "a.sum(0)", "a[:, -1].sum()", "np.nansum(a, 0)", "np.einsum('ij->j', a)"]
    for source in sums:
        assert error_of(source, da, x) == error_of(source, np, a), source


@pytest.mark.parametrize(
    ("source", "a"),
    [
        ("a.sum()", far_apart(1e308, 1e308)),
        ("a.sum()", far_apart(3e38, 3e38, dtype="f4")),
        ("a.sum()", far_apart(np.inf, -np.inf)),
        ("a.sum()", far_apart(np.inf, np.nan)),
        ("a.sum(0)", far_apart(1e308, 1e308, 20_000)),
        ("a.sum(0)", far_apart(*[np.finfo("g").max] * 2, 20_000, dtype="g")),
        ("a.sum()", far_apart(*[np.finfo("g").max] * 2, dtype="g")),
        ("a.mean()", far_apart(1e308, 1e308)),
        ("a.prod()", far_apart(1e200, 1e200)),
        ("a.prod()", far_apart(np.inf, 0)),
        ("a @ a", far_apart(1e154, 1e154)),
        ("np.dot(a, a)", far_apart(1e154, 1e154)),
        ("np.vdot(a, a)", far_apart(1e154, 1e154)),
        ("np.linalg.norm(a)", far_apart(1e154, 1e154)),
    ],
)
def test_all_ranks_warn_when_parts_are_combined(source, a):
    def messages(x):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = eval(source, {"np": np, "a": x})
        return result, {str(warning.message) for warning in caught}

    (result, ours), (expected, numpys) = messages(place(a, "rows")), messages(a)
    assert_same(result, expected)
    if "prod" in source:  # A running product warns on the rank that is multiplying.
        ours = set().union(*line().collective.all_gather_objects(ours))
    assert ours == numpys


def test_all_ranks_raise_when_a_reduce_scatter_overflows():
    part = far_apart(1, 1e308 if line().size > 1 else 1)
    x = da.DistArray.from_local(part, line(), [da.Partial()], shape=part.shape)
    expected = "overflow" if line().size > 1 else None
    assert error_of("a.redistribute([np.Shard(0)])", da, x) == expected


@pytest.mark.parametrize(
    "source",
    [
        "np.arange(0, 1e5, 100, dtype='f2')",
        "np.arange(0, 5e38, 1e37, dtype='f4')",
        "np.indices((70000,), 'f2')",
        "np.linspace(0, np.inf, 12, endpoint=False)",
        "np.pad(a, 2, 'linear_ramp')",
        "np.nanvar(a)",
        "np.nanstd(a, 0)",
    ],
)
def test_an_error_that_one_rank_meets(source):
    a = far_apart(1, np.inf)
    assert error_of(source, da, place(a, "rows")) == error_of(source, np, a)


def test_nanvar_of_an_empty_slice_is_no_floating_point_error():
    x = place(np.full((12, 2), [np.nan, 1]), "rows")
    with np.errstate(all="raise"), pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        assert_same(np.nanvar(x, 0), np.array([np.nan, 0]))


@pytest.mark.parametrize("ends", [(1e200, 1e200), (1e200 + 1e200j, 1e200), (2, np.inf)])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("rows", [[0, 11], [0, 1, 11], [0, 3, 8]])
def test_a_complex_product_skips_what_is_masked(ends, axis, rows):
    a, mask = np.full((12, 3), 1 + 1j), np.zeros((12, 3), bool)
    a[[0, rows[-1]], 1], mask[rows, :2] = ends, True

    def parts(a, mask):
        products = np.prod(a, axis, where=mask), np.prod(a[:, 1], where=mask[:, 1]), a.prod(axis)
        return [part.copy() for each in products for part in (each.real, each.imag)]

    check(parts, a, mask, moves=2, small=True)


@pytest.mark.parametrize("entry", [np.inf, complex(0, -np.inf), complex(np.inf, np.nan), 1e200j])
def test_the_norm_of_a_complex_vector_that_is_not_finite(entry):
    a = far_apart(1j, entry, dtype=complex)
    with np.errstate(all="ignore"):
        assert_same(np.linalg.norm(place(a, "rows")), np.linalg.norm(a))


@pytest.mark.parametrize("ends", [(1e308, 1e308), (np.inf, -np.inf)])
def test_sums_over_regions_report_nothing_as_in_scipy(ends):
    a, labels = far_apart(*ends), np.ones(12, int)
    with np.errstate(all="raise"):
        total = ndimage.sum_labels(place(a, "rows"), labels, [1])
    assert_same(total, scipy.ndimage.sum_labels(a, labels, [1]))
