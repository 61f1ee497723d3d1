"""float16 and bfloat16 accumulate in float32, and round once."""

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line, place, plane, sample

NARROW = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
LAYOUTS = ["rows", "columns", "uneven", "replicated", "boxes"]

# Each half of a column overflows float16, and the small terms vanish beside either.
TALL = np.tile([[40960.0], [40960], [3], [-40960], [-40960], [1]], (1, 4))
ONES = np.ones((2600, 2))

CALLS = [
    ("a.sum()", TALL),
    ("a.sum(0, keepdims=True)", ONES),
    ("np.add.reduce(a, 0, a.dtype)", ONES),
    ("np.add.reduceat(a, [0, 2500])", ONES),
    ("np.subtract.reduce(a, 0)", ONES),
    ("np.polyval(a[:, 0], a[0])", ONES),
    ("np.cov(a.T, dtype=a.dtype)", ONES * np.arange(2600)[:, None] % 2),
    ("np.histogram(np.zeros(2600), [0, 1], weights=a[:, 0])[0]", ONES),
    ("a.mean(0)", TALL),
    ("np.nanmean(a, 0)", TALL),
    ("np.nansum(a, 0)", ONES),
    ("a.std(0)", TALL),
    ("np.nanstd(a, 0)", TALL),
    ("np.average(a, 0, a, returned=True)", ONES),
    ("a.cumsum(0)", ONES),
    ("np.cumulative_sum(a, axis=0, include_initial=True)", ONES),
    ("a.prod(0)", np.array([[1024.0], [1024], [1 / 1024], [1 / 1024]])),
    ("np.trace(a)", np.diag(TALL[:, 0])),
    ("np.trapezoid(a, axis=0)", ONES),
    ("a[:, 0] @ np.ones(6, a.dtype)", TALL),
    ("np.ones((3, 6), a.dtype) @ a", TALL),
    ("np.vecdot(a, np.ones_like(a), axis=0)", TALL),
    ("np.dot(a.T, np.ones_like(a))", TALL),
    ("np.vdot(a, np.ones_like(a))", TALL),
    ("np.tensordot(a, np.ones_like(a))", TALL),
    ("np.linalg.multi_dot([a.T, np.ones_like(a), np.eye(4, dtype=a.dtype)])", TALL),
    ("np.convolve(a[:, 0], np.ones(6, a.dtype), 'valid')", TALL),
    ("np.linalg.norm(a / 8, axis=0)", TALL),
    ("a.sum(0, None, np.zeros(4, a.dtype))", TALL),
    ("a.sum(0, out=np.zeros(2))", ONES + 1 / 8),
    ("a.T @ a", np.tile(ONES, (16, 2)) / 8),
]


def _rounded(wide, like):
    if isinstance(wide, tuple):
        return tuple(map(_rounded, wide, like))
    return np.asarray(wide).astype(like.dtype)


def _assert_equal(got, expected):
    for x, a in zip(got, expected) if isinstance(expected, tuple) else [(got, expected)]:
        assert x.dtype == a.dtype
        assert_same(da.to_numpy(x).astype(float), a.astype(float), rtol=1e-6)


@NARROW
@pytest.mark.parametrize(("source", "values"), CALLS, ids=[source for source, _ in CALLS])
def test_the_result_is_the_wide_one_rounded_to_numpys_dtype(source, values, dtype):
    def call(a):
        return eval(source, {"np": np, "a": a})

    with np.errstate(all="ignore"):
        expected = _rounded(call(values), call(values.astype(dtype)))
    for layout in LAYOUTS:
        _assert_equal(call(place(values.astype(dtype), layout)), expected)


@NARROW
def test_einsum_and_at(dtype):
    x = place(TALL.astype(dtype), "rows")
    _assert_equal(np.einsum("ij,ij->j", x, np.ones_like(x)), np.full(4, 4, dtype))
    assert np.einsum("ij->ji", x).base is not None
    counts = da.zeros(4, dtype)
    np.add.at(counts, da.zeros(4096, int), 1)
    _assert_equal(counts, np.array([4096, 0, 0, 0], dtype))
    np.subtract.at(counts, da.zeros(4096, int), 1)
    _assert_equal(counts, np.zeros(4, dtype))


@NARROW
def test_sums_stay_partial_when_asked(dtype):
    values = sample(8, 4, dtype=int)
    x = place(values.astype(dtype) // 8, "rows")
    with da.keep_partial(), da.forbid_communication():
        total = x.sum(0).sum()
    _assert_equal(total, np.array((values // 8).sum(), dtype))


@NARROW
@pytest.mark.parametrize("length", [4, 40_000])
def test_parts_are_combined_widely(dtype, length):
    terms = [40960, 3, -40960, 1, *[0] * line().size][: line().size]
    mine, expected = np.full(length, terms[line().rank], dtype), np.full(length, sum(terms), dtype)
    for mesh in (line(), plane()):
        x = da.DistArray.from_local(mine, mesh, [da.Partial()] * mesh.ndim)
        for last in (da.Replicate(), da.Shard(0)):
            _assert_equal(x.redistribute([da.Replicate()] * (mesh.ndim - 1) + [last]), expected)
    line().collective.all_reduce(mine)
    _assert_equal(mine, expected)
