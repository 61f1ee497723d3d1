import pytest

from tests.launcher import ROOT, run


@pytest.mark.thorough
def test_scipy_and_sklearn_in_array_api_mode():
    arguments = ("-m", "pytest", "--with-mpi", "-q", "tests/clients/array_api_mode.py")
    run(*arguments, ranks=3, cwd=ROOT, env={"SCIPY_ARRAY_API": "1"}, timeout=240)
