"""Fixtures for tests that write files."""

import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

import distarray as da
from distarray.io import transfer


@pytest.fixture
def folder():
    """One directory for all ranks, removed after the test."""
    path = Path(da.on_root(tempfile.mkdtemp))
    yield path
    da.default_mesh().collective.barrier()
    da.on_root(shutil.rmtree, path)


@pytest.fixture
def small_tiles(monkeypatch):
    """Make arrays of a few hundred bytes take the paths that large ones do."""
    monkeypatch.setattr(transfer, "BUFFER_BYTES", 200)
    monkeypatch.setattr(transfer, "SHORT_RUN_BYTES", 40)


with warnings.catch_warnings(), suppress(ImportError):
    warnings.filterwarnings("ignore", "numpy.ndarray size changed")
    import netCDF4  # noqa: F401
