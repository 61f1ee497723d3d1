import re
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tests.jobs.test_docs import code_of
from tests.launcher import ROOT, run, run_source


def figure(label, output):
    return float(re.search(rf"{label}:? (\S+)", output)[1])


def test_poisson_is_accurate_and_moves_only_the_boundary():
    output = run(ROOT / "examples" / "poisson.py", "--size", 60, ranks=2).stdout
    assert figure("residual", output) < 2e-8 and figure("error", output) < 3 / 60**2
    assert 60 * 8 <= figure("received", output) < 60 * 8 + 40


@pytest.mark.thorough
@pytest.mark.parametrize("preconditioner", ["jacobi", "block"])
def test_poisson_with_a_preconditioner(preconditioner):
    options = "--size", 60, "--preconditioner", preconditioner
    assert figure("error", run(ROOT / "examples" / "poisson.py", *options, ranks=3).stdout) < 1e-3


def test_pagerank_of_a_file_solves_the_linear_system(tmp_path):
    links = scipy.sparse.random_array((40, 40), density=0.06, rng=0)
    scipy.io.mmwrite(tmp_path / "links.mtx", links)
    degrees = links.sum(axis=1)
    assert not degrees.all()
    steps = links.toarray() / np.where(degrees, degrees, 1)[:, None]
    scores = np.linalg.solve(np.eye(40) - 0.85 * steps.T, np.ones(40))
    output = run(ROOT / "examples" / "pagerank.py", tmp_path / "links.mtx", ranks=2).stdout
    for page in np.argsort(-scores)[:5]:
        assert figure(f"page {page}", output) == pytest.approx(
            scores[page] / scores.sum(), abs=2e-8
        )


@pytest.mark.thorough
def test_pagerank_does_not_depend_on_the_ranks():
    one, three = (run(ROOT / "examples" / "pagerank.py", "--pages", 999, ranks=n) for n in (1, 3))
    assert one.stdout == three.stdout and "page 0:" in one.stdout


@pytest.mark.thorough
def test_the_benchmark_runs():
    sizes = "--grid", 30, "--size", 64, "--order", 50, "--rounds", 2
    assert "eigh of order 50" in run("-m", "benchmarks.scientific", *sizes, ranks=2).stdout


@pytest.mark.thorough
def test_the_benchmark_of_adjoints_runs():
    options = "--size", 12, "--rounds", 2, "--diffusivity", 0.1
    assert "products" in run("-m", "benchmarks.adjoints", *options, ranks=1).stdout


@pytest.mark.skipif(not find_spec("petsc4py"), reason="petsc4py is optional")
def test_the_hand_over_to_petsc(tmp_path):
    source = code_of(ROOT / "docs" / "scipy.md") + "\nassert np.allclose(solve_with_petsc(a, b), x)"
    run_source(source, tmp_path, ranks=2)
