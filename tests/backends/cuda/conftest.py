import pytest

import distarray as da


@pytest.fixture
def cupy():
    """CuPy or its stand-in, in a run on the GPU: `make test-gpu` or `make test-stand-in`."""
    if da.config.device != "cuda":
        pytest.skip("needs DISTARRAY_DEVICE=cuda")
    import cupy

    da.default_mesh()
    return cupy
