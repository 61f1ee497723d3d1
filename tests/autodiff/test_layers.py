"""The derivative of every function of `nn`."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray import nn
from distarray.autodiff import checkpoint, grad
from distarray.graph import queue
from distarray.layout.caches import Cache
from distarray.nn import attending, kernels
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, place

X, W, B, V = noise(5, 3, 6), noise(7, 6), noise(7), noise(6)
Q, K, U = noise(2, 6, 5, 4), noise(2, 2, 5, 4), noise(2, 2, 5, 3)
PADDING = "np.arange(5) >= np.array([[0], [2]])"

CASES = [
    ("nn.relu(a), nn.gelu(a), nn.gelu(a, 'tanh'), nn.silu(a)", X),
    ("nn.softmax(a), nn.log_softmax(a, 0)", X),
    ("nn.layer_norm(a, 6, b, c), nn.layer_norm(a, (3, 6)), nn.rms_norm(a, 6, b)", X, V, V / 2),
    ("nn.linear(a, b, c), nn.linear(a[0, 0], b)", X, W, B),
    ("nn.embedding([[0, 6, 3], [3, 3, 5]], a)", W),
    ("nn.rotary_embedding(a, 3), nn.rotary_embedding(a, positions=np.eye(5, 3, dtype=int))", X),
    ("nn.cross_entropy(a, [2, 0, -100, 5, 5, 1, 3], label_smoothing=0.2)", W),
    ("nn.cross_entropy(a, np.arange(30).reshape(5, 6) % 3, reduction='none')", X),
    ("nn.manual_seed(3); nn.dropout(a, 0.3)", X),
    ("nn.scaled_dot_product_attention(a, b, c, is_causal=True, enable_gqa=True)", Q, K, U),
    (
        "nn.scaled_dot_product_attention(a, a, b, c), nn.scaled_dot_product_attention(c, c, c)",
        K,
        U,
        noise(5, 5),
    ),
    ("nn.causal_self_attention(a, 6, 2, rotary_base=50)", noise(2, 5, 40)),
    (
        f"nn.causal_self_attention((a, b, b * b), 6, 2, rotary_base=9, padding_mask={PADDING})",
        noise(2, 5, 24),
        noise(2, 5, 8),
    ),
]


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(attending, "_TILE_SCORES", 1)
    monkeypatch.setattr(attending, "_FEWEST_QUERIES", 2)


@pytest.mark.parametrize("row", CASES, ids=lambda row: row[0])
def test_rules(row, small_tiles):
    check_derivative(function_of(row[0]), *row[1:], layouts=["columns", "half"], moves=3)


@pytest.mark.thorough
@pytest.mark.parametrize("row", CASES, ids=lambda row: row[0])
def test_rules_on_every_layout(row):
    check_derivative(function_of(row[0]), *row[1:], moves=3)


@pytest.mark.parametrize("row", [*CASES[:3], CASES[5]], ids=lambda row: row[0])
def test_large_blocks_take_the_same_formulas_through_the_engine(row, monkeypatch):
    monkeypatch.setattr(kernels, "_FUSED_ELEMENTS", 1)
    monkeypatch.setattr(kernels, "_known", Cache())
    monkeypatch.setattr(queue, "large", 1)
    check_derivative(function_of(row[0]), *row[1:], layouts=["columns", "half", "boxes"], moves=3)


def test_tiles_do_not_change_the_result(request):
    def attend():
        mask = noise(2, 1, 5, 5) > -0.7
        return nn.scaled_dot_product_attention(Q, K, U, mask, is_causal=True, enable_gqa=True)

    whole = attend()
    request.getfixturevalue("small_tiles")
    assert_same(attend(), whole)


def test_attention_takes_memory_linear_in_the_length():
    x = noise(1, 2048, 12).astype(np.float32)
    tracemalloc.start()
    grad(lambda x: nn.causal_self_attention(x, 2).sum())(x)
    nn.scaled_dot_product_attention(x, x, x, is_causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048**2 * 4 / 3


def test_padding_changes_nothing_for_the_real_tokens():
    fused, real, cache = noise(2, 5, 40), eval(PADDING), nn.KVCache()
    x = place(fused, "columns")
    steps = [
        nn.causal_self_attention(
            x[:, a:b], 6, 2, cache=cache, rotary_base=9, padding_mask=real[:, :b]
        )
        for a, b in [(0, 3), (3, 4), (4, 5)]
    ]
    alone = nn.causal_self_attention(fused[1:, 2:], 6, 2, rotary_base=9)
    assert_same(np.concatenate(steps, 1)[1:, 2:], alone)
    moved = nn.causal_self_attention(x[1:, 2:], 6, 2, rotary_base=9, positions=[[7, 8, 9]])
    assert_same(moved, alone)
    with pytest.raises(ValueError, match=r"padding_mask.*\(2, 5\)"):
        nn.causal_self_attention(fused, 6, 2, padding_mask=real[0])
    with pytest.raises(da.UnsupportedError, match="KVCache"):
        grad(lambda x: nn.causal_self_attention(x, 6, 2, cache=nn.KVCache()).sum())(fused)


def test_the_padding_row_gets_no_gradient():
    found = grad(lambda w: nn.embedding([1, 2, 2], w, padding_idx=1).sum())(place(W, "rows"))
    assert_same(found, 2.0 * (np.arange(7) == 2)[:, None] + 0 * W)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_layers(dtype):
    def loss(x, w):
        return nn.cross_entropy(nn.linear(nn.silu(nn.rms_norm(x, 6)), w)[:, 0], np.arange(5))

    found = grad(loss, (0, 1))(X.astype(dtype), place(W.astype(dtype), "columns"))
    assert [g.dtype for g in found] == [dtype] * 2
    assert_same([g.astype(float) for g in found], grad(loss, (0, 1))(X, W), 0.03)


@pytest.mark.parametrize("shape", [(5, 3, 6), (700, 400)])
def test_dropout_masks_depend_on_neither_layout_nor_checkpoints(shape):
    def mask(x, wrap=lambda f: f):
        nn.manual_seed(1)
        layer = wrap(nn.Dropout(0.25))
        return grad(lambda x: wrap(lambda x: layer(layer(x)))(x).sum())(x)

    x = np.ones(shape, np.float32)
    expected = mask(x)
    assert abs((expected > 0).mean() - 0.75**2) < 2 / x.size**0.5
    for layout in ("columns", "boxes", "half"):
        assert_same(mask(place(x, layout), checkpoint), expected)
    assert nn.Dropout().eval()(x) is x
