"""Whole models, sharded, against their unsharded selves."""

import copy
from collections import Counter

import numpy as np
import pytest

import distarray as da
from distarray import Replicate, Shard, nn
from distarray.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from examples.gpt2_model import GPT2, Config
from tests.harness import assert_same, line, plane

VOCABULARY, WIDTH = 23, 4
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(3, 5))
several_ranks = pytest.mark.skipif("line().size == 1", reason="one rank sends nothing")


class LlamaBlock(nn.Module):
    def __init__(self, heads, kv_heads, fused):
        self.sizes = [heads * WIDTH, kv_heads * WIDTH, kv_heads * WIDTH]
        features = heads * WIDTH
        self.attention_norm, self.mlp_norm = nn.RMSNorm(features), nn.RMSNorm(features)
        widths = [sum(self.sizes)] if fused else self.sizes
        self.qkv = nn.ModuleList(nn.Linear(features, n, bias=False) for n in widths)
        self.out = nn.Linear(features, features, bias=False)
        self.gate_up = nn.Linear(features, 2 * 11, bias=False)
        self.down = nn.Linear(11, features, bias=False)

    def forward(self, x, cache):
        normed = self.attention_norm(x)
        x = x + self.out(self.attend([layer(normed) for layer in self.qkv], cache))
        gate, up = np.split(self.gate_up(self.mlp_norm(x)), 2, axis=-1)
        return x + self.down(nn.silu(gate) * up)

    def attend(self, parts, cache):
        heads, kv_heads = (size // WIDTH for size in self.sizes[:2])
        batch, length, _ = parts[0].shape
        if len(parts) == 3:
            q, k, v = (x.reshape(batch, length, -1, WIDTH).swapaxes(1, 2) for x in parts)
        elif heads == kv_heads:
            q, k, v = parts[0].reshape(batch, length, 3, heads, WIDTH).transpose(2, 0, 3, 1, 4)
        else:
            return nn.causal_self_attention(parts[0], heads, kv_heads, cache=cache, rotary_base=1e4)
        q, k = nn.rotary_embedding(q, len(cache)), nn.rotary_embedding(k, len(cache))
        k, v = cache.append(k, v)
        mask = nn.causal_mask(length, len(cache))
        mixed = nn.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        return mixed.swapaxes(1, 2).reshape(batch, length, -1)


class Llama(nn.Module):
    def __init__(self, heads, kv_heads, fused):
        self.heads, self.fused = {"heads": heads, "kv_heads": kv_heads}, fused
        self.embed = nn.Embedding(VOCABULARY, heads * WIDTH)
        self.layers = nn.ModuleList(LlamaBlock(heads, kv_heads, fused) for _ in range(2))
        self.head = nn.Linear(heads * WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens, caches=None):
        x = self.embed(tokens)
        for layer, cache in zip(self.layers, caches or [nn.KVCache(), nn.KVCache()]):
            x = layer(x, cache)
        return self.head(x)

    def apply_tp(self, mesh, sequence_parallel=False):
        residual = Shard(1) if sequence_parallel else None
        plan = {
            "embed": RowwiseParallel(output_layouts=residual),
            "layers.*.out": RowwiseParallel(**self.heads, output_layouts=residual),
            "layers.*.gate_up": ColwiseParallel(parts=2),
            "layers.*.down": RowwiseParallel(output_layouts=residual),
            "head": ColwiseParallel(),
        }
        for k, parts in enumerate(["qkv"] if self.fused else "qkv"):
            plan[f"layers.*.qkv.{k}"] = ColwiseParallel(**self.heads, parts=parts)
        if sequence_parallel:
            plan["layers.*.*_norm"] = SequenceParallel(output_layouts=Replicate())
        parallelize_module(self, mesh, plan)


def gpt2(heads=5):
    return GPT2(Config(VOCABULARY, 16, heads * WIDTH, 2, heads))


MODELS = {
    "gpt2": gpt2,
    "gpt2 with few heads": lambda: gpt2(2),
    "llama": lambda: Llama(6, 2, fused=False),
    "llama fused": lambda: Llama(6, 3, fused=True),
    "llama without groups": lambda: Llama(5, 5, fused=True),
    "llama with one kv head": lambda: Llama(3, 1, fused=True),
}


def pair(name, mesh, sequence_parallel=False):
    """A model with random weights, norms included, and a sharded copy."""
    whole, rng = MODELS[name](), np.random.default_rng(1)
    whole.load_state_dict({n: rng.normal(size=p.shape) / 3 for n, p in whole.named_parameters()})
    model = copy.deepcopy(whole)
    with da.forbid_communication():
        model.apply_tp(mesh, sequence_parallel)
    return whole, model


def collectives(trace):
    return Counter(event.collective for event in trace.events)


@pytest.mark.parametrize("sequence_parallel", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_logits_with_and_without_a_cache(name, sequence_parallel):
    whole, model = pair(name, line(), sequence_parallel)
    expected = whole(TOKENS)
    assert_same(model(TOKENS), expected, 1e-4)
    caches = [nn.KVCache(2), nn.KVCache(2)]
    for start, stop in [(0, 2), (2, 3), (3, 5)]:
        assert_same(model(TOKENS[:, start:stop], caches)[:, -1], expected[:, stop - 1], 1e-4)


@several_ranks
@pytest.mark.parametrize("name", MODELS)
def test_two_all_reduces_a_block_and_one_for_the_embedding(name):
    _, model = pair(name, line())
    with da.trace_communication() as trace:
        model(TOKENS)
    assert collectives(trace) == {"all_reduce": 5}, str(trace)
    activation = TOKENS.size * next(model.parameters()).shape[1] * 4
    assert {event.bytes_sent for event in trace.events} == {activation}


@several_ranks
@pytest.mark.parametrize("name", MODELS)
def test_the_cache_never_moves(name):
    _, model = pair(name, line())
    caches = [nn.KVCache(2), nn.KVCache(2)]
    with da.trace_communication() as trace:
        for position in range(3):
            model(TOKENS[:, [position]], caches)
    assert collectives(trace) == {"all_reduce": 3 * 5}, str(trace)


@several_ranks
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_sequence_parallelism_scatters_and_gathers_instead(name):
    _, model = pair(name, line(), sequence_parallel=True)
    with da.trace_communication() as trace:
        model(np.tile(TOKENS, 3))
    assert collectives(trace) == {"reduce_scatter": 5, "all_gather": 5}, str(trace)


@pytest.mark.parametrize("sequence_parallel", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "llama with one kv head"])
def test_a_batch_that_is_sharded_over_the_data_parallel_ranks(name, sequence_parallel):
    mesh = plane()
    whole, model = pair(name, mesh["tp"], sequence_parallel)
    for tokens in (
        da.distribute(TOKENS, mesh, [Shard(0), Replicate()]),
        da.distribute(TOKENS, mesh["dp"], Shard(0)),
    ):
        with da.trace_communication() as trace:
            logits = model(tokens)
        assert logits.local_shape[0] == tokens.local_shape[0]
        assert sequence_parallel or set(collectives(trace)) <= {"all_reduce"}, str(trace)
        assert_same(logits, whole(TOKENS), 1e-4)


def test_a_model_is_sharded_before_it_has_memory():
    config = Config(1200, 4, 48, 2, 12)
    whole = GPT2(config)
    with nn.unallocated():
        model = GPT2(config)
    model.apply_tp(line())
    assert all(isinstance(parameter, nn.Unallocated) for parameter in model.parameters())
    model.load_state_dict(whole.state_dict())
    assert model.lm_head.weight is model.wte.weight
    held = sum(p.local_nbytes for p in model.parameters()) / sum(
        p.nbytes for p in whole.parameters()
    )
    assert abs(held - 1 / line().size) < 0.04
    assert list(model.generate([3, 1], 3)) == list(whole.generate([3, 1], 3))
    for name, parameter in whole.state_dict().items():
        assert_same(model.state_dict()[name], parameter)
