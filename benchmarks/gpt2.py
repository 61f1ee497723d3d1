"""Greedy decoding by a GPT-2 with random weights, which at the default size has the real shape."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

import distarray as da
from benchmarks.by_hand import summed
from benchmarks.workload import Workload
from examples import gpt2_model

PROMPT, TOKENS = [464, 361, 286, 120, 318], 12


def _config(size):
    share = min(size / 4096, 1)
    return gpt2_model.Config(max(int(50257 * share), 512), 64, n_layer=max(int(12 * share), 1))


@lru_cache(1)
def _weights(size):
    with da.nn.unallocated():
        model = gpt2_model.GPT2(_config(size))
    rng = np.random.default_rng(0)
    return {
        name: (rng.random(p.shape, np.float32) - 0.5) * 0.2 + ("ln" in name and "weight" in name)
        for name, p in model.named_parameters()
    }


def prepare(lib, marker):
    with da.nn.unallocated():
        model = gpt2_model.GPT2(_config(marker.shape[1]))
    if isinstance(marker, da.DistArray):
        model.apply_tp(marker.mesh)
    model.load_state_dict(_weights(marker.shape[1]), strict=False)
    return [model]


def _share(comm, count):
    edges = [count * k // comm.size for k in range(comm.size + 1)]
    return slice(*list(pairwise(edges))[comm.rank])


def _normalised(x, weight, bias):
    x = x - x.mean(-1, keepdims=True)
    return x / ((x * x).mean(-1, keepdims=True) + 1e-5) ** 0.5 * weight + bias


def _own_weights(comm, xp, config, whole):
    """Megatron's split: whole heads, the hidden units of the MLP, and the vocabulary."""
    heads, width = _share(comm, config.n_head), config.n_embd // config.n_head
    features = np.arange(heads.start * width, heads.stop * width)
    fused = np.concatenate([features + k * config.n_embd for k in range(3)])
    hidden = _share(comm, 4 * config.n_embd)
    cuts = {
        "c_attn.weight": fused,
        "c_attn.bias": fused,
        "attn.c_proj.weight": (..., features),
        "c_fc.weight": hidden,
        "c_fc.bias": hidden,
        "mlp.c_proj.weight": (..., hidden),
        "wte.weight": _share(comm, config.vocab_size),
    }
    return {
        name: xp.asarray(w[next((c for end, c in cuts.items() if name.endswith(end)), ...)].copy())
        for name, w in whole.items()
    }


def by_hand(comm, xp, marker):
    config = _config(marker.shape[1])
    w = _own_weights(comm, xp, config, _weights(marker.shape[1]))
    words, width = _share(comm, config.vocab_size), config.n_embd // config.n_head
    heads = len(w["h.0.attn.c_attn.bias"]) // (3 * width)

    def block(p, x, cache, start):
        count, stop = len(x), start + len(x)
        y = _normalised(x, w[p + "ln_1.weight"], w[p + "ln_1.bias"])
        y = y @ w[p + "attn.c_attn.weight"].T + w[p + "attn.c_attn.bias"]
        y = y.reshape(count, 3, heads, width).transpose(1, 2, 0, 3)
        cache[:, :, start:stop] = y[1:]
        scores = y[0] @ cache[0, :, :stop].swapaxes(1, 2) * width**-0.5
        if count > 1:
            scores += xp.triu(xp.full((count, stop), -np.inf, np.float32), start + 1)
        scores = xp.exp(scores - scores.max(-1, keepdims=True))
        y = scores / scores.sum(-1, keepdims=True) @ cache[1, :, :stop]
        y = y.swapaxes(0, 1).reshape(count, -1) @ w[p + "attn.c_proj.weight"].T
        x = x + summed(comm, xp, y) + w[p + "attn.c_proj.bias"]
        y = _normalised(x, w[p + "ln_2.weight"], w[p + "ln_2.bias"])
        y = y @ w[p + "mlp.c_fc.weight"].T + w[p + "mlp.c_fc.bias"]
        y = 0.5 * y * (1 + xp.tanh(0.7978845608028654 * (y + 0.044715 * y * y * y)))
        return x + summed(comm, xp, y @ w[p + "mlp.c_proj.weight"].T) + w[p + "mlp.c_proj.bias"]

    def work():
        caches = xp.empty((config.n_layer, 2, heads, len(PROMPT) + TOKENS, width), np.float32)
        tokens, start = list(PROMPT), 0
        for _ in range(TOKENS):
            x = xp.zeros((len(tokens) - start, config.n_embd), np.float32)
            for k, token in enumerate(tokens[start:]):
                if words.start <= token < words.stop:
                    x[k] = w["wte.weight"][token - words.start]
            x = summed(comm, xp, x) + w["wpe.weight"][start : len(tokens)]
            for layer in range(config.n_layer):
                x = block(f"h.{layer}.", x, caches[layer], start)
            logits = w["wte.weight"] @ _normalised(x[-1], w["ln_f.weight"], w["ln_f.bias"])
            best = int(logits.argmax())
            bids = xp.empty((comm.size, 2))
            comm.Allgather(xp.asarray([[float(logits[best]), best + words.start]]), bids)
            start = len(tokens)
            tokens.append(int(bids[int(bids[:, 0].argmax()), 1]))
        return np.array(tokens[len(PROMPT) :])

    return work


GPT2 = Workload(
    "GPT-2",
    lambda n: [(n, n)],
    lambda lib, model: np.array(list(model.generate(PROMPT, TOKENS))),
    by_hand,
    axis=None,
    peers=False,
    prepare=prepare,
)
