import numpy as np
import pytest

import distarray as da
from distarray.routines.random import drawing
from tests.harness import assert_same, place

SHAPE = (23, 11)
MEANS = np.arange(253.0).reshape(SHAPE)
BOTH = [
    "r.normal(size=(23, 11))",
    "r.standard_normal(257)",
    "r.normal(means, [2.0] * 11)",
    "r.poisson(means[0], (23, 11))",
    "r.gamma(0.3, size=(23, 11))",
    "r.uniform(1, 4, (23, 11))",
    "r.dirichlet([1, 2, 3], 99)",
    "r.multinomial(9, [0.5, 0.3, 0.2], 99)",
    "r.multivariate_normal([1, 2], [[1, 0], [0, 4]], 99)",
    "r.permutation(300)",
    "r.permutation(means)",
    "r.choice(300, (23, 11))",
    "r.choice(300, 200, replace=False)",
    "r.choice(means[0], 200, p=[1 / 11] * 11)",
]
CASES = [
    *[(kind, source) for kind in ("default_rng", "RandomState") for source in BOTH],
    *[("default_rng", f"r.integers(0, 99, (23, 11), '{code}')") for code in "bhil"],
    ("default_rng", "r.integers(-1, means.astype(int))"),
    ("default_rng", "r.standard_normal((23, 11), 'f')"),
    ("default_rng", "r.permuted(np.tile(means, 9), axis=1)"),
    ("RandomState", "r.randint(0, 2, (23, 11), bool)"),
    ("RandomState", "r.rand(23, 11)"),
]


@pytest.mark.parametrize(("kind", "source"), CASES)
def test_large_draws_are_numpys_and_so_is_what_follows(kind, source, monkeypatch):
    monkeypatch.setattr(drawing, "SMALL_DRAW", 16)
    monkeypatch.setattr(drawing, "_STRETCH", 7)
    ours, theirs = getattr(da.random, kind)(4), getattr(np.random, kind)(4)
    with da.config.override(exact_random=True):
        got = eval(source, {"np": np, "r": ours, "means": place(MEANS, "columns")})
    assert_same(got, eval(source, {"np": np, "r": theirs, "means": MEANS}), rtol=0)
    assert got.local_nbytes < got.nbytes or got.mesh.size == 1
    assert (ours.normal(), ours.bytes(9)) == (theirs.normal(), theirs.bytes(9))
