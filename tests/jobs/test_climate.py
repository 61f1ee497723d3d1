"""examples/climate.py, and what jobs that use xarray see of distarray."""

import numpy as np
import pytest
import xarray as xr

from tests import folders  # noqa: F401
from tests.launcher import ROOT, run, run_source

SCRIPT = ROOT / "examples" / "climate.py"


def test_the_results_are_those_of_xarray_and_an_svd(tmp_path):
    """The files are packed, have gaps, and name their dimensions as a reanalysis does."""
    coords = {"valid_time": xr.date_range("2001-01", periods=36, freq="MS")}
    coords |= {"latitude": np.linspace(80, -80, 7), "longitude": np.arange(5) * 72.0}
    values = np.random.default_rng(0).integers(-400, 400, (36, 7, 5)) / 8 + 280
    values[:, 2, 3] = np.nan
    field = xr.DataArray(values, coords, list(coords), "t2m")
    packing = {"dtype": "i2", "scale_factor": 0.125, "add_offset": 280.0, "_FillValue": -999}
    for year, part in field.groupby("valid_time.year"):
        part.to_netcdf(tmp_path / f"t2m_{year}.nc", encoding={"t2m": packing})
    assert "rank 0 has (36, 3, 5)" in run(SCRIPT, "t2m_*.nc", ranks=3, cwd=tmp_path).stdout

    got, months = xr.load_dataset(tmp_path / "climate.nc"), field.groupby("valid_time.month")
    anomaly, weights = months - months.mean(), np.cos(np.radians(field.latitude))
    np.testing.assert_allclose(got.climatology, months.mean())
    mean = anomaly.weighted(weights).mean(["latitude", "longitude"])
    np.testing.assert_allclose(got.mean_anomaly, mean)
    u, s, vt = np.linalg.svd((anomaly.fillna(0) * weights**0.5).values.reshape(36, -1), False)
    np.testing.assert_allclose(got.explained, s[:3] ** 2 / (s**2).sum())
    rebuilt = (got.pc @ got.eof) * np.cos(np.radians(got.lat)) ** 0.5
    np.testing.assert_allclose(rebuilt.values.reshape(36, -1), u[:, :3] * s[:3] @ vt[:3], atol=1e-8)
    assert (tmp_path / "climate.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_it_makes_files_of_its_own_or_reports_a_missing_one(tmp_path):
    assert "variance explained" in run(SCRIPT, ranks=2, cwd=tmp_path).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["climate.nc", "climate.png"]
    result = run(SCRIPT, "missing.nc", ranks=2, cwd=tmp_path, check=False)
    assert result.returncode
    assert result.stderr.count("missing.nc") == 1


@pytest.mark.thorough
@pytest.mark.parametrize("modules", ["distarray, xarray", "xarray, distarray", "distarray.xarray"])
def test_the_order_of_imports_does_not_matter(tmp_path, modules):
    source = f"""
        import {modules}
        import distarray as da, xarray as xr

        field = xr.DataArray(da.zeros((3, 3)))
        field[[0, 2], [0, 2]] = 1
        assert field.sum() == 4
        assert "distarray" in xr.backends.list_engines()
    """
    assert not run_source(source, tmp_path, ranks=None).stderr


def test_a_program_that_does_not_use_distarray_does_not_get_it(tmp_path):
    source = """
        import sys
        import xarray as xr

        hook, getitem = sys.excepthook, xr.Variable.__getitem__
        xr.Dataset({"a": ("x", [1.0, 2.0])}).to_netcdf("a.nc")
        assert xr.open_dataset("a.nc").a.sum() == 3
        assert not {"distarray", "mpi4py"} & set(sys.modules)
        assert sys.excepthook is hook and xr.Variable.__getitem__ is getitem

        a = xr.open_dataset("a.nc", engine="distarray").a
        assert type(a.data).__name__ == "DistArray" and a.sum() == 3
    """
    assert not run_source(source, tmp_path, ranks=None).stderr


@pytest.mark.thorough
def test_all_that_is_changed_in_xarray_is_listed_in_hooks(tmp_path):
    source = """
        import sys
        import xarray

        def members():
            modules = {k: m for k, m in sys.modules.items() if k.partition(".")[0] == "xarray"}
            found = {f"{k}:{n}": v for k, m in modules.items() for n, v in vars(m).items()}
            classes = {k: v for k, v in found.items() if isinstance(v, type)}
            own = {k: v for k, v in classes.items() if k == f"{v.__module__}:{v.__name__}"}
            return found | {f"{k}.{n}": v for k, c in own.items() for n, v in vars(c).items()}

        before = members()
        from distarray.xarray.hooks import HOOKS
        changed = {k for k, v in members().items() if before.get(k, v) is not v}
        listed = {f"xarray.{place}" for place in HOOKS}
        assert changed == listed & set(before) and len(changed) > 15, changed ^ listed
    """
    run_source(source, tmp_path, ranks=None)
