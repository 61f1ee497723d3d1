"""The examples of tensor parallelism, as a user runs them."""

import re

import numpy as np
import pytest

from tests.launcher import ROOT, run

PROMPT = "Alan Turing theorized that computers would one day become"
# What transformers 5.27.1 on PyTorch 2.13.0 generates from openai-community/gpt2 without sampling.
CONTINUATION = (
    " the most powerful machines on the planet.\n\nThe computer is a machine that can perform "
    "complex calculations, and it can perform these calculations in a way that is"
)
slow = pytest.mark.slow


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (2, []),
        pytest.param(1, [], marks=slow),
        pytest.param(3, ["--sequence-parallel"], marks=slow),
        pytest.param(5, [], marks=slow),
    ],
)
def test_gpt2_with_real_weights_chooses_the_tokens_of_transformers(ranks, flags):
    arguments = ["--prompt", PROMPT, "--max-new-tokens", 32, *flags]
    output = run(ROOT / "examples/gpt2.py", *arguments, ranks=ranks, timeout=280).stdout
    assert output.startswith(f"{PROMPT}{CONTINUATION}\n\n"), output
    assert "tokens a second" in output
    shares = [int(share) / 100 for share in re.findall(r"of weights \((\d+)%\)", output)]
    np.testing.assert_allclose(shares, [1 / ranks] * ranks, atol=0.03)


@pytest.mark.thorough
def test_training_on_a_2x2_mesh_follows_the_loss_curve_of_one_rank():
    curves = []
    for ranks in (1, 4):
        output = run(ROOT / "examples/train_mlp.py", "--epochs", 4, ranks=ranks).stdout
        curves.append([float(loss) for loss in re.findall(r"loss (\S+)", output)])
        assert float(output.split()[-1]) > 0.93
    assert output.startswith("2 data-parallel by 2 tensor-parallel")
    assert len(curves[0]) == 4 and curves[0][-1] < curves[0][0] / 5
    np.testing.assert_allclose(*curves, rtol=1e-3)
