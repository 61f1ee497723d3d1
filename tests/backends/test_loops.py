import numpy as np
import pytest

import distarray as da
from distarray.backends import loops
from tests.harness import assert_same, line, sample


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.maximum])
@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8"), ("i8", "?"), ("c16", "i8")])
@pytest.mark.parametrize(("depth", "shape"), [(1, ()), (1, (5,)), (2, (700, 1, 1)), (3, (700, 9))])
def test_updates_at_indices_keep_numpys_bits(ufunc, dtypes, depth, shape):
    random = np.random.default_rng(0)
    block = (9 * random.random((7, 6, 5))).astype(dtypes[0])
    key = tuple([random.integers(n, size=(700, 9)) for n in block.shape[:depth]])
    values, expected = np.asarray(9 * random.random(shape)).astype(dtypes[1]), block.copy()
    ufunc.at(expected, key, values)
    loops.at(ufunc, block, key, values)
    assert_same(block, expected, rtol=0)


@pytest.mark.parametrize("shape", [(9001, 3), (1024, 8), (700, 5, 7), (200, 47)])
def test_narrow_rows(shape):
    a = sample(shape[0] * line().size, *shape[1:])
    x, row = da.distribute(a), sample(shape[-1], dtype=int)
    for function in (
        lambda x: (x - row, np.clip(row, x, 2), np.add(x, row, out=x.astype("f4")), x[::2] * row),
        lambda x: (x.sum(0), x.max(0, keepdims=True), (x > 4).any(0), (x > 0).sum(0)),
        lambda x: (x.min(tuple(range(x.ndim - 1))), x.astype("i1").sum(0, "i1"), x.mean(0)),
        lambda x: (np.tile(x[(0,) * (x.ndim - 1)], (3001, 1)), x.repeat(3, 0), x.repeat(5, -1)),
        lambda x: np.subtract(x, x[(0,) * (x.ndim - 1)], out=x),
        lambda x: np.add(x[1:], row, out=x[:-1]),
    ):
        assert_same(function(x), function(a))


@pytest.mark.parametrize(
    "shape", [(600, 256), (3, 200, 128), (130, 4, 256), (700, 130), (3, 30001), (2, 9, 4001)]
)
def test_transposing_copies(shape):
    a = sample(*shape)
    for source in (a.T, a.swapaxes(-1, -2), a[::-1].T[::-1]):
        target = np.zeros(source.shape, complex)
        loops.copy(target, source)
        assert_same(target, source.astype(complex))


def test_axes_that_run_backwards_travel_so():
    a = sample(60 * line().size, 30, 20)
    for function in (
        lambda x: (x[::-1] + x, x - np.flip(x), x[::-2, :, ::-1] * x[::2]),
        lambda x: (x.ravel()[::-1] + x.ravel(), np.isclose(x, x[::-1, ::-1])),
    ):
        assert_same(function(da.distribute(a)), function(a))


def test_masks_and_repeats_of_large_blocks():
    a = sample(4000 * line().size, 20)
    for function in (
        lambda x: (
            x[x > 0],
            x[x > 99],
            x[x != a[0, 0]],
            x.reshape(-1, 2)[x.ravel()[::2] > 0],
            x.T[x.T > 0],
        ),
        lambda x: (
            x.repeat(2, 0),
            x.repeat(2, 1),
            x.T.repeat(9),
            x.reshape(-1, 4, 20).repeat(3, 1),
        ),
    ):
        assert_same(function(da.distribute(a)), function(a))


@pytest.mark.parametrize("shape", [(600, 256), (2, 300, 512), (70, 130)])
@pytest.mark.parametrize("spare", [False, True])
def test_transforms_in_slabs(shape, spare):
    z, axis = sample(*shape, dtype=complex), len(shape) - 2
    block = z.copy()
    result = loops.transform(np.fft.fft, block, axis, shape[axis], z.dtype, spare)
    assert_same(result, np.fft.fft(z, axis=axis))
    assert (result is block) if spare else (block == z).all()


def test_a_large_transform_leaves_its_operand_alone():
    z = sample(128 * line().size, 256, dtype=complex)
    x = da.distribute(z)
    for name in ("fft2", "ifft2", "irfft2", "fft"):
        assert_same((getattr(np.fft, name)(x), x), (getattr(np.fft, name)(z), z))
    assert_same(np.fft.rfft2(x.real.astype("f4")), np.fft.rfft2(z.real.astype("f4")))


@pytest.mark.parametrize("shape", [(40_000,), (300, 130), (9, 5000, 1)])
def test_a_few_repeats(shape):
    a = sample(*shape)[::-1]
    for axis in range(a.ndim):
        assert_same(loops.repeat(a, 3, axis), a.repeat(3, axis))
