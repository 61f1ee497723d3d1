"""GPT-2, written for one device, with a plan that shards it and a loader for its weights."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

import distarray as da
from distarray import nn
from distarray.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)


@dataclass
class Config:
    """The entries of a model's config.json that matter here."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = None


class Attention(nn.Module):
    def __init__(self, config):
        self.heads = config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x, cache):
        return self.c_proj(nn.causal_self_attention(self.c_attn(x), self.heads, cache=cache))


class MLP(nn.Module):
    def __init__(self, config):
        inner = config.n_inner or 4 * config.n_embd
        self.c_fc = nn.Linear(config.n_embd, inner)
        self.c_proj = nn.Linear(inner, config.n_embd)

    def forward(self, x):
        return self.c_proj(nn.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config):
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.mlp = MLP(config)

    def forward(self, x, cache=None):
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, config):
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, tokens, caches=None):
        """The logits that follow each token, or with `caches` only the last."""
        start = len(caches[0]) if caches else 0
        x = self.wte(tokens) + self.wpe(np.arange(start, start + tokens.shape[1])[None])
        for block, cache in zip(self.h, caches or [None] * len(self.h)):
            x = block(x, cache)
        return self.lm_head(self.ln_f(x[:, -1:] if caches else x))

    def generate(self, prompt, count):
        """Yield the `count` tokens that greedily follow the tokens `prompt`."""
        caches = [nn.KVCache(len(prompt) + count) for _ in self.h]
        for _ in range(count):
            prompt = [int(self(np.array([prompt]), caches).argmax())]
            yield prompt[0]

    def apply_tp(self, tp_mesh, sequence_parallel=False):
        """Shard the model. Nothing above this method knows about ranks."""
        heads = self.config.n_head
        residual = da.Shard(1) if sequence_parallel else None
        plan = {
            "wte": RowwiseParallel(output_layouts=residual),
            "h.*.attn.c_attn": ColwiseParallel(heads=heads, parts="qkv"),
            "h.*.attn.c_proj": RowwiseParallel(heads=heads, output_layouts=residual),
            "h.*.mlp.c_fc": ColwiseParallel(),
            "h.*.mlp.c_proj": RowwiseParallel(output_layouts=residual),
            "lm_head": ColwiseParallel(),
        }
        if sequence_parallel:
            plan |= {"h.*.ln_?": SequenceParallel(), "ln_f": SequenceParallel()}
        parallelize_module(self, tp_mesh, plan)


def find_model(name):
    """The folder of a model: `name` itself, or a download from the Hugging Face hub."""
    files = ["config.json", "model*.safetensors*", "tokenizer.json"]
    if Path(name).is_dir():
        folder = Path(name)
    else:
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(name, allow_patterns=files))
    if missing := [file for file in files if not any(folder.glob(file))]:
        raise FileNotFoundError(f"{name} lacks {' and '.join(missing)}")
    return folder


def read_config(folder):
    stored = json.loads((folder / "config.json").read_text())
    variant = stored.get("model_type"), stored.get("activation_function", "gelu_new")
    scaled = stored.get("scale_attn_weights", True) and not stored.get(
        "scale_attn_by_inverse_layer_idx"
    )
    if variant != ("gpt2", "gelu_new") or not scaled or not stored.get("tie_word_embeddings", True):
        raise ValueError(f"{folder} holds no model with the original architecture of GPT-2")
    return Config(**{f.name: stored[f.name] for f in fields(Config) if f.name in stored})


def load_tokenizer(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # From version 1.0 of the library on, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def stored_names(path):
    """The names of the tensors in a safetensors file."""
    with open(path, "rb") as file:
        return set(json.loads(file.read(int.from_bytes(file.read(8), "little"))))


def load_gpt2(folder, mesh, sequence_parallel=False):
    """The model in `folder`, sharded over `mesh`. Each rank reads only its slices of the file."""
    with nn.unallocated():
        model = GPT2(read_config(folder))
    model.apply_tp(mesh, sequence_parallel)
    path = folder / "model.safetensors"
    prefix = "" if "wte.weight" in stored_names(path) else "transformer."
    for name, parameter in model.named_parameters():
        shards = parameter.spec.build_metadata(parameter.shape, mesh)
        # The file has the matrices of the blocks as (in, out).
        flipped = name.startswith("h.")
        if flipped:
            shards = [da.ShardMetadata(s.offsets[::-1], s.sizes[::-1], s.rank) for s in shards]
        spec = da.EnumerableShardingSpec(shards)
        value = da.load(path, key=prefix + name, mesh=mesh, placements=spec)
        model.load_state_dict({name: value.T if flipped else value}, strict=False)
    return model
