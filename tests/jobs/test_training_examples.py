"""The Llama and the inverse problem, as a user runs them."""

import json
import os
import re
import shutil
import signal
from dataclasses import asdict

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from examples.llama_model import Config, Llama
from tests import launcher
from tests.launcher import ROOT, run

# What transformers 5.27.1 on PyTorch 2.13.0 generates from SmolLM2-135M-Instruct for this padded
# batch without sampling, and its first losses on TEXT with the settings of finetune.py.
CONTINUATIONS = {
    "The meaning of life is": " a complex and multifaceted concept that has been debated by "
    "philosophers, scientists, and theologians for centuries. At its core, the",
    "Alan Turing theorized that computers would one day become": " conscious, and he proposed the "
    "Turing Test as a way to evaluate whether a machine is truly intelligent.\n\nThe Turing",
    "Hi": ", and I'm excited to see what you've got.\n\nI'll be in touch soon, and I'll",
}
LOSSES = [3.759634, 3.210636, 3.227581]
TEXT = (
    "A lighthouse keeper on a northern island wrote down the weather three times a day for forty "
    "years. He noted the wind, the height of the waves, the colour of the sky and the birds that "
    "passed. Nobody read his books until a storm took the roof off the shed where they were kept, "
    "and a schoolteacher dried them page by page in her kitchen. She found that the geese now came "
    "nine days earlier than they had when he began, and that the sea no longer froze in the "
    "harbour.\n"
)
FINETUNE = ROOT / "examples/finetune.py", "text.txt", "--batch-size", 2, "--sequence-length", 32
slow = pytest.mark.slow


def losses(output):
    return {int(k): float(loss) for k, loss in re.findall(r"step (\d+): loss ([\d.]+)", output)}


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        pytest.param(2, [], marks=pytest.mark.thorough),
        pytest.param(1, [], marks=slow),
        pytest.param(3, ["--sequence-parallel"], marks=slow),
        pytest.param(4, [], marks=slow),
    ],
)
def test_a_padded_batch_gets_the_tokens_of_transformers(ranks, flags):
    prompts = [word for prompt in CONTINUATIONS for word in ("--prompt", prompt)]
    arguments = ROOT / "examples/llama.py", *prompts, "--max-new-tokens", 24, *flags
    output = run(*arguments, ranks=ranks, timeout=280).stdout
    assert output.startswith("".join(f"{a}{b}\n\n" for a, b in CONTINUATIONS.items())), output


@slow
@pytest.mark.parametrize(("ranks", "flags"), [(2, []), (4, ["--fully-shard", "--recompute"])])
def test_fine_tuning_has_the_losses_of_pytorch(ranks, flags, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    output = run(*FINETUNE, "--steps", 3, *flags, ranks=ranks, cwd=tmp_path, timeout=280).stdout
    shutil.rmtree(tmp_path / "finetuned")
    np.testing.assert_allclose(list(losses(output).values()), LOSSES, atol=1e-3)


@pytest.mark.thorough
@pytest.mark.launches
def test_fine_tuning_stops_on_a_signal_and_resumes_on_another_mesh(tmp_path):
    config = Config(49152, 8, 12, 1, 4, 2, tie_word_embeddings=True)
    (tmp_path / "text.txt").write_text(TEXT)
    (tmp_path / "config.json").write_text(json.dumps(asdict(config) | {"model_type": "llama"}))
    save_file(dict(Llama(config).named_parameters()), tmp_path / "model.safetensors")
    shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), tmp_path)
    tiny = *FINETUNE, "--model", ".", "--lr", 0.01

    job = launcher.start(*tiny, "--steps", 10**6, ranks=2, cwd=tmp_path)
    next(line for line in job.stdout if line.startswith("step"))
    os.kill(job.pid, signal.SIGUSR1)
    first = launcher.finish(job)
    assert first.returncode == 0, first.stderr
    last = int(re.search(r"stopped after step (\d+)", first.stdout)[1])

    more = *tiny, "--steps", last + 2
    resumed = run(*more, "--fully-shard", "--recompute", ranks=3, cwd=tmp_path).stdout
    straight = losses(run(*more, "--checkpoint", "other", ranks=1, cwd=tmp_path).stdout)
    assert losses(resumed) == pytest.approx(
        {k: straight[k] for k in (last + 1, last + 2)}, abs=1e-3
    )


def recovered(folder, size, iterations, ranks):
    """What the inverse problem prints, and its two relative errors."""
    options = "--size", size, "--iterations", iterations, "--output", folder / "fields.png"
    output = run(ROOT / "examples/inverse_problem.py", *options, ranks=ranks).stdout
    return output, [float(line.split()[-1]) for line in output.splitlines() if "recovered" in line]


@pytest.mark.thorough
def test_the_inverse_problem_recovers_both_fields(tmp_path):
    permeability, conductivity = recovered(tmp_path, 24, 50, 1)[1]
    assert permeability < 0.05 and conductivity < 0.05
    assert (tmp_path / "fields.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_the_inverse_problem_does_not_depend_on_the_ranks(tmp_path):
    assert recovered(tmp_path, 8, 2, 3) == recovered(tmp_path, 8, 2, 1)
