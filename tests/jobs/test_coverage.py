import re

import pytest

from tests.coverage_page import PAGE, VERSION, kind, numpy_functions, render, scipy_versions
from tests.launcher import ROOT


def test_the_coverage_page_is_current():
    if VERSION not in PAGE.read_text():
        pytest.skip("the page describes another version of NumPy")
    assert PAGE.read_text() == render(), "run `python -m tests.coverage_page`"


def test_every_routine_is_named_in_a_test():
    folders = [ROOT / "tests" / name for name in ("routines", "io")]
    words = {
        w for f in folders for path in f.rglob("*.py") for w in re.findall(r"\w+", path.read_text())
    }
    names = [name for function, name in numpy_functions().items() if kind(function) != "gathers"]
    assert [name for name in names if name.split(".")[-1] not in words] == []


def test_every_version_of_scipys_is_named_in_a_test():
    paths = (ROOT / "tests" / "scipy").glob("*.py")
    words = {word for path in paths for word in re.findall(r"\w+", path.read_text())}
    assert [
        name for names in scipy_versions().values() for name in names if name not in words
    ] == []
