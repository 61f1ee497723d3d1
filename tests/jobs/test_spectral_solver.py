import pytest

from tests.launcher import ROOT, run


def solve(ranks, steps):
    script = ROOT / "examples" / "spectral_solver.py"
    job = run("-W", "error", script, "--size", 22, "--steps", steps, ranks=ranks)
    traffic, error = job.stdout.splitlines()
    return traffic, float(error.split()[-1])


@pytest.mark.thorough
def test_converges_at_second_order_with_one_transpose_a_transform():
    (line, coarse), (plane, fine) = solve(3, steps=4), solve(4, steps=8)
    assert line == f"mesh (1, 3), {2 + 8 * 4} transposes"
    assert plane == f"mesh (2, 2), {2 + 8 * 8} transposes"
    assert fine < 1e-5
    assert coarse / fine == pytest.approx(4, rel=0.1)
