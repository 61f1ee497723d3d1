import warnings

import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, check, line, place, sample

A, CUBE, MASK = sample(9, 7), sample(5, 4, 6), sample(9, 7, dtype=bool)
NANS = np.where(sample(9, 7, seed=3) > 4, np.nan, A)
NAMES = ["sum", "prod", "min", "max", "any", "all", "mean", "var", "std", "argmin", "argmax"]


def reduction(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, **options})


@pytest.mark.parametrize("name", NAMES)
def test_over_any_axes(name):
    function = getattr(np, name)
    check(lambda a: [function(a, axis) for axis in (None, 0, -1, 1)], CUBE, moves=0, small=True)
    error = TypeError if name.startswith("arg") else None
    check(
        lambda a: getattr(a, name)((0, 2), keepdims=True), CUBE, moves=0, small=True, raises=error
    )
    check(lambda a: function(a, axis=0, keepdims=True), NANS, moves=0, small=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "u8", "f4", "c16", ">f8", "m8[s]", "M8[D]"])
@pytest.mark.parametrize("name", NAMES)
def test_of_any_dtype(name, dtype):
    function = getattr(np, name)
    values = sample(3, 4, dtype=dtype)
    check(
        lambda a: (function(a), function(a, 0)),
        values,
        moves=0,
        small=True,
        layouts=["uneven"],
        may_raise=TypeError if dtype[0] in "mM" else None,
    )


@pytest.mark.parametrize("name", NAMES)
def test_of_nothing(name):
    function = getattr(np, name)
    for axis in (None, 0, 1):
        error = ValueError if axis != 1 and name.endswith(("min", "max")) else None
        check(
            lambda a, axis=axis: function(a[:0], axis),
            A,
            moves=0,
            small=True,
            layouts=["rows", "grid"],
            raises=error,
        )


@cases(
    reduction("(a.sum(), a.max(), a.argmax(), a.argmin(), a.mean())", NANS),
    reduction("(a.sum(), a.mean(), a.std(), a.argmax(), a.max(()))", sample()),
    reduction("a.sum(2)", A, raises=np.exceptions.AxisError),
    reduction("a.sum((0, 0))", A, raises=ValueError),
    reduction("a.sum(0, dtype='u1')", np.full((6, 64), 200, "u1")),
    reduction("(a.mean(), (a / 1000).sum())", np.full(6, 30000, "f2")),
    reduction("(a.argmax(), a.argmin(0), a.argmax(1))", np.zeros((6, 4))),
    reduction("a.argmin(1)", sample(40_000, 8), layouts=["rows", "columns"]),
    reduction("(a.sum(initial=5), a.prod(0, initial=2), a.max(1, initial=1.5))", A),
    reduction("(a[:0].max(initial=3), a[:0].min(0, initial=3))", A),
    reduction("(a.sum(where=b), a.mean(0, where=b), a.std(1, where=b), a.all(where=b))", A, MASK),
    reduction("a.max(0, where=b, initial=-9)", A, MASK),
    reduction("a.max(where=b)", A, MASK, raises=ValueError),
    reduction("a.sum(where=b)", A, sample(7, dtype=bool), moves=1),
    reduction("(a.var(ddof=1), np.std(a, 0, correction=2), a.var(dtype='f4'))", A, rtol=1e-6),
    reduction("np.var(a, 0, mean=a.mean(0, keepdims=True))", A),
    reduction("(a + 1e9).var()", A, rtol=1e-9),
    reduction("a.sum(0, out=b)", A, sample(7)),
    reduction("(a.mean(1, out=b), np.amax(a, 1, out=b), np.amin(a))", A, sample(9)),
    reduction("a.sum(0, out=b)", A, sample(9), raises=ValueError),
    reduction("(a.max(), a.max(axis=1))", np.array([[-5, -2], [-7, -3]], "i1")),
    reduction("(np.add.reduce(a), np.maximum.reduce(a, None), np.logical_or.reduce(a, 1))", A),
    reduction("(np.hypot.reduce(a), np.fmax.reduce(a, None), np.logaddexp.reduce(a, 1))", NANS),
    reduction(
        "(np.bitwise_xor.reduce(a), np.gcd.reduce(a, None, initial=6))", sample(9, 7, dtype=int)
    ),
    reduction("np.subtract.reduce(a, 0)", A, moves=1),
    reduction("np.subtract.reduce(a, None)", A, raises=ValueError),
    reduction("(np.subtract.reduce(a), np.subtract.reduce(a, initial=3))", sample(200)),
    reduction("np.divide.reduce(a, keepdims=True)", np.arange(1, 9), rtol=0),
    reduction("(np.subtract.reduce(a[:0], initial=1), np.hypot.reduce(a[:0]))", sample(9)),
    reduction("(np.ptp(a), np.ptp(a, 0), np.ptp(a, 1, keepdims=True), np.ptp(a, 0, b))", A, A[0]),
    reduction("[np.count_nonzero(a, k, keepdims=k == 1) for k in (None, 0, 1, (0, 1))]", MASK),
    reduction("np.count_nonzero(a)", np.array(["", "a", "", "bc", "d"])),
)
def test_against_numpy(case):
    case.check()


