"""distarray's own names under the runner. It prints nothing but "done"."""

import numpy as np
from checks import at_home, spread

import distarray as da
from distarray.scipy import ndimage

x = da.arange(1200.0).reshape(40, 30)
spread(x, da.zeros((40, 30)), ndimage.uniform_filter(x, 3))
assert isinstance(x, da.DistArray) and x.mesh.size == da.default_mesh().size == 2
assert da.on_root(len, x) == 40 and type(x.to_numpy()) is np.ndarray

offset = np.arange(30)
assert da.map_blocks(lambda block: block * 0 + len(block) + offset, x)[-1, :2].tolist() == [20, 21]
assert da.map_blocks(np.negative, np.arange(4)).tolist() == [0, -1, -2, -3]
assert da.map_overlap(lambda u: u[2:] - u[:-2], da.arange(999), depth=1, boundary="edge")[500] == 2
try:
    da.map_blocks(lambda block: block + 1 // int(block[0, 0] == 0), x)
except ZeroDivisionError:
    pass
else:
    raise AssertionError("the error of rank 1 was lost")

columns = da.distribute(x, placements=[da.Shard(1)])
assert columns.placements == (da.Shard(1),)
da.save("x.npy", columns)
da.save_checkpoint("state", {"x": x, "step": 3})
assert (da.load("x.npy") == x).all() and da.load_checkpoint("state")["x"].sum() == x.sum()
with da.config.override(small_bytes=1 << 20):
    assert type(da.ones(999)) is np.ndarray

with da.profile() as report:
    y = np.ones(999)
    memoryview(y)
at_home(y)
assert "came home, because it is given to memoryview" in str(report), report

for use in (lambda: x.to_local(), lambda: x.mesh.rank, lambda: da.DeviceMesh()):
    try:
        use()
    except da.LaunchError as error:
        assert "mpirun -n N python" in str(error)
    else:
        raise AssertionError("a rank-local name was not refused")
da.synchronize()
da.print("done")
