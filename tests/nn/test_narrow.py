"""float16 and bfloat16: every function computes in float32, and rounds once."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray import Shard, nn
from distarray.parallel import RowwiseParallel, parallelize_module, reshard_output
from tests.harness import assert_same, line, place, sample

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])

X = sample(2, 4, 6, 12) / 4
FUNCTIONS = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "tanh gelu": lambda x: nn.gelu(x, "tanh"),
    "silu": nn.silu,
    "softmax": nn.softmax,
    "log_softmax": nn.log_softmax,
    "layer_norm": lambda x: nn.layer_norm(x, 12, x[0, 0, 0], x[0, 0, 1]),
    "rms_norm": lambda x: nn.rms_norm(x, 12, x[0, 0, 0], 1e-5),
    "rotary": lambda x: nn.rotary_embedding(x, 3000),
    "linear": lambda x: nn.linear(x, x[0, 0], x[0, 0, 0, :6]),
    "embedding": lambda x: nn.embedding([5, 0], x[0, 0]),
    "attention": lambda x: nn.scaled_dot_product_attention(x, x, x, is_causal=True),
    "decoder": lambda x: nn.causal_self_attention(x[0], 2, rotary_base=10),
    "cross_entropy": lambda x: nn.cross_entropy(x[0, 0], np.arange(6), label_smoothing=0.1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_is_the_float32_one_rounded(name, dtype):
    narrow = X.astype(dtype)
    expected = FUNCTIONS[name](narrow.astype(np.float32))
    for x in (narrow, *[da.distribute(narrow, line(), Shard(axis)) for axis in (1, 3)]):
        got = da.to_numpy(FUNCTIONS[name](x))
        assert got.dtype == dtype
        half_ulp = float(ml_dtypes.finfo(dtype).eps) * 0.501
        np.testing.assert_allclose(got.astype(np.float32), expected, half_ulp, 1e-6)


def test_long_sums(dtype):
    for z in (np.zeros((1, 49152), dtype), place(np.zeros((1, 49152), dtype), "columns")):
        assert float(nn.cross_entropy(z, [0])) == pytest.approx(10.8, abs=0.02)
        assert float(nn.softmax(z).astype(float).sum()) == pytest.approx(1, abs=0.01)


def test_terms_are_rounded_only_once_they_are_added(dtype):
    x = np.array([[40960, 40960, 3, -40960, -40960, 1]] * 2, dtype)
    for placement, wrapped in [(None, False), (Shard(0), False), (None, True)]:
        layer = nn.Linear(6, 1, bias=False, dtype=dtype)
        layer.weight[...] = 1
        parallelize_module(layer, line(), RowwiseParallel(output_layouts=placement))
        layer = reshard_output(layer, Shard(0)) if wrapped else layer
        assert_same(layer(x), np.full((2, 1), 4, dtype))


@pytest.mark.host_only
def test_a_weight_is_widened_a_tile_at_a_time(dtype):
    weight = np.ones((2048, 1024), dtype)
    tracemalloc.start()
    y = nn.linear(np.ones(1024, np.float32), weight)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 2 and (y == 1024).all()
