"""GPT-2's decoding speed on all ranks, on one, and in `transformers`, in one interleaved run.

OMP_NUM_THREADS=1 mpirun -n 2 python -m benchmarks.decoding

PyTorch runs on rank 0 with as many threads as there are ranks, so ranks must not be bound to cores.
It is left out unless `torch` and `transformers` are installed.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from mpi4py import MPI
from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks.timing import WORLD, format_seconds, ratio_quartiles, sleep_until_all_arrive
from examples.gpt2_model import find_model, load_gpt2, load_tokenizer

Generate = Callable[[list[int], int], Iterator[int]]


def load_transformers(folder: Path) -> Generate:
    """A bare greedy loop with a KV cache, which is faster than the library's own `generate`."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    torch.set_num_threads(WORLD.size)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def generate(prompt: list[int], count: int) -> Iterator[int]:
        cache = DynamicCache(config=model.config)
        for _ in range(count):
            logits = model(torch.tensor([prompt]), cache, use_cache=True).logits
            prompt = [int(logits[0, -1].argmax())]
            yield prompt[0]

    return generate


def time_decoding(generate: Generate, prompt: list[int], count: int) -> tuple[list[int], float]:
    """The tokens, and the seconds for each after the first, which the prompt's pass makes."""
    stream = generate(prompt, count + 1)
    first, start = next(stream), time.perf_counter()
    return [first, *stream], (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", metavar="NAME_OR_DIR")
    parser.add_argument("--prompt", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if WORLD.size < 2 or args.rounds < 2 or args.tokens < 1:
        parser.error("need at least 2 ranks, 2 rounds and 1 token")

    folder = da.on_root(find_model, args.model)
    prompt = load_tokenizer(folder).encode(args.prompt).ids
    threadpool_limits(1, "blas")
    ours = f"distarray, {WORLD.size} ranks"
    contenders = {ours: load_gpt2(folder, da.default_mesh()).generate}
    if WORLD.rank == 0:
        contenders["distarray, 1 rank"] = load_gpt2(
            folder, da.DeviceMesh(comm=MPI.COMM_SELF)
        ).generate
        if find_spec("torch") and find_spec("transformers"):
            contenders[f"transformers, {WORLD.size} threads"] = load_transformers(folder)

    times: dict[str, list[float]] = {name: [] for name in WORLD.bcast(list(contenders))}
    texts = set()
    for round_number in range(args.rounds + 1):
        for name in sorted(times, reverse=bool(round_number % 2)):
            sleep_until_all_arrive()
            if name in contenders:
                tokens, seconds = time_decoding(contenders[name], prompt, args.tokens)
                texts.add(tuple(tokens))
                times[name] += [seconds] if round_number else []
    sleep_until_all_arrive()
    if len(texts) > 1:
        raise RuntimeError(f"the contenders chose different tokens: {texts}")
    if WORLD.rank == 0:
        report(times, ours, f"{args.model}, {args.tokens} tokens, medians of {args.rounds} rounds")


def report(times: dict[str, list[float]], ours: str, title: str) -> None:
    print(f"{title}\n{'':<26}{'a token':>10}{'tokens/s':>10}{'ratio':>8}  quartiles")
    for name, series in times.items():
        median = statistics.median(series)
        low, middle, high = ratio_quartiles(series, times[ours])
        speed = f"{format_seconds(median):>10}{1 / median:>10.1f}"
        print(f"{name:<26}{speed}{middle:>8.2f}  {low:.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
