import numpy as np
import pytest

from distarray.backends import buffers
from tests.harness import line


@pytest.fixture
def allocations(monkeypatch):
    """The shapes of the large blocks that get allocated."""
    seen, backend = [], type(line()._backend)
    empty = backend.empty

    def counting(self, shape, dtype):
        if np.prod(shape) * dtype.itemsize >= buffers.POOLED_BYTES:
            seen.append(shape)
        return empty(self, shape, dtype)

    monkeypatch.setattr(backend, "empty", counting)
    return seen
