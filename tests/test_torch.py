"""Against real DTensor. PyTorch is large, so `make test-torch` installs it and runs these."""

import os
import warnings

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

with warnings.catch_warnings(action="ignore"):
    torch = pytest.importorskip("torch")
    from torch.distributed import tensor as dt

    from distarray.torch import from_dtensor, to_dtensor

pytestmark = pytest.mark.host_only

A = sample(7, 5)


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    """PyTorch's twins of `line` and `plane`."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    path = da.on_root(tmp_path_factory.mktemp, "torch") / "store"
    rank, size = line().rank, line().size
    torch.distributed.init_process_group("gloo", f"file://{path}", rank=rank, world_size=size)
    yield {
        "line": dt.init_device_mesh("cpu", (size,)),
        "plane": dt.init_device_mesh("cpu", plane().shape, mesh_dim_names=plane().names),
    }
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("target", ["line", "plane"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_crosses_and_comes_back(meshes, layout, target):
    for a in (A, A[:1], A[0, 0, ...]):
        t = to_dtensor(place(a, layout), meshes[target])
        assert_same((t * 2).full_tensor().numpy(), np.asarray(a * 2))
        assert_same(from_dtensor(t), a)


@pytest.mark.parametrize("cuts", [(0, 1), (0, 0), (1, 0), (None, 0)])
def test_a_dtensor_keeps_its_cuts_and_its_memory(meshes, cuts):
    placements = [dt.Replicate() if axis is None else dt.Shard(axis) for axis in cuts]
    t = dt.distribute_tensor(torch.tensor(A, requires_grad=True), meshes["plane"], placements)
    x = from_dtensor(t)
    assert x.mesh == plane() and x.local_shape == tuple(t.to_local().shape)
    assert_same(from_dtensor(t, line()) + 0, A)
    x += 1
    da.synchronize()
    assert_same(t.detach().full_tensor().numpy(), A + 1)


def test_memory_is_shared_where_the_cuts_agree(meshes):
    x = da.ones((line().size * 20_000, 3), mesh=line()) * 2
    t = to_dtensor(x, meshes["line"])
    before = x + 1
    t.mul_(2)
    assert t.placements == (dt.Shard(0),) and (x == 4).all() and (before == 3).all()
    x += 1
    assert (t.to_local() == 5).all()


def test_partial_arrays(meshes):
    t = to_dtensor(place(A, "partial"), meshes["line"])
    assert t.placements == (dt.Partial(),) and from_dtensor(t).placements == (da.Partial(),)
    mean = dt.DTensor.from_local(torch.tensor(A + line().rank), meshes["line"], [dt.Partial("avg")])
    assert_same(from_dtensor(mean), A + (line().size - 1) / 2)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.complex64, np.int32, bool])
def test_dtypes(meshes, dtype):
    t = to_dtensor(place(A.astype(dtype), "rows"), meshes["line"])
    assert str(t.dtype) == f"torch.{np.dtype(dtype).name}"
    assert_same(t.to(torch.complex128).full_tensor().numpy(), A.astype(dtype).astype(complex))
    assert_same(from_dtensor(t), A.astype(dtype))


def test_sub_meshes_and_mistakes(meshes):
    x = da.distribute(A, plane()["tp"], da.Shard(1))
    assert to_dtensor(x, meshes["plane"]).placements == (dt.Replicate(), dt.Shard(1))
    t = to_dtensor(x, meshes["plane"]["tp"])
    assert_same(from_dtensor(t, plane()["tp"]), A)
    with pytest.raises(TypeError, match="takes a DTensor"):
        from_dtensor(torch.ones(3))
    if plane().shape[0] > 1:
        with pytest.raises(da.MeshError, match="mesh="):
            from_dtensor(t)
        with pytest.raises(da.MeshError, match="same processes"):
            to_dtensor(place(A, "rows"), meshes["plane"]["tp"])
