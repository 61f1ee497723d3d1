import numpy as np
import pytest
import scipy.special

import distarray as da
from tests.harness import Case, assert_same, cases, check, place, sample

A, B, ROW, COLUMN = sample(7, 5), sample(7, 5, seed=1), sample(5), sample(7, 1)
INTS, MASK = sample(7, 5, dtype=int), sample(7, 5, dtype=bool)
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}, key=str
)


@pytest.mark.parametrize("ufunc", [*UFUNCS, scipy.special.erf, scipy.special.xlogy], ids=str)
def test_every_ufunc(ufunc):
    for dtype in (float, np.uint8):
        operands = [sample(7, 5, dtype=dtype, seed=k) for k in range(ufunc.nin)]
        exact = 0 if da.config.device == "cpu" else None  # A GPU rounds in its own way.
        check(ufunc, *operands, moves=0, layouts=["uneven"], rtol=exact, may_raise=TypeError)


@cases(
    Case("2 * a + b * a", A, B, moves=0),
    Case(
        "(a + b, a - 1, 1 / a, -a, abs(a), a ** 2, a ** 0.5, 2 ** a, a // b, a % 2)", A, B, moves=0
    ),
    Case("(a < b, a <= 1, a == b, a != b, 0 > a, divmod(a, b), divmod(3, a))", A, B, moves=0),
    Case("(a & 3, a | a, 5 ^ a, ~a, a << 1, a >> 1)", INTS, moves=0),
    Case("(a ** 2, a + a, a * 1.5)", MASK, moves=0),
    Case("(a + 1, a + 1.5, a + np.int64(1), a * np.float32(2))", sample(6, dtype="i1"), moves=0),
    Case("a + 300", sample(6, dtype="i1"), moves=0, raises=OverflowError),
    Case("(a == None, a == 'x', a != None)", A, moves=0),
    Case("a + b", A, ROW, moves=1),
    Case("a * b", COLUMN, ROW, moves=1),
    Case("a - a[3]", A, moves=1),
    Case("a - a[3:4]", A, moves=1),
    Case("a[2] + a[5]", A, moves=1),
    Case("a[2, 1, ...] + 1", A, moves=0, small=True),
    Case("a + a.T", sample(6, 6), moves=1),
    Case("a + b", A, sample(5, 7), moves=0, raises=ValueError),
    Case("a + b", sample(0, 5), ROW, moves=1),
    Case("a + b", sample(), sample(3), moves=0),
    Case("a[2:] - a[:-2]", np.arange(7) ** 2, moves=1),
    Case("np.add(a, b, out=c)", A, ROW, B, moves=1),
    Case("np.add(a, b, out=c)", A, B, INTS, moves=0, raises=TypeError),
    Case("np.add(a, b, out=c)", A, B, ROW, moves=0, raises=ValueError),
    Case("np.add(a, b, out=c, casting='unsafe')", A, B, INTS, moves=0),
    Case("np.add(a, 1, out=b, where=c)", A, B, MASK, moves=0),
    Case("np.add(a, 1, dtype='f4')", A, moves=0),
    Case("np.divmod(a, 2, out=(b, c))", A, B, B, moves=0),
    Case("np.modf(a, out=(None, b))", A, B, moves=0),
    Case("np.minimum(a, 3, out=a)", A, moves=0),
    Case("a += b; a *= 2; a -= 1; a /= 4", A, B, moves=0),
    Case("a += 0.5", INTS, moves=0, raises=TypeError),
    Case("a[1:] += a[:-1]", A, moves=1),
    Case("a += a.T", sample(6, 6), moves=1),
    Case("a -= a[0]", A, moves=1),
    Case("np.broadcast_to(a, (2, 7, 5)).__iadd__(1)", A, moves=0, raises=ValueError),
    Case("a + b", np.array(["a", "bc", "def", "g"]), np.array(["x", "y", "z", "w"]), moves=0),
    Case("a - a[0]", np.arange(5).astype("M8[D]"), moves=2),
    Case("np.where(c, a, b)", A, ROW, MASK, moves=1),
    Case("np.where(a > 0, a, 0)", A.astype("f4"), moves=0),
    Case("(np.clip(a, -1, b), a.clip(0), a.clip(max=1), np.clip(a, min=0))", A, B, moves=0),
    Case("np.clip(a, -1, 1, out=b)", A, B, moves=0),
    Case("(a.round(1), np.around(b), np.round(b, -1))", A, INTS, moves=0, since="2.4"),
    Case(
        "(a.astype(int), a.astype('c8'), a.astype(float, copy=False), a.astype('U8'))", A, moves=0
    ),
    Case("np.astype(a, 'f4')", A, moves=0),
    Case("a.astype(int, casting='safe')", A, moves=0, raises=TypeError),
    Case("(a.copy(), np.copy(a), a.copy().reshape(7, 5))", A, moves=0),
    Case("np.copyto(a, b)", A, B, moves=0),
    Case("np.copyto(a, b, where=c)", A, ROW, MASK, moves=1),
    Case("np.copyto(a, 1.5)", INTS, moves=0, raises=TypeError),
    Case("(a.real, a.imag, a.conj(), b.real, b.imag)", sample(7, 5, dtype=complex), A, moves=0),
    Case("a.imag = b", sample(7, 5, dtype=complex), A, moves=0),
    Case("a.view()", A, moves=0),
    Case("(a.view('i8'), a.view('u1'))", A, moves=0, layouts=["rows", "columns", "boxes"]),
    Case("a.view(complex)", sample(14), moves=1, may_raise=ValueError),
    Case("a.view('S3')[1:] = b'abc'", sample(4, 9, dtype="u2"), moves=1, layouts=["grid", "boxes"]),
)
def test_against_numpy(case):
    case.check()


def test_large_misaligned_operands_run_piece_by_piece():
    a = sample(640, 320)
    stencil = "(a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) * b + 1"
    layouts = ["rows", "columns", "grid"]
    Case(f"a[1:-1, 1:-1] = {stencil}", a, sample(318), moves=0.1, layouts=layouts).check()
    Case("np.add(a[:-1], a[1:], out=a[1:])", a, moves=0.05, layouts=layouts).check()
    Case("np.add(a[:-1], b, out=a[1:])", a, sample(639, 1), moves=0.05, layouts=layouts).check()


def test_mixing_rules():
    sharded, replicated = place(A, "rows"), place(A, "replicated")
    assert (replicated + replicated).placements == (da.Replicate(),)
    assert (replicated + 1).placements == (da.Replicate(),)
    assert (sharded + replicated).placements == (B + sharded).placements == (da.Shard(0),)
    assert type(replicated + B) is type(np.add(B, replicated)) is np.ndarray
    replicated += B
    assert_same(replicated, A + B)
    plain = B.copy()
    plain += sharded
    assert type(plain) is np.ndarray
    assert_same(plain, A + B)
    plain[...] = sharded
    assert_same(plain, A)


def test_operands_that_cannot_be_distributed_are_refused():
    x = place(A, "rows")
    with pytest.raises(da.UnsupportedError, match="mask"):
        da.distribute(np.ma.masked_less(A, 0))
    with pytest.raises(da.UnsupportedError, match="object"):
        np.frompyfunc(abs, 1, 1)(x)
    with pytest.raises(da.UnsupportedError, match="object"):
        x.astype(object)
