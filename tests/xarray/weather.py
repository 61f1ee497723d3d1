"""A small dataset with what real ones have, and a comparison with xarray on NumPy."""

import numpy as np
import xarray as xr

import distarray as da
from tests.harness import place


def weather(days=120, calendar="standard"):
    rng, dims = np.random.default_rng(0), ("time", "lat", "lon")
    heat = (280 + rng.integers(-80, 80, (days, 8, 6)) / 8).astype("f4")
    heat[rng.random(heat.shape) < 0.2] = heat[:, 1, 2] = np.nan
    time = xr.date_range("2000-11-01", periods=days, freq="5D", calendar=calendar)
    variables = {
        "heat": (dims, heat, {"units": "K"}),
        "count": (("lat", "time"), rng.integers(0, 9, (8, days), "i4")),
        "series": ("time", np.where(rng.random(days) < 0.3, np.nan, rng.random(days))),
        "land": (dims[1:], rng.random((8, 6)) < 0.5),
    }
    coords = {"time": time, "lat": np.linspace(-70, 70, 8), "lon": np.arange(6) * 60.0}
    coords |= {"height": 2.0, "zone": (dims[1:], rng.integers(0, 5, (8, 6)))}
    return xr.Dataset(variables, coords, {"title": "weather"})


def distributed(dataset, layout="rows"):
    return dataset.copy(data={k: place(v.values, layout) for k, v in dataset.data_vars.items()})


def assert_alike(actual, expected):
    """Identical, but for rounding. Collective."""
    actual, expected = actual.as_numpy(), expected.as_numpy()
    if isinstance(expected, xr.DataArray):
        assert actual.name == expected.name
        actual, expected = actual.to_dataset(name="it"), expected.to_dataset(name="it")
    xr.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)
    assert (actual.attrs, set(actual.xindexes)) == (expected.attrs, set(expected.xindexes))
    for name, variable in expected.variables.items():
        assert (actual[name].dtype, actual[name].attrs) == (variable.dtype, variable.attrs), name


def is_sharded(array):
    return isinstance(array.data, da.DistArray) and (
        array.data.mesh.size == 1 or not array.data._layout.replicated
    )
