import numpy as np
import pytest

import distarray as da
from distarray.backends import masking
from tests.harness import assert_same, sample


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_blending_keeps_every_bit(dtype):
    random = np.random.default_rng(0)
    a, b = np.frombuffer(random.bytes(36_000 * np.dtype(dtype).itemsize), dtype).reshape(2, -1, 9)
    mask = (random.integers(2, size=a.shape, dtype="u1") * 6).view(bool)
    for pair in (a, b), (a, -3), (True, b[0]), (a[::-1], np.int8(7)):
        out = np.empty_like(a)
        assert masking.blend(mask, *pair, out)
        assert out.tobytes() == np.where(mask, *pair).tobytes()
    assert not masking.blend(mask, a, b, np.empty(a.shape, "i2"))
    assert not masking.blend(mask, a, 1 << 40, out)


@pytest.mark.parametrize("shape", [(40_000,), (900, 100), (70, 1, 30, 41)])
def test_the_positions_of_what_is_not_zero(shape):
    a = sample(*shape, dtype=int) % 3 * -0.5
    a.flat[::97] = np.nan
    for each in (a, a < 0, a > 0):
        assert_same(np.nonzero(da.distribute(each)), np.nonzero(each))


@pytest.mark.parametrize("rest", [(), (3,)])
@pytest.mark.parametrize("shape", [(200_000,), (500, 300)])
def test_values_go_where_a_ragged_mask_says(shape, rest):
    mask = np.random.default_rng(0).random(shape) < 0.3
    count = np.count_nonzero(mask)
    for values in (sample(count, *rest), sample(count, *[1 for _ in rest]), sample(1, *rest)):
        ours, numpys = np.zeros((2, *shape, *rest))
        masking.expand(ours, mask, values)
        numpys[mask] = values
        assert_same(ours, numpys)
