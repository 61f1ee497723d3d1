"""The benchmarks run, and check their own results. No time is judged here."""

import json

import pytest

from benchmarks import planning
from tests.launcher import ROOT, run


@pytest.mark.thorough
def test_the_suite_reports_every_contender(tmp_path):
    parts = ("--parts", "kernels", "programs", "overhead", "sweeps", "--no-peers")
    run(
        "-m",
        "benchmarks",
        "--size",
        64,
        "--rounds",
        2,
        "--seconds",
        0.02,
        *parts,
        "--out",
        tmp_path,
        ranks=2,
    )
    results = json.loads((tmp_path / "results.json").read_text())
    heat = next(each for each in results["programs"] if each["work"] == "heat equation")
    assert set(heat["contenders"]) == {"NumPy", "distarray", "Numba", "by hand"}
    assert (
        0
        < heat["contenders"]["distarray"]["bytes_moved"]
        <= heat["contenders"]["by hand"]["bytes_moved"]
    )
    assert {point["ranks"] for point in results["sweeps"]} == {1, 2}
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_stencils_messages_do_not_grow_with_the_ranks():
    results = planning.measure((64, 1024), repeats=1)
    for name, messages in (("stencil, 1-D mesh", 1), ("stencil, 2-D mesh", 3)):
        assert [each["messages"] for each in results if each["plan"] == name] == [messages] * 2


@pytest.mark.thorough
def test_the_cost_of_derivatives_is_reported():
    output = run("-m", "benchmarks.derivatives", "--size", 32, "--rounds", 2, ranks=2).stdout
    assert "transformer" in output.splitlines()[-1]


@pytest.mark.slow
def test_the_runners_benchmark_gets_numpys_results():
    options = "--rounds", 1, "--only", "cavity", "sum", "one"
    report = run("-m", "benchmarks.runner", *options, ranks=None, cwd=ROOT).stdout
    assert report.count("geometric mean") == 4


def test_the_common_routines_get_numpys_results():
    output = run("-m", "benchmarks.routines", "--size", 32, "--rounds", 1, ranks=2).stdout
    assert "geometric mean" in output.splitlines()[-1]


@pytest.mark.slow
def test_each_count_of_ranks_gets_a_column():
    output = run("-m", "benchmarks.ranks", "--size", 64, "--rounds", 2, ranks=2).stdout
    assert [line.count("(") for line in output.splitlines()] == [0, 2, 2, 0, 2, 2, 2]
