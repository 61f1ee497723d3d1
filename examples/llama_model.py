"""Llama, written for one device, with a plan that shards it and a loader for its weights."""

import json
from dataclasses import dataclass, fields

import numpy as np

import distarray as da
from distarray import nn
from distarray.autodiff import checkpoint
from distarray.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)


@dataclass
class Config:
    """The entries of a model's config.json that matter here."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    def __post_init__(self):
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads


class Attention(nn.Module):
    def __init__(self, config):
        self.heads = config.num_attention_heads, config.num_key_value_heads
        self.rope_theta = config.rope_theta
        queries, keys = (count * config.head_dim for count in self.heads)
        self.q_proj = nn.Linear(config.hidden_size, queries, config.attention_bias)
        self.k_proj = nn.Linear(config.hidden_size, keys, config.attention_bias)
        self.v_proj = nn.Linear(config.hidden_size, keys, config.attention_bias)
        self.o_proj = nn.Linear(queries, config.hidden_size, config.attention_bias)

    def forward(self, x, mask, cache):
        qkv = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        mixed = nn.causal_self_attention(
            qkv, *self.heads, cache=cache, rotary_base=self.rope_theta, padding_mask=mask
        )
        return self.o_proj(mixed)


class MLP(nn.Module):
    def __init__(self, config):
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, config.mlp_bias)

    def forward(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config):
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config)

    def forward(self, x, mask=None, cache=None):
        x = x + self.self_attn(self.input_layernorm(x), mask, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, config):
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)


class Llama(nn.Module):
    """Its parameters have the names that `transformers` saves them under."""

    def __init__(self, config):
        self.config = config
        self.model = Decoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(self, tokens, mask=None, caches=None, recompute=False):
        """The logits that follow each token, or with `caches` only the last."""
        x, blocks = self.model.embed_tokens(tokens), self.model.layers
        for block, cache in zip(blocks, caches or [None] * len(blocks)):
            x = (checkpoint(block) if recompute else block)(x, mask, cache)
        return self.lm_head(self.model.norm(x[:, -1:] if caches else x))

    def loss(self, tokens, recompute=False):
        """The mean loss of predicting each token of each row from those before it."""
        logits = self(tokens[:, :-1], recompute=recompute)
        return nn.cross_entropy(logits.swapaxes(1, 2), tokens[:, 1:])

    def generate(self, prompts, count, temperature=0.0, **sampling):
        """Yield `count` times the next token of each prompt. Short ones are padded on the left."""
        longest = max(map(len, prompts))
        tokens = np.array([[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts])
        real = np.arange(longest + count) >= [[longest - len(prompt)] for prompt in prompts]
        caches = [nn.KVCache(longest + count) for _ in self.model.layers]
        for step in range(count):
            mask = None if real.all() else real[:, : longest + step]
            tokens = nn.sample(self(tokens, mask, caches), temperature, **sampling)
            yield tokens[:, 0].tolist()

    def apply_tp(self, tp_mesh, sequence_parallel=False):
        """Shard the model. Nothing above this method knows about ranks."""
        config, residual = self.config, da.Shard(1) if sequence_parallel else None
        heads = {"heads": config.num_attention_heads, "kv_heads": config.num_key_value_heads}
        block = {
            **{f"self_attn.{part}_proj": ColwiseParallel(**heads, parts=part) for part in "qkv"},
            "self_attn.o_proj": RowwiseParallel(**heads, output_layouts=residual),
            "mlp.gate_proj": ColwiseParallel(),
            "mlp.up_proj": ColwiseParallel(),
            "mlp.down_proj": RowwiseParallel(output_layouts=residual),
        }
        plan = {
            "model.embed_tokens": RowwiseParallel(output_layouts=residual),
            "lm_head": ColwiseParallel(),
        }
        if sequence_parallel:
            block["*_layernorm"] = SequenceParallel(output_layouts=da.Replicate())
            plan["model.norm"] = SequenceParallel()
        plan |= {f"model.layers.*.{name}": style for name, style in block.items()}
        parallelize_module(self, tp_mesh, plan)


def read_config(folder):
    stored = json.loads((folder / "config.json").read_text())
    rope = stored.get("rope_parameters") or stored.get("rope_scaling") or {}
    variant = (
        stored.get("model_type"),
        stored.get("hidden_act", "silu"),
        rope.get("rope_type", rope.get("type", "default")),
    )
    if variant != ("llama", "silu", "default"):
        raise ValueError(f"{folder} holds no Llama with SiLU and unscaled rotation, but {variant}")
    stored |= rope
    return Config(**{f.name: stored[f.name] for f in fields(Config) if f.name in stored})


def unloaded_llama(folder):
    """The model in `folder`, without memory. Shard it, then call `load_weights`."""
    with nn.unallocated():
        return Llama(read_config(folder))


def load_weights(model, folder):
    """Fill `model`, in float32. Each rank reads only its slices of the files."""
    index = folder / "model.safetensors.index.json"
    path = index if index.exists() else folder / "model.safetensors"
    if missing := model.load_state_dict(path, strict=False).missing_keys:
        raise ValueError(f"{path} lacks {missing}")
    return model
