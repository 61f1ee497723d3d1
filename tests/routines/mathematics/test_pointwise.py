import numpy as np
import pytest

from distarray.graph import queue
from tests.harness import Case, assert_same, cases, line, place, sample
from tests.reasons import SEVERAL

A, B, Z = sample(7, 5), sample(7, 5, seed=1), sample(7, 5, dtype=complex)
DAYS = np.datetime64("2024-03-01") + sample(9, dtype=int)
WORDS = np.array(["a", "b c", "dd\te", "Ff", "", "g%sg", "a long one"])
FEW = ("rows", "uneven", "grid", "boxes")
LAST_NEGATIVE = np.array([0.5, 0.25, 0.125, 0.75, 0.5, -4])


@cases(
    Case("(np.angle(a, deg=True), np.iscomplex(a), np.isreal(a), np.sinc(a))", Z, moves=0),
    Case("(np.i0(a), np.fix(a), np.isneginf(a / 0), np.isposinf(x=a / 0))", A, moves=0),
    Case("np.fix(a, out=b)", A, B, moves=0),
    Case("(np.isclose(a, b, atol=abs(a)), np.isclose(1, a, 0.5, [0, 1, 2, 3, 4]))", A, B, moves=0),
    Case("(np.allclose(a, a + 1e-12), np.allclose(a, 0, atol=4.9))", A, moves=1),
    Case("(np.array_equal(a, a), np.array_equal(a, None), np.array_equal(a, b))", A, B, moves=1),
    Case("[np.array_equal(np.log(a), np.log(a)), np.array_equal(a / 0, a / 0, True)]", A, moves=1),
    Case("(np.array_equiv(a * 0, [0] * 5), np.array_equiv(a, [1, 2]))", A, moves=1),
    Case("np.nan_to_num(np.log(a), nan=7, neginf=-9)", A, moves=0),
    Case("a /= a > 0; np.nan_to_num(a, copy=False)", A, moves=0, layouts=FEW),
    Case("(np.real_if_close(a), np.real_if_close(a.real + 1e-17j))", Z, moves=1, layouts=FEW),
    Case("np.select([a > 1, b > 0], [a, 2], default=b.astype('f4'))", A, B, moves=0),
    Case("np.select([a], [a])", A, moves=0, layouts=FEW, raises=TypeError),
    Case(
        "np.piecewise(a, [a < 0, a > 2], [lambda v: v - v.min(), 9, np.exp])", A, moves=SEVERAL(6)
    ),
    Case("np.piecewise(a, a > 0, [np.multiply], 3)", sample(9), moves=1, layouts=FEW),
    Case(
        "(np.is_busday(a, holidays=['2024-03-01']), np.busday_count('2024-01-01', a, '1111110'),"
        " np.busday_offset(a, range(9), 'forward'), np.datetime_as_string(a, 'auto'))",
        DAYS,
        moves=0,
        small=True,
        layouts=FEW,
    ),
    Case("np.busday_offset(a, 1)", DAYS, moves=0, layouts=FEW, raises=ValueError),
    Case(
        "(np.emath.sqrt(a), np.emath.log(a), np.emath.log2(a), np.emath.log10(a),"
        " np.emath.logn(3, a), np.emath.power(a, 0.5), np.emath.arccos(a), np.emath.arcsin(a),"
        " np.emath.arctanh(a), np.emath.sqrt(abs(a)))",
        LAST_NEGATIVE,
        moves=0,
        small=True,
        layouts=FEW,
    ),
    Case(
        "(np.strings.capitalize(a), np.strings.center(a, 4), np.strings.expandtabs(a),"
        " np.strings.decode(np.strings.encode(a)), np.strings.ljust(a, 2), np.strings.lower(a),"
        " np.strings.mod('<%s>', a), np.strings.multiply(a, range(7)), np.strings.rjust(a, 3),"
        " np.strings.partition(a, ' '), np.strings.rpartition(a, ' '), np.strings.swapcase(a),"
        " np.strings.replace(a, 'a', 'xyz'), np.strings.title(a), np.strings.upper(a),"
        " np.strings.translate(a, {97: 98}), np.strings.zfill(a, 3),"
        " np.char.equal(a, 'a '), np.char.less(a, a), np.char.join('-', a))",
        WORDS,
        moves=0,
        small=True,
        layouts=FEW,
    ),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("layout", ["rows", "columns", "uneven", "boxes"])
def test_a_tile_at_a_time(layout, monkeypatch):
    monkeypatch.setattr(type(line()._backend), "tile_elements", 8)
    a = np.where(sample(9, 11) > 1, np.nan, sample(9, 11, seed=1).round())

    def work(x):
        return np.nan_to_num(x, nan=7), np.isclose(x, a[0]), np.isclose(a[:, :1], x[:1], 0.5)

    assert_same(work(place(a, layout)), work(a))


def _copied_where(a, b):
    a = a.copy()
    np.copyto(a, a[::-1], where=b > 0)
    np.copyto(a, 3, where=b[0] < 1)
    np.putmask(mask := a > 0, mask[::-1], False)
    return a, mask


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
@pytest.mark.parametrize(
    "source",
    [
        "[np.isclose(a, b, *rest) for rest in [(), (0.1, 0), (0, 1, True)]]",
        "np.isclose(a, np.inf), np.isclose(0.1, b, 0.5), np.allclose(a, a)",
        "np.nan_to_num(a), np.nan_to_num(b, nan=np.inf), np.nan_to_num(a.copy(), False, nan=0.1)",
        "[np.round(a, decimals) for decimals in (0, 1, 9, 22)]",
        "np.select([a > 1, b > 0], [a, 0.1], b), np.select([a > b], [2], np.int8(3))",
        "a.min(0, where=b > 0, initial=1), np.max(b, where=a == a, initial=-1), a.any(where=b > 9)",
        "a.clip(-9, 9).round().sum(1, where=a == a), (a > 1).astype('i1').sum(where=b[0] > 0)",
        "_copied_where(a, b)",
    ],
)
def test_functions_that_are_chains_if_large(source, dtypes, layout, monkeypatch):
    monkeypatch.setattr(queue, "large", 8)
    random, odd = np.random.default_rng(0), [np.nan, np.inf, -np.inf, -0.0, 0.1, 2.5, 0.35]
    a = np.where(random.random((24, 25)) < 0.4, random.choice(odd, (24, 25)), sample(24, 25))
    b = np.where(random.random(a.shape) < 0.6, a * (1 + 2e-5 * random.random(a.shape)), a[::-1])
    plain = dict(zip("ab", map(np.ndarray.astype, (a, b), dtypes)))
    ours = {name: place(x, layout) for name, x in plain.items()}
    assert_same(*[eval(source, globals() | names) for names in (ours, plain)], rtol=0)


def test_nan_to_num_writes_to_a_view_without_axes():
    Case("np.nan_to_num(a[0, ...], copy=False); 0", np.array([np.nan, 1]), moves=1).check()
