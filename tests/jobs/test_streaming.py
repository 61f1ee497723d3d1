"""The examples on more data than the system lets a rank allocate."""

import sys

import pytest

from tests.launcher import run_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")

CAPPED = """
    import glob, resource
    from contextlib import contextmanager
    from pathlib import Path
    import numpy as np
    import distarray as da

    @contextmanager
    def capped(nbytes):
        "No rank can allocate its half of `nbytes`."
        warm = da.ones((600, 600))
        np.linalg.eigh((warm.T @ warm).to_numpy())
        used = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) * 1024
        before = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (used + int(0.45 * nbytes), before[1]))
        yield
        resource.setrlimit(resource.RLIMIT_DATA, before)
"""


def test_pca(tmp_path):
    source = """
    from examples import pca

    da.save("x.npy", pca.generate(400_000))
    da.release_buffers()
    x = da.load("x.npy", mmap_mode="r")
    with capped(x.nbytes):
        streamed = pca.explained_variance(x)
        try:
            np.sort(x, 0)
        except MemoryError as error:
            print(error)
    assert np.allclose(streamed, pca.explained_variance(da.load("x.npy")), 1e-10, 0)
    """
    output = run_source(CAPPED + source, tmp_path, ranks=2).stdout
    assert output.count("x.npy, of shape (400000, 64), in memory. It has 195.3 MiB") == 2


@pytest.mark.thorough
def test_climate(tmp_path):
    source = """
    import xarray as xr
    from examples import climate

    field = climate.open_field(sorted(glob.glob(climate.make_files(".", 10, 550))))
    with capped(field.nbytes):
        da.xarray.to_netcdf(climate.analyse(field, 2), "streamed.nc")
    loaded = climate.analyse(field.load(), 2).as_numpy()
    xr.testing.assert_allclose(xr.load_dataset("streamed.nc"), loaded, rtol=1e-3, atol=1e-3)
    """
    run_source(CAPPED + source, tmp_path, ranks=2)
