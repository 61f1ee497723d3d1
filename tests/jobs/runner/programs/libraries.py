import h5py
import matplotlib.pyplot as plt
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from checks import large, plain, show
from matplotlib.animation import FuncAnimation
from PIL import Image
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

field = np.fromfunction(lambda i, j: i * j % 17, (40, 30))
large(field)
plain(pd.Series(range(999)).to_numpy(), plt.get_cmap("gray")(range(999)))

for turn in range(2):
    with h5py.File("data.h5", "a") as file:
        file.create_dataset(f"step{turn}", data=field + turn, track_times=False)
        show(file.filename, list(file), file[f"step{turn}"][3, 4])
    with h5py.File("data.h5") as file:
        show(list(file), file["step0"][...], file["step0"][field > 15])

with netCDF4.Dataset("data.nc", "w", format="NETCDF3_CLASSIC") as file:
    file.createDimension("y", 40), file.createDimension("x", 30)
    file.createVariable("field", "f8", ("y", "x"))[:] = field
with netCDF4.Dataset("data.nc", "a") as file:
    file["field"][0] = -1
    assert isinstance(file, netCDF4.Dataset)
with netCDF4.Dataset("data.nc") as file:
    show(file["field"][:].sum())

table = pd.DataFrame({"value": field.ravel()})
table.loc[field.ravel() > 15, "value"] = 0
show(table[field.ravel() > 9].shape, float(xr.DataArray(field).sum()))
show(
    (pd.DataFrame(field) * (field + 1)).sum().sum(), (pd.DataFrame(field) == field + 0).all().all()
)
table.to_csv("table.csv")
pd.DataFrame(field).to_csv("table.csv", mode="a")
table.to_pickle("table.pickle")
show(pd.read_csv("table.csv", nrows=999)["value"].sum(), pd.read_pickle("table.pickle").shape)
Image.fromarray(field.astype(np.uint8)).save("image.png")

figure, (left, right) = plt.subplots(1, 2, figsize=(2, 1), dpi=40)
image, (curve,) = left.imshow(field), right.plot(field.ravel())
plt.pause(0.001)
plt.savefig("figure.png")
show(plt.imread("figure.png").sum())


def advance(frame):
    field[...] = np.roll(field, 3, 0)
    image.set_data(field)
    curve.set_ydata(field.ravel())


FuncAnimation(figure, advance, frames=2).save("film.gif", writer="pillow")

# A library shares the memory that it is given.
samples = np.arange(2000.0).reshape(-1, 4)
check_random_state(0).shuffle(samples)
StandardScaler(copy=False).fit_transform(samples)
frame = pd.DataFrame(samples, copy=False)
samples += 1
dataset = xr.Dataset({"t": (("y", "x"), samples)})
dataset.t.values[0] = 7
dataset["u"] = ("z", np.arange(999.0))
dataset["v"] = dataset.u + np.ones(999)
dataset.to_netcdf("dataset.nc", format="NETCDF3_CLASSIC")
frame["more"] = samples[:, 0] * np.ones(500)
show(
    frame.round(6).head(2),
    samples[0],
    pd.Series(samples.ravel()).groupby(np.arange(2000) % 2).size(),
)
