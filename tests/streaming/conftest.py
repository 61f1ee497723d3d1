import pytest

from distarray.streaming import arrays, slabs
from tests.folders import folder, small_tiles  # noqa: F401


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """Make arrays of a few kilobytes stream."""
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 10)
    monkeypatch.setattr(arrays, "_SMALL_SLABS", 0.25)
    monkeypatch.setattr(arrays, "_streaming", set())
