"""Each function on every awkward layout, against its definition in plain NumPy."""

import math

import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard, nn
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

X, W, B = sample(5, 3, 6), sample(7, 6), sample(7)
SCALE, SHIFT = sample(6, seed=1), sample(6, seed=2)
IDS = np.array([[0, 6, 3], [2, 2, 5], [6, 0, 1], [4, 4, 4]])
Q, K, V = sample(2, 6, 3, 4) / 4, sample(2, 2, 5, 4) / 4, sample(2, 2, 5, 3)
erfc = np.vectorize(math.erfc)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention(q, k, v, bias=0.0):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    return softmax(np.einsum("bhle,bhse->bhls", q, k) / 2 + bias, -1) @ v


def rotated(x, offset):
    pairs = x[..., :3] + 1j * x[..., 3:]
    pairs = pairs * np.exp(1j * np.outer(offset + np.arange(3), 1e4 ** (-np.arange(3) / 3)))
    return np.concatenate([pairs.real, pairs.imag], axis=-1)


ROWWISE = {
    "relu": (nn.relu, X * (X > 0) + 0.0),
    "gelu": (nn.gelu, X * erfc(-X / 2**0.5) / 2),
    "gelu-tanh": (
        lambda x: nn.gelu(x, "tanh"),
        X / (1 + np.exp(-2 * (2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))),
    ),
    "silu": (nn.silu, X / (1 + np.exp(-X))),
    "softmax": (nn.softmax, softmax(X, -1)),
    "log_softmax": (lambda x: nn.log_softmax(x, 0), np.log(softmax(X, 0))),
    "layer_norm": (
        lambda x: nn.layer_norm(x, 6, SCALE, SHIFT),
        (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * SCALE + SHIFT,
    ),
    "rms_norm": (
        lambda x: nn.rms_norm(x, (3, 6), eps=0.5),
        X / np.sqrt((X**2).mean((1, 2), keepdims=True) + 0.5),
    ),
    "rotary": (lambda x: nn.rotary_embedding(x, 7), rotated(X, 7)),
}


@pytest.mark.parametrize("name", ROWWISE)
def test_functions_of_one_array(name):
    function, expected = ROWWISE[name]
    assert type(function(X)) is np.ndarray
    assert_same(function(X), expected, 1e-12)
    for layout in LAYOUTS:
        x = place(X, layout)
        assert_same(function(x), expected, 1e-12)
        assert_same(x, X)


@pytest.mark.parametrize("name", ROWWISE)
def test_float32_stays_float32(name):
    function, expected = ROWWISE[name]
    wanted = float if name == "layer_norm" else np.float32  # Its parameters are float64.
    assert_same(function(place(X.astype(np.float32), "rows")), expected.astype(wanted), 1e-5)


@pytest.mark.parametrize("layout", [None, "rows", "columns"])
def test_each_row_is_rotated_from_its_own_offset(layout):
    x, offsets = np.stack([X[:2], X[2:4]]), np.array([3, 5])
    expected = np.stack([rotated(row, offset) for row, offset in zip(x, offsets)])
    x = x if layout is None else place(x, layout)
    for given in (offsets, list(offsets), place(offsets, "rows")):
        assert_same(nn.rotary_embedding(x, given), expected, 1e-12)
    with pytest.raises(ValueError, match="one a row"):
        nn.rotary_embedding(x, np.arange(3))


def test_whole_rows_stay_in_place():
    x = place(X, "uneven")
    with da.forbid_communication():
        y = nn.softmax(nn.gelu(nn.layer_norm(x, 6, place(SCALE, "replicated"))))
    assert y.shards == x.shards


def test_extreme_inputs_neither_overflow_nor_lose_the_tail():
    x = np.array([-1e4, -30, -8, 0, 30, 1e4])
    np.testing.assert_allclose(nn.gelu(x), x * erfc(-x / 2**0.5) / 2, rtol=1e-11, atol=1e-280)
    np.testing.assert_allclose(nn.silu(x)[[0, -1]], [0, 1e4])
    assert nn.softmax(x)[-1] == 1
    assert_same(nn.rms_norm(np.full(4, 1000, np.float16), 4), np.ones(4, np.float16))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_linear_and_embedding_with_any_weight(layout):
    weight = place(W, layout)
    inputs = ("rows", "columns", "half") if weight.mesh == plane() else ("rows", "boxes", "partial")
    assert_same(nn.linear(X, weight, B), X @ W.T + B)
    assert_same(nn.linear(X[0, 0], weight), W @ X[0, 0])
    assert_same(nn.linear(place(X, layout), W, B), X @ W.T + B)
    assert_same(nn.embedding(IDS, weight), W[IDS])
    assert_same(nn.embedding(place(IDS, layout), W), W[IDS])
    for other in inputs:
        x, ids = (da.distribute(place(a, other), weight.mesh) for a in (X, IDS))
        if place(X, other).mesh == weight.mesh:
            x, ids = place(X, other), place(IDS, other)
        assert_same(nn.linear(x, weight, place(B, "replicated")), X @ W.T + B)
        assert_same(nn.embedding(ids, weight), W[IDS])


@pytest.mark.parametrize("shape", [(1003, 300), (5, 30_000)])
def test_a_few_rows_times_a_large_weight(shape, monkeypatch):
    monkeypatch.setattr(nn.products, "_blas_threads", lambda: 1)
    x, weight = sample(3, shape[1]), sample(*shape)
    assert_same(nn.linear(x, weight), x @ weight.T)


def test_a_repeated_call_sees_new_values_and_modes():
    x, weight = place(X, "replicated"), place(W, "columns")
    for factor in (1, 2, 4):
        assert_same(nn.linear(x, weight), factor * X @ W.T)
        weight *= 2
    with da.keep_partial(), da.forbid_communication():
        y = nn.linear(x, weight)
    assert_same(y, 8 * X @ W.T)


def test_the_input_moves_and_not_the_weight():
    x, weight = place(sample(64, 6), "rows"), place(W, "rows")
    y = nn.linear(x, weight)
    assert [shard.sizes[1] for shard in y.shards] == [shard.sizes[0] for shard in weight.shards]


def test_a_cut_sum_stays_pending_with_its_bias_counted_once():
    weight, table = place(W, "columns"), place(W, "rows")
    with da.keep_partial(), da.forbid_communication():
        results = nn.linear(X, weight, B), nn.embedding(IDS, table)
    assert line().size == 1 or all(y.placements == (Partial(),) for y in results)
    assert_same(results, (X @ W.T + B, W[IDS]))


def test_empty_batches():
    assert_same(nn.linear(X[:0], place(W, "rows"), B), X[:0] @ W.T)
    assert_same(nn.embedding(IDS[:0], place(W, "rows")), W[IDS[:0]])
    assert_same(nn.layer_norm(place(X[:0], "rows"), 6), X[:0])


@pytest.mark.parametrize("index", [-1, 7])
def test_an_index_outside_the_table_raises_on_every_rank(index):
    with pytest.raises(IndexError, match="0 to 6"):
        nn.embedding(place(np.array([0, 1, 2, index]), "rows"), place(W, "rows"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_on_any_layout(layout):
    q, k, v = (place(x, layout) for x in (Q, K, V))
    causal = np.where(np.tri(3, 5), 0, -np.inf)
    attend = nn.scaled_dot_product_attention
    assert_same(attend(q, k, v, is_causal=True, enable_gqa=True), attention(Q, K, V, causal))
    bias = sample(2, 1, 1, 5)
    assert_same(attend(q, K, V, bias, enable_gqa=True), attention(Q, K, V, bias))


def test_attention_by_heads_sends_nothing():
    k, v = (np.repeat(x, 3, axis=1) for x in (K, V))
    arrays = [da.distribute(x, line(), Shard(1)) for x in (Q, k, v)]
    with da.forbid_communication():
        y = nn.scaled_dot_product_attention(*arrays, nn.causal_mask(3, 5))
    assert_same(y, attention(Q, K, V, np.where(np.tri(3, 5, 2), 0, -np.inf)))


def test_query_heads_that_straddle_groups():
    y = nn.scaled_dot_product_attention(da.distribute(Q, line(), Shard(1)), K, V, enable_gqa=True)
    assert_same(y, attention(Q, K, V))


def test_a_query_that_sees_no_key_gives_zeros():
    y = nn.scaled_dot_product_attention(Q[0, 0], K[0, 0], V[0, 0], np.tri(3, 5, -1, dtype=bool))
    assert not y[0].any()
    np.testing.assert_allclose(y[1], V[0, 0, 0])


@pytest.mark.parametrize("placements", [None, Shard(1), Replicate()])
def test_the_cache_grows_and_keeps_its_layout(placements):
    k, v = (x if placements is None else da.distribute(x, line(), placements) for x in (K, V))
    cache = nn.KVCache(capacity=2)
    with da.forbid_communication():
        for start, stop in [(0, 1), (1, 2), (2, 5)]:
            keys, values = cache.append(k[:, :, start:stop], v[:, :, start:stop])
    assert len(cache) == 5
    assert_same((keys, values), (K, V))
    assert placements is None or keys.local_nbytes == k.local_nbytes
    with pytest.raises(ValueError, match="do not continue"):
        cache.append(k[:1], v[:1])


@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_causal_self_attention_at_once_and_step_by_step(layout):
    fused = sample(2, 5, 40) / 4
    q, k, v = np.split(fused.reshape(2, 5, 10, 4).swapaxes(1, 2), [6, 8], axis=1)
    q, k = (nn.rotary_embedding(x, base=50) for x in (q, k))
    expected = attention(q, k, v, np.where(np.tri(5), 0, -np.inf)).swapaxes(1, 2).reshape(2, 5, 24)
    cache = nn.KVCache()
    for start, stop, kept in [(0, 5, None), (0, 2, cache), (2, 3, cache), (3, 5, cache)]:
        x = fused[:, start:stop] if layout is None else place(fused[:, start:stop], layout)
        y = nn.causal_self_attention(x, 6, 2, cache=kept, rotary_base=50)
        assert_same(y, expected[:, start:stop])


def test_a_cache_of_blocks_refuses_another_split():
    fused, cache = sample(2, 1, 12), nn.KVCache()
    nn.causal_self_attention(place(fused, "owner"), 2, cache=cache)
    with pytest.raises(da.LayoutError, match="another layout"):
        nn.causal_self_attention(fused, 2, cache=cache)


@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_cross_entropy(layout):
    target = np.array([2, 0, -100, 5, 5, 1, 3])
    scores = np.log(softmax(W, 1))
    losses = np.where(target < 0, 0, -scores[np.arange(7), target.clip(0)])
    smooth = np.where(target < 0, 0, -scores.mean(1))
    logits, placed = (x if layout is None else place(x, layout) for x in (W, target))
    assert_same(nn.cross_entropy(logits, placed), losses.sum() / 6)
    assert_same(nn.cross_entropy(logits, target, reduction="none"), losses)
    smoothed = nn.cross_entropy(W, placed, reduction="sum", label_smoothing=0.25)
    assert_same(smoothed, (0.75 * losses + 0.25 * smooth).sum())


def test_cross_entropy_leaves_the_logits_sharded():
    logits = place(sample(2, 4000), "columns")
    with da.trace_communication() as trace:
        nn.cross_entropy(logits, [3999, 7])
    assert trace.bytes_received < 500


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.linear(X, W.T), ValueError, r"\(5, 3, 6\), \(6, 7\)"),
        (lambda: nn.linear(X, W, SCALE), ValueError, "bias"),
        (lambda: nn.embedding(X, W), TypeError, "integer"),
        (lambda: nn.layer_norm(X, 3), ValueError, "ends so"),
        (lambda: nn.gelu(X, "fast"), ValueError, "'tanh'"),
        (lambda: nn.rotary_embedding(V), ValueError, "even"),
        (lambda: nn.scaled_dot_product_attention(Q, K, V), ValueError, "enable_gqa"),
        (lambda: nn.scaled_dot_product_attention(K, K, V, K), ValueError, "broadcast"),
        (lambda: nn.cross_entropy(W, np.arange(7)), IndexError, "0 to 5"),
        (lambda: nn.cross_entropy(W, np.arange(6)), ValueError, "target of shape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
