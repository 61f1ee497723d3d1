import re

import numpy as np
import pytest

from tests.launcher import ROOT, run


@pytest.mark.parametrize("ranks", [None, 3])
def test_it_finds_the_blobs_without_moving_the_points(ranks):
    output = run(ROOT / "examples" / "kmeans.py", "--points", 20_000, ranks=ranks).stdout
    inertia, received, total = map(
        float, re.findall(r"(?:inertia:|received|take) ([\d.]+)", output)
    )

    blobs = np.random.default_rng(0).random((4000, 5, 8))
    assert f"cluster sizes: {[4000] * 5}" in output
    assert inertia == pytest.approx(((blobs - blobs.mean(0)) ** 2).sum())
    assert received < total / 100
