"""Fine-tune a Llama on a text file, on a data-parallel by tensor-parallel mesh.

mpirun -n 4 python examples/finetune.py book.txt --steps 100 --checkpoint run

SIGTERM or SIGUSR1 makes it save and stop. The same command then resumes, on any mesh.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from gpt2_model import find_model, load_tokenizer
from llama_model import load_weights, unloaded_llama

import distarray as da
from distarray import nn
from distarray.parallel import (
    AdamW,
    ShardedOptimizer,
    TensorParallelConfig,
    TensorParallelTransform,
    fully_shard,
    shard_parameter,
)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("--model", default=default, metavar="NAME_OR_DIR")
    parser.add_argument("--steps", type=positive, default=100, help="in all, over resumed runs")
    parser.add_argument("--batch-size", type=positive, default=4)
    parser.add_argument("--sequence-length", type=positive, default=128)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--tp-size", type=positive, help="default: 2 if that divides the ranks")
    parser.add_argument("--sequence-parallel", action="store_true")
    parser.add_argument("--fully-shard", action="store_true", help="over data-parallel ranks too")
    parser.add_argument("--recompute", action="store_true", help="keep one activation a block")
    parser.add_argument("--checkpoint", type=Path, default=Path("finetuned"), metavar="DIR")
    return parser, parser.parse_args()


def main():
    parser, args = parse_arguments()
    stop = da.stop_flag()
    collective = da.MeshCollective(tp_size=args.tp_size or 2 - da.default_mesh().size % 2)
    mesh = collective.mesh
    folder = da.on_root(find_model, args.model)
    if not folder.exists():  # This rank's node does not share rank 0's download.
        folder = find_model(args.model)
    tokens = np.array(load_tokenizer(folder).encode(args.text.read_text("utf-8")).ids)
    if len(tokens) <= args.sequence_length:
        parser.error(f"{args.text} has {len(tokens)} tokens; it needs more than --sequence-length")

    def batch(step):
        """Windows of the text, one after another. They depend on the step alone."""
        numbers = step * args.batch_size + np.arange(args.batch_size)
        starts = numbers % ((len(tokens) - 1) // args.sequence_length) * args.sequence_length
        windows = tokens[starts[:, None] + np.arange(args.sequence_length + 1)]
        return da.distribute(windows, mesh, [da.Shard(0), da.Replicate()])

    config = TensorParallelConfig({"sequence_parallel": args.sequence_parallel})
    model = TensorParallelTransform(config, collective).apply(unloaded_llama(folder))
    if args.fully_shard:
        fully_shard(model, mesh)
    elif collective.tp_mesh is None:  # As replicas, the parameters share their optimiser's state.
        for name, _ in list(model.named_parameters()):
            shard_parameter(model, name, [da.Replicate()] * 2, mesh=mesh)
    load_weights(model, folder)
    rule, undecayed = AdamW(args.lr), AdamW(args.lr, weight_decay=0)
    optimizer = ShardedOptimizer(model, rule, groups={"*norm.weight": undecayed}, max_norm=1.0)

    def state(step):
        parameters = dict(model.named_parameters())
        return {"step": step, "model": parameters, "optimizer": optimizer.state_dict()}

    da.print(f"{mesh.shape[0]} data-parallel by {mesh.shape[1]} tensor-parallel ranks", flush=True)
    step = 0
    if da.on_root((args.checkpoint / "manifest.json").exists):
        saved = da.load_checkpoint(args.checkpoint, like=state(0))
        model.load_state_dict(saved.pop("model"))
        optimizer.load_state_dict(saved.pop("optimizer"))
        step = saved["step"]
        da.print(f"resumed after step {step}", flush=True)

    loss_and_gradients = nn.value_and_grad(model, model.loss)
    while step < args.steps and not stop():
        start = time.perf_counter()
        loss, gradients = loss_and_gradients(batch(step), args.recompute)
        norm = optimizer.step(gradients)
        del gradients
        step, seconds = step + 1, time.perf_counter() - start
        da.print(f"step {step}: loss {loss:.5f}, gradient {norm:.4f}, {seconds:.1f} s", flush=True)
    da.save_checkpoint(args.checkpoint, state(step))
    da.print(f"{'finished' if step >= args.steps else 'stopped'} after step {step}, and saved")


if __name__ == "__main__":
    main()