STEEP = np.repeat([1e-9, 1e9], 400)


@cases(
    Case("a.prod(), np.nanprod(a), np.multiply.reduce(a)", np.arange(900.0), moves=0.1, small=True),
    Case("a.prod(), a[::-1].prod(), a.prod(initial=3)", STEEP, moves=0.1, small=True),
    Case("a.prod(where=a != 3), (1j * a).prod()", np.arange(900.0), moves=0.1, small=True),
    Case("a.prod()", np.array([1e-150, 1e-150, 1, 1, 1e250, 1e250]), moves=0.1, small=True),
    Case(
        "a.T.prod()", np.array([[1e200, 1e200], [1e-200, 1]]), moves=1, small=True, layouts=["rows"]
    ),
    Case("a.prod(0), a.prod(0, keepdims=True)", np.outer(STEEP, [1, 0, 2]), moves=0.1, small=True),
    Case("a.prod(), a.prod((0, 2))", np.arange(900.0).reshape(-1, 1, 3), moves=2, small=True),
)
@pytest.mark.host_only
def test_products_overflow_only_where_numpys_do(case):
    case.check()


@pytest.mark.host_only
def test_a_product_along_whole_lanes_of_a_large_block_keeps_numpys_order():
    factors = np.outer(np.repeat([1e-9, 1e9], 40_000), np.ones(2 * line().size))
    assert not place(factors, "columns").prod(0).any()


@pytest.mark.host_only
def test_a_product_warns_only_if_numpys_does():
    with np.errstate(all="raise"):
        assert da.arange(900.0).prod() == 0
        with pytest.raises(FloatingPointError, match="overflow"):
            da.arange(1.0, 900.0).prod()
        with pytest.raises(FloatingPointError, match="underflow"):
            da.full(900, 1e-9).prod()


@pytest.mark.parametrize("layout", ["rows", "grid", "owner"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4"])
def test_reductions_of_one_row(layout, dtype):
    def reduced(row):
        return row.sum(), row.prod(), row.min(), row.max(), row.mean(), row.any(), row.all()

    a = sample(5, 4, dtype=dtype)
    assert_same(list(map(reduced, place(a, layout))), list(map(reduced, a)))


@pytest.mark.host_only
def test_a_reduction_in_objects_is_gathered_and_exact():
    a = np.arange(1, 25).reshape(6, 4) * 1000
    x = place(a, "rows")
    with warnings.catch_warnings(action="ignore", category=da.GatherWarning):
        assert x.prod(dtype=object) == a.prod(dtype=object)
        assert np.cumprod(x, 0, dtype=object).tolist() == np.cumprod(a, 0, dtype=object).tolist()
    assert x.sum(dtype=np.dtypes.Float64DType) == a.sum()
    with pytest.raises(da.UnsupportedError, match="object"):
        x.prod(0, object)
