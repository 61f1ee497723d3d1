"""From monthly files to a climatology, anomalies, a global mean and EOFs, with xarray.

The files may be far larger than memory.

mpirun -n 4 python examples/climate.py ["data/*.nc"] [--variable tas]
"""

import argparse
import glob
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import distarray as da
import distarray.xarray as dx


def make_files(folder, years=20, latitudes=45):
    """A file for each month: seasons, a warming trend, an oscillation in the tropics, and noise."""
    lat = np.linspace(-90, 90, 2 * latitudes + 1)[1::2]
    lon = np.arange(2 * latitudes) * 180 / latitudes
    north, east = np.radians(lat)[:, None], np.radians(lon)
    tropics = np.exp(-((north / 0.3) ** 2)) * np.sin(east)
    months, mesh = xr.date_range("1981-01", periods=12 * years, freq="MS"), da.default_mesh()
    for k in range(mesh.rank, len(months), mesh.size):
        field = 250 + 50 * np.cos(north) - 15 * np.sin(north) * np.cos(k * np.pi / 6)
        field = field + 2 * np.sin(k * np.pi / 23) * tropics + k / 240 * (1 + np.sin(north) ** 2)
        field += np.random.default_rng(k).random(field.shape) - 0.5
        variable = ("time", "lat", "lon"), field[None].astype("f4"), {"units": "K"}
        month = xr.Dataset({"tas": variable}, {"time": months[k : k + 1], "lat": lat, "lon": lon})
        month.to_netcdf(f"{folder}/tas_{months[k]:%Y-%m}.nc")
    mesh.collective.barrier()
    return f"{folder}/tas_*.nc"


def open_field(files, name=None):
    """A variable over time, latitude and longitude. Each rank gets a band of latitudes."""
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}

    def rename(part):
        usual = {"latitude": "lat", "longitude": "lon", "valid_time": "time"}
        return part.rename({old: new for old, new in usual.items() if old in part.dims})

    dataset = dx.open_mfdataset(files, shard="lat", preprocess=rename, **options)
    fields = [k for k, v in dataset.items() if set(v.squeeze().dims) == {"time", "lat", "lon"}]
    if not fields or (name and name not in fields):
        raise ValueError(f"need a variable over time, lat and lon; the files have {fields}")
    field = dataset[name or fields[0]].squeeze(drop=True).transpose("time", "lat", "lon")
    return field if field.dtype.kind == "f" else field.astype(float)


def analyse(field, modes=3):
    """The results for `field`. If it is large, it and its anomalies pass by in slabs."""
    by_month = field.groupby("time.month")
    climatology = by_month.mean()
    anomaly = (by_month - climatology).drop_vars("month")
    weights = np.cos(np.radians(field.lat)).clip(0).astype(field.dtype)
    mean_anomaly = anomaly.weighted(weights).mean(["lat", "lon"])

    # The method of snapshots: there are far fewer times than places.
    x = (anomaly.fillna(0) * np.sqrt(weights)).data.reshape(len(field), -1)
    variances, vectors = np.linalg.eigh(da.to_numpy(x @ x.T).astype(float))
    leading = vectors[:, : -modes - 1 : -1]
    leading = leading * np.sign(leading[abs(leading).argmax(0), range(leading.shape[1])])
    pcs = (leading * len(x) ** 0.5).astype(x.dtype)
    patterns = (pcs.T @ x / len(x)).reshape(-1, *field.shape[1:])
    eofs = xr.DataArray(patterns, {"lat": field.lat, "lon": field.lon}, ("mode", "lat", "lon"))
    return xr.Dataset(
        {
            "climatology": climatology,
            "mean_anomaly": mean_anomaly,
            "eof": (eofs / np.sqrt(weights.where(weights > 1e-6))).assign_attrs(field.attrs),
            "pc": (("time", "mode"), pcs),
            "explained": ("mode", variances[: -modes - 1 : -1] / variances.sum()),
        }
    )


def draw(results, path):
    """Collective: all ranks hand over what is drawn, and rank 0 draws it."""
    coarse = slice(None, None, results.sizes["lon"] // 1000 + 1)
    shown = results.drop_vars("climatology").isel(lat=coarse, lon=coarse).as_numpy()
    if da.default_mesh().rank:
        return
    from matplotlib.figure import Figure

    figure = Figure((4 * shown.sizes["mode"], 5.5), layout="constrained")
    top, bottom = figure.subfigures(2)
    years = shown.time.dt.year + (shown.time.dt.dayofyear - 1) / 366
    series = top.subplots(subplot_kw={"title": "Area-weighted mean anomaly"})
    series.plot(years, shown.mean_anomaly)
    for mode, axes in enumerate(bottom.subplots(1, shown.sizes["mode"], squeeze=False)[0]):
        shown.eof[mode].plot.imshow(ax=axes, center=0)
        axes.set_title(f"EOF {mode + 1}: {float(shown.explained[mode]):.0%}")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="netCDF files or patterns; by default, made up")
    parser.add_argument("--variable", help="by default, the first over time, lat and lon")
    parser.add_argument("--out", type=Path, default="climate.nc", help="the picture goes beside it")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="climate-", dir=".") as scratch:
        patterns = args.files or [make_files(da.on_root(lambda: scratch))]
        try:
            files = [file for each in patterns for file in sorted(glob.glob(each)) or [each]]
            field = open_field(files, args.variable)
        except (OSError, ValueError) as error:
            # All ranks get the same error, so one report is enough.
            da.print(f"climate.py: {error}", file=sys.stderr)
            sys.exit(1)
        da.print(f"{field.name}: {dict(field.sizes)}, {field.nbytes / 2**20:.1f} MiB in all")
        da.print(f"{field.data.mesh.size} ranks; rank 0 has {field.data.local_shape}")

        results = analyse(field)
        dx.to_netcdf(results, args.out)
    draw(results, args.out.with_suffix(".png"))
    da.print("variance explained:", *[f"{share:.1%}" for share in results.explained.values])
    da.print(f"wrote {args.out} and {args.out.with_suffix('.png')}")


if __name__ == "__main__":
    main()
