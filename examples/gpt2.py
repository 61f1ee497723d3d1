"""Continue a prompt with GPT-2, whose weights and KV cache are split over the ranks.

mpirun -n 2 python examples/gpt2.py --prompt "The meaning of life is" --max-new-tokens 32
"""

import argparse
import resource
import sys
import time

from gpt2_model import find_model, load_gpt2, load_tokenizer, read_config

import distarray as da


def peak_memory():
    """The most bytes that this process has had resident."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def report(model, mesh, prompt_length, times):
    """Print the speed, from the `times` at the start and at each token, and the memory."""
    da.print(f"\nprompt of {prompt_length} tokens: {times[1] - times[0]:.2f} s")
    if len(times) > 2:
        da.print(f"decoding: {(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second")
    total = sum(parameter.nbytes for parameter in model.parameters())
    own = sum(parameter.local_nbytes for parameter in model.parameters())
    for rank, (held, peak) in enumerate(mesh.collective.all_gather_objects((own, peak_memory()))):
        da.print(
            f"rank {rank}: {held / 2**20:.0f} MiB of weights ({held / total:.0%}), "
            f"peak memory {peak / 2**20:.0f} MiB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", default="The meaning of life is")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--model", default="openai-community/gpt2", metavar="NAME_OR_DIR")
    parser.add_argument("--sequence-parallel", action="store_true")
    args = parser.parse_args()

    mesh = da.default_mesh()
    folder = da.on_root(find_model, args.model)
    if not folder.exists():  # This rank's node does not share rank 0's download.
        folder = find_model(args.model)
    config, tokenizer = read_config(folder), load_tokenizer(folder)
    prompt = tokenizer.encode(args.prompt).ids or [config.eos_token_id]
    if not 0 < args.max_new_tokens <= config.n_positions - len(prompt):
        parser.error(
            f"--max-new-tokens must be positive, and fit into the model's {config.n_positions} "
            f"positions with the prompt's {len(prompt)} tokens"
        )
    model = load_gpt2(folder, mesh, args.sequence_parallel)

    da.print(args.prompt, end="", flush=True)
    unprinted, times = [], [time.perf_counter()]
    for token in model.generate(prompt, args.max_new_tokens):
        times.append(time.perf_counter())
        if token == config.eos_token_id:
            break
        unprinted.append(token)
        text = tokenizer.decode(unprinted)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # A character may span several tokens.
            da.print(text, end="", flush=True)
            unprinted.clear()
    da.print(tokenizer.decode(unprinted))
    report(model, mesh, len(prompt), times)


if __name__ == "__main__":
    main()
