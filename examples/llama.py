"""Continue prompts with a Llama, whose weights and KV cache are split over the ranks.

mpirun -n 2 python examples/llama.py --prompt "The meaning of life is" --max-new-tokens 32

Give --prompt several times for a batch. Without --temperature, --top-k or --top-p it is greedy.
"""

import argparse
import time

import numpy as np
from gpt2 import report
from gpt2_model import find_model, load_tokenizer
from llama_model import load_weights, unloaded_llama

import distarray as da


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", action="append")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("--model", default=default, metavar="NAME_OR_DIR")
    parser.add_argument("--sequence-parallel", action="store_true")
    parser.add_argument("--temperature", type=float)
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.temperature is None:
        args.temperature = float(args.top_k is not None or args.top_p is not None)
    return parser, args


def main():
    parser, args = parse_arguments()
    mesh, texts = da.default_mesh(), args.prompt or ["The meaning of life is"]
    folder = da.on_root(find_model, args.model)
    if not folder.exists():  # This rank's node does not share rank 0's download.
        folder = find_model(args.model)
    model, tokenizer = unloaded_llama(folder), load_tokenizer(folder)
    config, ends = model.config, np.ravel(model.config.eos_token_id).tolist()
    prompts = [tokenizer.encode(text).ids or [config.bos_token_id or 0] for text in texts]
    longest = max(map(len, prompts))
    if not 0 < args.max_new_tokens <= config.max_position_embeddings - longest:
        parser.error(
            "--max-new-tokens must be positive, and fit into the model's "
            f"{config.max_position_embeddings} positions with the prompt's {longest} tokens"
        )
    model.apply_tp(mesh, args.sequence_parallel)
    load_weights(model, folder)

    def continuation(row):
        return tokenizer.decode(prompts[row] + made[row])[len(tokenizer.decode(prompts[row])) :]

    # The first prompt's continuation is printed as it comes, and the others' afterwards.
    sampling = {"top_k": args.top_k, "top_p": args.top_p, "rng": np.random.default_rng(args.seed)}
    made, running = [[] for _ in prompts], set(range(len(prompts)))
    printed, times = 0, [time.perf_counter()]
    da.print(texts[0], end="", flush=True)
    for tokens in model.generate(prompts, args.max_new_tokens, args.temperature, **sampling):
        times.append(time.perf_counter())
        running -= {row for row, token in enumerate(tokens) if token in ends}
        if not running:
            break
        for row in running:
            made[row].append(tokens[row])
        text = continuation(0).rstrip("\N{REPLACEMENT CHARACTER}")  # It may be half a character.
        da.print(text[printed:], end="", flush=True)
        printed = len(text)
    da.print(continuation(0)[printed:])
    for row in range(1, len(prompts)):
        da.print(f"\n{texts[row]}{continuation(row)}")
    report(model, mesh, longest, times)


if __name__ == "__main__":
    main()
