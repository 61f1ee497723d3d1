import sys

import pytest

import distarray as da


@pytest.fixture
def cupy():
    """CuPy, in a run on the GPU: `make test-gpu` or `make test-simulator`."""
    if da.config.device != "cuda":
        pytest.skip("needs DISTARRAY_DEVICE=cuda")
    import cupy

    da.default_mesh()
    return cupy


@pytest.fixture
def device(cupy):
    """The simulated device, which can tell what it was asked to do."""
    if "tests.simulator.device" not in sys.modules:
        pytest.skip("needs the simulator")
    return sys.modules["tests.simulator.device"]
