"""More ranks than most axes have elements, on meshes of one, two and three dimensions."""

import pytest

from tests.jobs.crowd import Job
from tests.launcher import finish

OPERATIONS = """
    from numpy.testing import assert_allclose
    from distarray.layout.plans import regridding
    from distarray.primitives.factoring import cyclic
    from distarray.routines.linalg import square
    cyclic.MIN_WIDTH, square.SMALL_ORDER, regridding._WORTH_A_MESSAGE = 6, 6, 0
    A = np.random.default_rng(0).normal(size=(70, 45))
    PICKS = np.random.default_rng(1).integers(0, 70, 100)

    def smooth(a):
        a = a.copy()
        a[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4
        return a

    WORK = {
        "arithmetic": lambda a: np.exp(a) * a - a[0],
        "reductions": lambda a: a.sum(0) + a.std() + a.argmax(0),
        "scan": lambda a: np.cumsum(a, 0),
        "stencil": smooth,
        "roll": lambda a: np.roll(a, 7, 0),
        "transposition": lambda a: a[:45] + a[:45].T,
        "reshape": lambda a: a.reshape(9, 350) * 2,
        "joining": lambda a: np.concatenate([a, a[::-3]]),
        "mask": lambda a: a[a > 0.5],
        "indices": lambda a: a[PICKS],
        "sort": lambda a: np.sort(a, None),
        "median": lambda a: np.median(a, 0),
        "unique": lambda a: np.unique(np.round(a, 1)),
        "product": lambda a: a.T @ a,
        "outer": lambda a: a[:, :1] * a[:1],
        "deposit": lambda a: np.bincount((9 * abs(a)).astype(int).ravel(), a.ravel()),
        "fft": np.fft.fft2,
        "solve": lambda a: np.linalg.solve(a[:45], a[:45, 0] + 1),
        "inverse": lambda a: np.linalg.inv(a @ a.T + np.eye(70)),
        "cholesky": lambda a: np.linalg.cholesky(a @ a.T + np.eye(70)),
        "pivoting": lambda a: np.linalg.solve(np.hstack([a, a[:, :25] ** 2]), a[:, :3]),
        "singular values": lambda a: np.linalg.svd(a, compute_uv=False),
    }

    da.save_checkpoint("state", {"a": da.distribute(A)})
    for shape, axes in MESHES:
        placements = axes and [da.Replicate() if axis is None else da.Shard(axis) for axis in axes]
        a = da.distribute(A, shape and da.DeviceMesh(shape), placements)
        assert shape or a._layout.sharded_axes == (0, 1)
        for name, work in WORK.items():
            assert_allclose(work(a).to_numpy(), work(A), atol=1e-9, err_msg=f"{name} on {shape}")
        for name in ("a.npy", "a.h5", "a.zarr"):
            da.save(name, a)
            assert (da.load(name).to_numpy() == A).all()
        assert (da.load_checkpoint("state", like={"a": a})["a"] == a).all()
        da.print("passed on", shape, flush=True)
    with da.config.override(exact_random=True):
        for kind in ("default_rng", "RandomState"):
            ours, theirs = (getattr(m.random, kind)(0).normal(size=(600, 500)) for m in (da, np))
            assert (ours == theirs).all()
    if rank != 17:
        x.sum()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "meshes"),
    [(32, [((32,), [0]), ((8, 4), [0, 1]), ((2, 4, 4), [1, None, 0])]), (27, [])],
)
def test_the_main_operations_and_a_deadlock(ranks, meshes, tmp_path):
    meshes = [(None, None), *meshes]
    source = f"    MESHES = {meshes}{OPERATIONS}"
    job = Job(source, ranks=ranks, env={"DISTARRAY_WAIT_WARNING": "inf"})
    done = finish(job.start(tmp_path), timeout=400)
    assert done.stdout.count("passed on") == len(meshes), done.stderr
    assert "rank 17: left the program" in done.stderr
