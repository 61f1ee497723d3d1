"""The output and the files are those of ``python script.py``."""

import pytest

from tests.jobs.runner.comparing import assert_as_python

pytestmark = pytest.mark.launches

COUNTS = [2, pytest.param(3, marks=pytest.mark.thorough)]


@pytest.mark.parametrize("count", COUNTS)
def test_arrays_small_and_large(tmp_path, count):
    assert_as_python(tmp_path, "arrays.py", count=count)


@pytest.mark.parametrize("count", COUNTS)
def test_side_effects_happen_once_and_ranks_stay_in_step(tmp_path, count):
    typed = "Ada\nsecond\nthe\nrest"
    out = assert_as_python(tmp_path, "effects.py", "-n", "--profile", typed=typed, count=count)
    assert out.startswith("name? Ada second the\nrest\n")


@pytest.mark.parametrize("count", COUNTS)
def test_loops_that_pick_through_large_arrays(tmp_path, count):
    assert_as_python(tmp_path, "picks.py", count=count)


@pytest.mark.thorough
def test_files_and_pictures_of_libraries(tmp_path):
    assert_as_python(tmp_path, "libraries.py")


@pytest.mark.thorough
def test_scipy_is_redirected(tmp_path):
    assert_as_python(tmp_path, "sciences.py")


@pytest.mark.thorough
def test_numba_compiles_the_scripts_functions(tmp_path):
    assert_as_python(tmp_path, "compiled.py")


def test_an_exception_of_all_ranks_is_shown_once(tmp_path):
    assert assert_as_python(tmp_path, "failing.py", status=1) == "before\n"
