"""A Llama's training step here and in PyTorch's DTensor, with one plan, in one interleaved run.

OMP_NUM_THREADS=1 mpirun -n 2 python -m benchmarks.training

Both run in the same processes, on one thread each, from the same weights. It needs `torch`.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.distributed import tensor as dt
from torch.distributed.tensor import parallel as tp
from torch.nn import functional as F

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles
from distarray import nn
from distarray.parallel import AdamW, ShardedOptimizer
from examples.llama_model import Config, Llama


def twin_of(module: nn.Module) -> Any:
    """A tree of PyTorch's modules with the same names and values."""
    if isinstance(module, nn.Linear):
        twin = torch.nn.Linear(module.in_features, module.out_features, bias=False)
    elif isinstance(module, nn.Embedding):
        twin = torch.nn.Embedding(*module.weight.shape)
    elif isinstance(module, nn.RMSNorm):
        twin = torch.nn.RMSNorm(module.normalized_shape, module.eps)
    else:
        return torch.nn.ModuleDict({name: twin_of(each) for name, each in module.named_children()})
    twin.weight.data = torch.tensor(module.weight)
    return twin


def dtensor_step(whole: Llama, tokens: Any) -> Callable[[], float]:
    config, model, ids = whole.config, twin_of(whole), torch.tensor(tokens)
    block = {f"self_attn.{part}_proj": tp.ColwiseParallel() for part in "qkv"}
    block |= {f"mlp.{part}_proj": tp.ColwiseParallel() for part in ("gate", "up")}
    block |= {"self_attn.o_proj": tp.RowwiseParallel(), "mlp.down_proj": tp.RowwiseParallel()}
    plan = {f"model.layers.*.{name}": style for name, style in block.items()}
    plan["model.embed_tokens"] = tp.RowwiseParallel(input_layouts=dt.Replicate())
    plan["lm_head"] = tp.ColwiseParallel(use_local_output=False)
    tp.parallelize_module(model, dt.init_device_mesh("cpu", (WORLD.size,)), plan)
    optimizer, width = torch.optim.AdamW(model.parameters()), config.head_dim
    rates = config.rope_theta ** (-torch.arange(0, width, 2) / width)
    angles = torch.outer(torch.arange(ids.shape[1] - 1), rates).repeat(1, 2)
    cos, sin = angles.cos(), angles.sin()

    def rotated(x: Any) -> Any:
        return x * cos + torch.cat([-x[..., width // 2 :], x[..., : width // 2]], -1) * sin

    def step() -> float:
        x = model.model.embed_tokens(ids[:, :-1])
        for layer in model.model.layers.values():
            h, attention, mlp = layer.input_layernorm(x), layer.self_attn, layer.mlp
            q, k, v = (
                attention[f"{p}_proj"](h).unflatten(2, (-1, width)).transpose(1, 2) for p in "qkv"
            )
            mixed = F.scaled_dot_product_attention(
                rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
            )
            x = x + attention.o_proj(mixed.transpose(1, 2).flatten(2))
            h = layer.post_attention_layernorm(x)
            x = x + mlp.down_proj(F.silu(mlp.gate_proj(h)) * mlp.up_proj(h))
        logits = model.lm_head(model.model.norm(x))
        with tp.loss_parallel():
            loss = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def distarray_step(model: Llama, tokens: Any) -> Callable[[], float]:
    model.apply_tp(da.default_mesh())
    optimizer = ShardedOptimizer(model, AdamW())
    loss_and_gradients = nn.value_and_grad(model, model.loss)

    def step() -> float:
        loss, gradients = loss_and_gradients(tokens)
        optimizer.step(gradients)
        da.synchronize()
        return float(loss)

    return step


def compare(config: Config, batch: int, length: int, rounds: int) -> None:
    model = Llama(config)
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=(batch, length + 1))
    steps = {"DTensor": dtensor_step(model, tokens), "distarray": distarray_step(model, tokens)}
    theirs, ours = ([step() for _ in range(3)] for step in steps.values())
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, err_msg="the losses differ")
    times = interleave(steps, rounds)
    low, middle, high = ratio_quartiles(times["distarray"], times["DTensor"])
    medians = "".join([f"{format_seconds(statistics.median(t)):>12}" for t in times.values()])
    size = f"width {config.hidden_size}, {batch} x {length} tokens"
    da.print(f"{size:<28}{medians}{middle:>8.2f}  {low:.2f} to {high:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 512], help="multiples of 16")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--sequence-length", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        store = WORLD.bcast(f"file://{folder}/store")
        torch.distributed.init_process_group("gloo", store, rank=WORLD.rank, world_size=WORLD.size)
        da.print(f"{'':<28}{'DTensor':>12}{'distarray':>12}{'ratio':>8}  quartiles")
        for width in args.widths:
            config = Config(16 * width, width, 3 * width, args.layers, 8, 4)
            compare(config, args.batch_size, args.sequence_length, args.rounds)
        torch.distributed.destroy_process_group()
        WORLD.Barrier()


if __name__ == "__main__":
    main()
