"""The stubs are current. What mypy makes of them is in tests/stubs/usage.py."""

import re

import numpy as np

import distarray as da
from tests.stubs.rendering import PACKAGE, STAMP, render


def test_the_stubs_are_current():
    if (PACKAGE / "__init__.pyi").read_text().startswith(STAMP):
        stale = [path.name for path, text in render().items() if path.read_text() != text]
        assert not stale, "run `make stubs`"
    # Under another NumPy its own names and signatures differ, but ours must all be there.
    declared = set(re.findall(r" as (\w+)$", (PACKAGE / "__init__.pyi").read_text(), re.M))
    assert set(da.__all__) - set(np.__all__) <= declared, "run `make stubs`"
