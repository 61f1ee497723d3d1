import pytest

import distarray as da
from distarray.io import tiling


@pytest.fixture
def folder(tmp_path):
    """One directory for all ranks."""
    return da.on_root(lambda: tmp_path)


@pytest.fixture
def small_tiles(monkeypatch):
    """Make arrays of a few hundred bytes take the paths that large ones do."""
    monkeypatch.setattr(tiling, "BUFFER_BYTES", 200)
    monkeypatch.setattr(tiling, "SHORT_RUN_BYTES", 40)
