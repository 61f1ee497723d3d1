"""Optional libraries that are too old are refused by name."""

import sys
from types import SimpleNamespace

import pytest

from distarray.io.errors import FLOORS, library
from tests.launcher import ROOT


@pytest.mark.parametrize(("name", "old"), [("zarr", "3.0.10"), ("xarray", "2025.6.1")])
def test_a_release_below_the_declared_floor_is_refused(monkeypatch, name, old):
    assert f"    {name}>={FLOORS[name]}\n" in (ROOT / "setup.cfg").read_text()
    monkeypatch.setitem(sys.modules, name, module := SimpleNamespace(__version__=FLOORS[name]))
    assert library(name, "this") is module
    module.__version__ = old
    with pytest.raises(ImportError, match=f"needs {name} {FLOORS[name]} or later, not {old}"):
        library(name, "this")
