import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from examples import heat_equation
from tests.launcher import ROOT, run, run_source

PCA_SCRIPT = ROOT / "examples" / "pca.py"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "digits.npy"
    np.save(path, load_digits().data)
    return path


def assert_matches_scikit_learn(output):
    model = PCA(10, svd_solver="full").fit(StandardScaler().fit_transform(load_digits().data))
    table = np.loadtxt(output.split("cumulative\n")[1].splitlines()[:10])
    np.testing.assert_allclose(table[:, 1], model.explained_variance_, atol=1e-6)
    np.testing.assert_allclose(table[:, 2], model.explained_variance_ratio_, atol=1e-6)


@pytest.mark.parametrize(
    "ranks", [3, *[pytest.param(n, marks=pytest.mark.thorough) for n in (1, 2, 4)]]
)
def test_pca_matches_scikit_learn(digits, ranks):
    assert_matches_scikit_learn(run(PCA_SCRIPT, digits, ranks=ranks).stdout)


def test_pca_generates_data_and_reports_bytes_or_a_bad_file():
    assert "all_reduce" in run(PCA_SCRIPT, ranks=2).stdout
    result = run(PCA_SCRIPT, "missing.npy", ranks=2, check=False)
    assert result.returncode
    assert result.stderr.count("missing.npy") == 1


@pytest.mark.slow
def test_pca_of_a_4_gb_file_fits_no_rank(tmp_path):
    data = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", float, (8_000_000, 64))
    for part in np.array_split(data, 64):
        np.random.default_rng(len(part)).random(out=part)
    source = f"""
        import resource, runpy, sys, distarray as da
        sys.argv = ["pca.py", "big.npy"]
        runpy.run_path({str(PCA_SCRIPT)!r}, run_name="__main__")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        da.print(max(da.default_mesh().collective.all_gather_objects(peak)))
    """
    peak = int(run_source(source, tmp_path, ranks=2, timeout=280).stdout.split()[-1])
    assert peak < 0.6 * data.nbytes


def test_heat_equation_is_numpys_and_draws(tmp_path):
    plate = heat_equation.initial_plate(50, np)
    for _ in range(40):
        heat_equation.step(plate)
    result = run(heat_equation.__file__, "--size", 50, "--steps", 40, ranks=3, cwd=tmp_path)
    assert f"mean temperature {plate.mean():.6f}" in result.stdout
    assert "40/40" in result.stderr
    assert (tmp_path / "heat.png").read_bytes().startswith(b"\x89PNG")


def test_custom_spec():
    output = run(ROOT / "examples" / "custom_spec.py", ranks=4).stdout
    assert "| rank 2 | rank 3 | rank 2 | rank 3 |" in output
    assert "same as NumPy: True" in output


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_example_from_elsewhere(source, digits, tmp_path):
    def call(*command):
        subprocess.run(list(map(str, command)), check=True, timeout=240, cwd=tmp_path)

    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    pip, package = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("git", "clone", "--quiet", ROOT, "clone")
        call(*pip, "wheel", "--no-deps", "./clone")
        (package,) = tmp_path.glob("*.whl")
    call(*pip, "install", "--no-deps", "--target", "site", package)
    assert (tmp_path / "site" / "distarray" / "py.typed").exists()
    assert (tmp_path / "site" / "distarray" / "arrays" / "signatures.pyi").exists()
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": os.fspath(tmp_path / "site")}}
    where = run("-c", "import distarray; print(distarray.__file__)", ranks=None, **options).stdout
    assert where.startswith(str(tmp_path))
    assert_matches_scikit_learn(run(PCA_SCRIPT, digits, ranks=2, **options).stdout)
