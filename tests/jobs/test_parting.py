"""Ranks that part ways are caught by default, and ranks that only work alone are not."""

import json

import pytest

from tests import launcher
from tests.jobs.crowd import job

pytestmark = pytest.mark.launches

PLAIN, ARRAYS = "different scalars or plain arrays at", "different arrays at"
MISTAKES = {
    "y = x + rank": PLAIN,
    "y = x * (-1 - rank)": PLAIN,
    "y = own * x": PLAIN,
    "y = x.copy(); y += own": PLAIN,
    "y = x.copy(); y[3] = rank": PLAIN,
    "y = x.copy(); y[rank] = 7": ARRAYS,
    "y = x.copy(); y[2:][1:] = own[3:]": PLAIN,
    "y = x.copy(); y.reshape(3, 4)[0] += rank": PLAIN,
    "y = x.copy(); np.putmask(y, x > 3, rank)": PLAIN,
    "y = da.empty(12); np.clip(x, 0, rank, y)": PLAIN,
    "y = np.where(x > 3, [*own], 0)": PLAIN,
    "y = x * (total + rank)": PLAIN,
    "y = da.distribute(own)": PLAIN,
    "y = da.nn.linear(own, da.ones((4, 12)))": PLAIN,
    "y = da.nn.linear((total + rank)[None], da.ones((4, 1)))": PLAIN,
    "y = da.full(12, rank)": PLAIN,
    "y = da.random.default_rng(rank).normal(size=12)": PLAIN,
    "r = da.random.RandomState(0); rank or r.rand(); y = r.rand(12)": PLAIN,
    "y = da.map_blocks(lambda b: b.astype('if'[rank] + '8'), x); y = y.astype(float)": ARRAYS,
    "y = da.ones(300_000) * (np.arange(300_000) == 1 + rank % 2 * 10**6)": PLAIN,
    "y = da.ones(300_000) * np.random.default_rng(rank).permutation(300_000)": PLAIN,
    "p = np.zeros(4_300_000); p[1 + rank] = 1; y = da.asarray(p)[:9]": PLAIN,
    "p = np.zeros((300, 300)); p[7 + rank, 5] = 1; y = da.asarray(p)": PLAIN,
    "p = np.zeros(3000, 'i1,U2'); p[1] = 0, str(rank); y = da.asarray(p)": PLAIN,
    "y = da.array([0, rank] + [0] * 3000)": PLAIN,
    "y = da.ones(3000) * (da.ones(3000, placements=da.Replicate()) + rank)": PLAIN,
    "y = da.autodiff.grad(lambda v: (v**2).sum() * (1 + rank))(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: v.mean() / np.float64(1 + rank))(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: (v @ v + 1) ** (2 + rank))(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: v[3] * own[0])(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: v.max() * own[0])(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: v.reshape(4, 3).sum(0) @ own[:3])(x)": PLAIN,
    "y = da.autodiff.grad(lambda v: np.linalg.norm(v) * own[0])(x)": PLAIN,
    "y = da.autodiff.vjp(np.sum, x)[1](1.0 + rank)[0]": PLAIN,
    "y = x.reshape(2, 6).T[:, rank] + 1": ARRAYS,
    "y = da.zeros(12, 'f8,f8')[f'f{rank}']": PLAIN,
    "y = np.sin(x) if rank else np.cos(x)": "only rank 1 made the call at",
    **{
        f"a = [{maker} for k in (1, 2)]; y = a[rank] - a[1 - rank]": ARRAYS
        for maker in (
            "x + k",
            "da.DistArray.from_local(own)",
            "da.DistArray.from_local(own[:6], shape=12)",
            "rng.normal(size=12)",
        )
    },
}
INNOCENT = [
    "rank or (repr(x[:3] * 2), x.T.to_local(), np.where(x > 1, x, 0), da.ones(5)); y = x + 1",
    "t = total if rank else total + 0; rank or print(t * own); y = x * t",
    "y = x * (x.sum(0) if rank else np.sum(x, axis=0))",
    "y = x + 1 if rank else np.add(x, 1)",
    "y = (x.copy() if rank else x) + float('nan')",
    "y = x + np.add(x, 1, out=own.copy())",
    "y = da.zeros_like(own) + da.distribute(None if rank else own, root=0)",
    "y = da.map_blocks(lambda b, shift: b + shift, x, shift=rank)",
    "y = x.copy(); y.to_local()[...] = rank",
    "y = da.random.default_rng().random(12); rng.shuffle(y)",
    "da.map_blocks(lambda b: da.random.rand(3), da.ones(3, placements=da.Replicate())).validate()",
    "y = x.reshape(3, 4) + da.on_root(lambda: np.ones((4, 3)).T)",
    "p = np.arange(9e4).reshape(450, 200) * 1j; y = da.ones(p.shape) + p.copy('CF'[rank])",
    "made = {k: x + k for k in [1, 2][:: 1 - 2 * rank]}; y = made[1] / made[2]",
    "y = x.copy(); [*pool.map(lambda k: y[k : k + 2].fill(k), [0, 8][:: 1 - 2 * rank])]",
    "s = da.DeviceMesh((2, 1))[1]; y = x * float((da.ones(3, mesh=s) * rank).sum() * 0)",
]
SOURCE = """
import json
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import distarray as da
from distarray.supervision import lines

x, rng, pool = da.arange(12.0), da.random.default_rng(0), ThreadPoolExecutor(1)
rank, total, said = x.mesh.rank, x.sum(), {}
own = np.random.default_rng(rank).random(12)
for source in %r:
    lines._lines.clear()
    exec(compile(source, "case.py", "exec"))
    try:
        da.save("y.npy", y)
        said[source] = None
    except da.MismatchError as error:
        said[source] = str(error)
with open(f"said{rank}.json", "w") as file:
    json.dump(said, file)
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """What a save of `y` raises after each statement. A refused save leaves the job healthy."""
    folder = tmp_path_factory.mktemp("parting")
    launcher.run_source(SOURCE % [*INNOCENT, *MISTAKES], folder, ranks=2)
    return [json.loads((folder / f"said{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("source", MISTAKES)
def test_a_save_is_refused_and_names_the_line(said, source):
    assert said[0][source] == said[1][source] is not None
    assert f"{MISTAKES[source]} case.py:1" in said[0][source]


@pytest.mark.parametrize("source", INNOCENT)
def test_what_may_differ_between_ranks_passes(said, source):
    assert said[0][source] is said[1][source] is None


def assert_parted(done, *phrases):
    assert done.returncode != 0 and "ranks have computed different things" in done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


@job(
    """
    for step in range(3000):
        x *= 0.5
        x += rank == 2 and step == 700
        x.sum()
    """,
    ranks=3,
)
def test_a_difference_long_ago_is_named_at_exit(done):
    assert_parted(done, f"ranks 0 and 2 first pass {PLAIN} {done.at(3)}")


@job(
    """
    x += np.random.rand(12)
    while True:
        x[3]
    """
)
def test_a_job_that_never_waits_is_ended(done):
    assert_parted(done, f"{PLAIN} {done.at(1)}")


@job(
    """
    model, plan = da.nn.Linear(4, 6), da.parallel.ColwiseParallel()
    da.parallel.parallelize_module(model, x.mesh, plan)
    loss = lambda: da.nn.cross_entropy(model(np.ones((2, 4))), [0, 1]) * (1 + rank)
    da.nn.value_and_grad(model, loss)()[1]["weight"].sum()
    """
)
def test_a_loss_that_is_scaled_by_the_rank(done):
    assert_parted(done, PLAIN)


@job(
    """
    def check(block):
        if block[0] > 5:
            raise ValueError
        return block
    try:
        y = da.map_blocks(check, x, dtype=float)
    except ValueError:
        y = x * 0
    y.sum()
    """
)
def test_an_error_that_one_rank_catches(done):
    assert_parted(done, f"only rank 1 made the call at {done.at(8)}", f"{ARRAYS} {done.at(9)}")


@job(
    """
    mesh = da.DeviceMesh((2, 2), ("row", "column"))
    row = mesh.coordinate[0]
    for _ in range(3 + row):
        part = da.DistArray.from_local(np.ones(2), mesh["column"], shape=4) * row
        assert part.sum() == 4 * row
    alike = da.DistArray.from_local(np.ones(2), mesh["column"], shape=4)
    assert (da.ones((4, 4), mesh=mesh) + alike).sum() == 32
    assert alike.redistribute(None, mesh=mesh).sum() == 4
    if rank == 0:
        print(x[:2] + 1)
    """,
    ranks=4,
)
def test_sub_meshes_may_each_run_their_own_program(done):
    assert (done.returncode, "distarray" in done.stderr) == (0, False)
