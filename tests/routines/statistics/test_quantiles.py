import numpy as np
import pytest

import distarray as da
from distarray.primitives.ordering import sorting
from tests.harness import Case, assert_same, cases, check, place, sample
from tests.reasons import SORT

LINE, TABLE, CUBE, THIN = sample(1200), sample(9, 7), sample(5, 4, 6), sample(601, 2)
NANS = np.where(sample(601, 2, seed=1) > [3, 9], np.nan, THIN)
HOLES = np.where(sample(9, 7, seed=1) > 3, np.nan, TABLE)
WEIGHTS = abs(sample(1200, seed=2)) // 2
FEW = ["rows", "uneven", "grid"]
METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
CDF = "method='inverted_cdf'"


def summary(source, *arrays, **options):
    return Case(source, *arrays, **{"small": True, "layouts": FEW, **options})


@cases(
    summary("np.median(a)", LINE, moves=SORT(3), layouts=None),
    summary(
        "np.percentile(a, [[5, 50], [0, 100]], 0, keepdims=True)", THIN, moves=2.8, layouts=None
    ),
    summary("(np.median(a, 0), np.nanmedian(a, 0), np.nanpercentile(a, 30))", NANS, moves=SORT(9)),
    summary("(np.quantile(a, [0.2, 1], 0), np.nanquantile(a, [0.2, 1], 0))", NANS, moves=SORT(6)),
    summary("(np.nanmedian(a * np.nan), np.nanquantile(a * np.nan, [0.5]))", LINE, moves=SORT(6)),
    Case("(np.median(a, (0, 2)), np.quantile(a, [0.1, 0.7], -3, keepdims=True))", CUBE, moves=2),
    Case("(np.nanmedian(a, 1), np.nanpercentile(a, 20, 1))", HOLES, moves=0, layouts=["uneven"]),
    Case("np.quantile(a, 0.4, 1, method='nearest')", TABLE.astype("U3"), moves=2, layouts=["rows"]),
    summary("np.median(a, keepdims=True)", CUBE, moves=2.8),
    summary("np.median(a, 0, out=b)", TABLE, sample(7), moves=1),
    summary("np.quantile(a, abs(b) / 5)", LINE, sample(5), moves=SORT(3)),
    summary("(np.median(a), np.quantile(a, 0.3))", sample(), moves=0, layouts=["owner", "partial"]),
    summary("(np.median(a[:0]), np.median(a[:0], 0), np.median(a[:0], 1))", TABLE, moves=0),
    summary("np.quantile(a, 1.5)", LINE, moves=0, raises=ValueError),
    summary("np.quantile(a, 0.5, method='bogus')", LINE, moves=0, raises=ValueError),
    summary(
        f"np.quantile(a, [0, 0.3, 1], weights=b, {CDF})", LINE, WEIGHTS, moves=SORT(4), layouts=None
    ),
    summary(f"np.nanpercentile(a, 40, 0, weights=b, {CDF})", NANS, abs(THIN[::-1]), moves=SORT(5)),
    summary(
        f"np.quantile(a, 0.4, (2, 0), weights=b, {CDF})",
        CUBE,
        abs(sample(6, 5)),
        moves=2,
        since="2.4",
    ),
    summary(f"np.quantile(a, 0.5, weights=a, {CDF})", LINE, moves=0, raises=ValueError),
    summary(
        f"np.quantile(a, 0.5, weights=a * 0, {CDF})", LINE, moves=0, raises=ValueError, since="2.4"
    ),
    summary(
        f"np.quantile(a, 0.5, 1, weights=b, {CDF})",
        TABLE,
        np.tri(9, 7, -1),
        moves=0,
        raises=ValueError,
        since="2.4",
    ),
    summary("np.quantile(a, 0.5, weights=abs(a))", LINE, moves=0, raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_exact(method):
    for length in (1, 8, 21):
        values = np.random.default_rng(length).normal(size=length)
        for q in (np.linspace(0, 1, 81), 0.3, 1):
            expected = np.quantile(values, q, method=method)
            assert_same(np.quantile(place(values, "rows"), q, method=method), expected, rtol=0)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "c16", "m8[s]", "M8[D]"])
@pytest.mark.parametrize(
    "function",
    [np.median, lambda a: np.percentile(a, 33), lambda a: np.quantile(a, [0.33, 0.9])],
    ids=["median", "scalar", "array"],
)
def test_any_dtype(function, dtype):
    error = TypeError if dtype in ("?", "c16", "M8[D]") else None
    check(
        function,
        sample(1200, dtype=dtype),
        moves=2,
        small=True,
        layouts=["rows"],
        rtol=0,
        may_raise=error,
    )


def test_a_few_quantiles_of_a_long_array_move_little_of_it():
    values = np.random.default_rng(0).normal(size=200_001)
    values[::9] = np.nan
    x = place(values, "rows")
    for q in (0, 0.5, 0.9999, 1):
        with da.trace_communication() as trace:
            found = np.nanquantile(x, q)
        assert_same(found, np.nanquantile(values, q), rtol=0)
        assert trace.bytes_received < x.local_nbytes / 4
    q = [0.75, 0.25, 0.2501]
    assert_same(np.nanquantile(x // 1, q), np.nanquantile(values // 1, q), rtol=0)


@pytest.mark.parametrize("sampled", [-1.0, 1.0, np.nan])
def test_a_misleading_sample_does_no_harm(monkeypatch, sampled):
    monkeypatch.setattr(sorting, "_random_sample", lambda _: np.full(100, sampled))
    values = sample(200_000)
    assert_same(np.median(place(values, "rows")), np.median(values), rtol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_averaged_quantile_beside_an_infinity():
    plain, q = np.array([-np.inf, 1, 2, 3, np.inf]), np.linspace(0, 1, 21)
    ours, expected = (
        np.quantile(x, q, method="averaged_inverted_cdf") for x in (place(plain, "rows"), plain)
    )
    assert_same(ours, expected)
