import numpy as np
import pytest
import scipy.fft

import distarray as da
from distarray.scipy import fft
from tests.harness import assert_same, cases, place, sample
from tests.reasons import SEVERAL
from tests.scipy.oracle import Call

X, Z, V = sample(12, 8), sample(8, 6, 4, dtype=complex), sample(15)


@cases(
    Call("fft.dctn(a)", X, moves=1, layouts=None),
    Call("fft.idstn(a, 3, (5, 9), norm='ortho')", X.astype("f4"), moves=1),
    Call("(fft.dstn(a, 1, axes=(0, 2)), fft.idctn(a, 4, s=3))", Z, moves=2),
    Call("(fft.dct(a, n=9), fft.idst(a, 4))", X.astype(int), moves=0, layouts=["rows"]),
    Call("(fft.fftn(a), fft.ifft2(a, (3, -1)), fft.ifftn(a, axes=0), fft.fft2(a))", Z, moves=2.8),
    Call(
        "(fft.hfftn(a), fft.irfftn(a, norm='ortho'), fft.hfft2(a), fft.irfft2(a))",
        Z,
        moves=SEVERAL(4),
    ),
    Call(
        "(fft.rfftn(a), fft.ihfftn(a), fft.ihfft2(a, norm='forward'), fft.rfft2(a))",
        X,
        moves=SEVERAL(6),
    ),
    Call("(fft.fft(a), fft.ifft(a, 5), fft.rfft(a))", X.astype("f2"), moves=0, layouts=["rows"]),
    Call("(fft.irfft(a), fft.hfft(a), fft.ihfft(a))", X, moves=0, layouts=["rows"]),
    Call("(fft.fftshift(a), fft.ifftshift(a, 0))", X, moves=SEVERAL(4)),
    Call("(fft.fht(a, 0.1, 0.5), fft.ifht(a, 0.1, 0.5))", X, moves=2),
    Call("fft.rfft(a)", Z, moves=0, raises=TypeError),
    Call("fft.dctn(a, axes=(0, 0))", X, moves=0, raises=ValueError),
    Call("fft.dct(a, 5)", X, moves=0, raises=ValueError),
    Call("fft.fftn(a, (0, 2))", X, moves=0, raises=ValueError),
)
def test_against_scipy(case):
    case.check()


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_one_sharded_vector(name, kind):
    variants = {}, {"norm": "ortho", "n": 18}, {"norm": "forward", "orthogonalize": True, "n": 9}
    variants += ({"orthogonalize": True},)
    for options, v in zip(variants, (V, V + 1j * V[::-1], V.astype("f4"), V * 1j)):
        result = getattr(fft, name)(place(v, "uneven"), kind, **options)
        assert_same(result, getattr(scipy.fft, name)(v, kind, **options))


def test_as_a_backend_of_scipys_own():
    with scipy.fft.set_backend(fft):
        result, untouched = scipy.fft.dctn(place(X, "rows"), norm="ortho"), scipy.fft.dct(X)
    assert isinstance(result, da.DistArray) and type(untouched) is np.ndarray
    assert_same(result, scipy.fft.dctn(X, norm="ortho"))


@pytest.mark.parametrize("shape", [(64, 512), (512, 64)])
def test_blocks_large_enough_to_be_transformed_in_place(shape):
    a = sample(*shape)
    x = place(a, "rows")
    assert_same((fft.dctn(x), fft.dst(x, n=70), x), (scipy.fft.dctn(a), scipy.fft.dst(a, n=70), a))
