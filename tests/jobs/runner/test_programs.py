"""The output and the files are those of ``python script.py``."""

import shutil

import pytest

from tests import launcher
from tests.jobs.runner.comparing import PROGRAMS, RUN, assert_as_python, start

pytestmark = pytest.mark.launches

COUNTS = [2, pytest.param(3, marks=pytest.mark.thorough)]


@pytest.mark.parametrize("count", [*COUNTS, pytest.param(9, marks=pytest.mark.slow)])
def test_arrays_small_and_large(tmp_path, count):
    assert_as_python(tmp_path, "arrays.py", count=count)


@pytest.mark.parametrize("count", COUNTS)
def test_the_script_is_one_process(tmp_path, count):
    typed = "Ada\nsecond\nthe\nrest"
    out = assert_as_python(tmp_path, "effects.py", "-n", "--profile", typed=typed, count=count)
    assert out.startswith("name? Ada second the\nrest\n")


@pytest.mark.parametrize("count", [*COUNTS, pytest.param(9, marks=pytest.mark.slow)])
def test_loops_that_pick_through_large_arrays(tmp_path, count):
    assert_as_python(tmp_path, "picks.py", count=count)


@pytest.mark.parametrize("count", COUNTS)
def test_a_few_large_fields_are_split_alike_however_they_are_made(tmp_path, count):
    assert_as_python(tmp_path, "fields.py", count=count, env={"DISTARRAY_SMALL_BYTES": "1MiB"})


def test_the_scripts_own_classes_files_and_finalizers(tmp_path):
    assert_as_python(tmp_path, "habits.py")


@pytest.mark.thorough
def test_files_and_pictures_of_libraries(tmp_path):
    assert_as_python(tmp_path, "libraries.py")


@pytest.mark.thorough
def test_scipy(tmp_path):
    assert_as_python(tmp_path, "sciences.py")


@pytest.mark.thorough
def test_numba_compiles_the_scripts_functions(tmp_path):
    assert_as_python(tmp_path, "compiled.py")


def test_an_exception_is_shown_as_python_shows_it(tmp_path):
    assert assert_as_python(tmp_path, "failing.py", status=1) == "before\n"


@pytest.mark.thorough
@pytest.mark.parametrize("program", ["arrays.py", "picks.py"])
def test_large_arrays_that_never_leave_home(tmp_path, program):
    assert_as_python(tmp_path, program, env={"STAY_HOME": "1"})


def test_distarrays_own_names(tmp_path):
    folder = shutil.copytree(PROGRAMS, tmp_path / "programs")
    result = launcher.finish(start(folder, *RUN, "-n", 2, "own_names.py"))
    assert (result.stdout, result.stderr, result.returncode) == ("done\n", "", 0)
