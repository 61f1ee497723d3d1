import numpy as np
import pytest

import distarray as da
from distarray.routines.random import drawing, splicing
from tests.harness import assert_same, line, place, plane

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


@pytest.mark.parametrize("few", [8, 1], ids=["kept", "scattered"])
@pytest.mark.parametrize(("kind", "source"), CASES)
def test_large_draws_are_numpys_and_so_is_what_follows(kind, source, few, monkeypatch):
    monkeypatch.setattr(drawing, "FEW_RANKS", few)
    monkeypatch.setattr(drawing, "_SCATTERED_STRETCH", 70)
    monkeypatch.setattr(drawing, "SMALL_DRAW", 16)
    monkeypatch.setattr(drawing, "_STRETCH", 7)
    ours, theirs = getattr(da.random, kind)(4), getattr(np.random, kind)(4)
    with da.config.override(exact_random=True):
        got = eval(source, {"np": np, "r": ours, "means": place(MEANS, "columns")})
    assert_same(got, eval(source, {"np": np, "r": theirs, "means": MEANS}), rtol=0)
    assert got.local_nbytes < got.nbytes or got.mesh.size == 1
    assert (ours.normal(), ours.bytes(9)) == (theirs.normal(), theirs.bytes(9))


SPLICED = [
    "standard_normal((90, 101))",
    "standard_normal((90, 101), 'f')",
    "exponential(2, (1, 9090))",
    "gamma(0.3, size=(90, 101))",
    "poisson(30, (90, 101))",
    "hypergeometric(50, 60, 8, (90, 101))",
    "integers(0, 7, (90, 101))",
    "integers(0, 3 << 61, (90, 101))",
]


def drawn_exactly(source, bits, monkeypatch):
    """Check a draw and the state after it, and tell whether the ranks shared it out."""
    monkeypatch.setattr(drawing, "SMALL_DRAW", 16)
    outcomes = []
    monkeypatch.setattr(
        drawing, "spliced", lambda *a: outcomes.append(splicing.spliced(*a)) or outcomes[-1]
    )
    ours, theirs = da.random.Generator(bits(4)), np.random.Generator(bits(4))
    assert ours.integers(9) == theirs.integers(9)  # It leaves half a word in the buffer.
    with da.config.override(exact_random=True), plane():
        got = eval(f"r.{source}", {"r": ours})
    assert_same(got, eval(f"r.{source}", {"r": theirs}), rtol=0)
    assert ours.bit_generator.state == theirs.bit_generator.state
    return outcomes[0] is not None


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.PCG64DXSM])
@pytest.mark.parametrize("source", SPLICED)
def test_the_ranks_share_out_a_draw_that_rejects_numbers(source, bits, monkeypatch):
    assert drawn_exactly(source, bits, monkeypatch) == (line().size > 1)


@pytest.mark.parametrize("margin", [0.6, 3])
def test_the_last_rank_makes_up_for_a_wrong_estimate(margin, monkeypatch):
    monkeypatch.setattr(splicing, "_MARGIN", margin)
    assert drawn_exactly(SPLICED[0], np.random.PCG64, monkeypatch) == (line().size > 1)


def test_parts_that_do_not_join_are_not_used(monkeypatch):
    assert not drawn_exactly("integers(0, 1, 9000)", np.random.PCG64, monkeypatch)
    monkeypatch.setattr(splicing, "_DROPPED", 0)
    shared = [
        drawn_exactly(f"poisson(9, {n})", np.random.PCG64, monkeypatch) for n in (900, 901, 902)
    ]
    assert not all(shared)
