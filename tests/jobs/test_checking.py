"""DISTARRAY_CHECK=1. One job makes every mistake in turn, and so shows that it survives them."""

import json

import pytest

from tests import launcher

pytestmark = pytest.mark.launches

MISTAKES = {
    "x + own": ["add", "plain float64 array of shape (12,) with digest"],
    "x + rank": ["add", "= 0", "= 1"],
    "rank * x": ["multiply"],
    "x.__iadd__(rank)": ["add"],
    "-x if rank else abs(x)": ["different operations", "rank 0: absolute", "rank 1: negative"],
    "np.sin(x) if rank else np.cos(x)": ["cos", "sin"],
    "x.sum() if rank else x.max()": ["rank 0: max at <string>:1", "rank 1: sum at <string>:1"],
    "x.reshape(3, 4).sum(axis=rank)": ["axis = 0", "axis = 1"],
    "x[rank:]": ["slice(0, None, None)", "slice(1, None, None)"],
    "x[[rank, 5]]": ["(0, 5)", "(1, 5)"],
    "(x if rank else ints) + 1": ["float64", "int64"],
    "(x if rank else lopsided) + 1": ["[0:2] | [2:12]", "[0:6] | [6:12]"],
    "x.__setitem__(..., own)": ["digest"],
    "np.where(x > 3, [*own], 0)": ["where"],
    "x + da.distribute(own, placements=[da.Replicate()])": ["replicated float64"],
    "da.distribute(own)": ["distribute", "digest"],
    "da.array(own)": ["digest"],
    "da.zeros(4 + rank)": ["= 4", "= 5"],
    "x.redistribute([da.Owner(rank)])": ["Owner(0)", "Owner(1)"],
    "x.to_numpy(root=rank)": ["root = 0", "root = 1"],
    **{
        f"[(a[rank] - a[1 - rank]).sum() for a in [[{maker} for _ in 'ab']]]": [
            "subtract at <string>:1",
            "PYTHONHASHSEED",
        ]
        for maker in (
            "x + 1",
            "da.ones(12)",
            "da.random.default_rng(0).normal(size=12)",
            "da.DistArray.from_local(own)",
            "da.map_blocks(abs, x)",
            "da.nn.gelu(x)",
            "da.r_[x, 1]",
            "da.savetxt('x.txt', x) or da.loadtxt('x.txt')",
            "da.save('x.npy', x) or da.load('x.npy')",
        )
    },
    "da.map_overlap(abs, [x + 1, x + 2][rank], depth=1, boundary=0)": ["map_overlap", "HASHSEED"],
    "np.split(x.reshape(2, 6).T, 2, 1)[rank].sum()": ["PYTHONHASHSEED"],
    "x.sum() if rank else x.mesh.collective.barrier()": ["rank 0: barrier", "rank 1: sum"],
}
INNOCENT = [
    "[getattr(x, name) for name in ('real', 'imag')[:: 1 - 2 * rank]]",
    "x[:2].sum() + x.max()",
    "rank or (repr(x), x.to_local(), np.shape(x), len(x), np.result_type(x))",
    "rank or print(total + own, np.sqrt(total), total[...])",
    "x.sum(0) if rank else np.sum(x, axis=0)",
    "np.add(x, 1, out=own.copy())",
    "x + np.full(12, np.nan * (-1) ** rank)",
    "da.distribute(None if rank else own, root=0)",
    "da.DistArray.from_local(own[rank:]).sum()",
    "np.apply_along_axis(lambda row: row, 1, x.reshape(4, 3))",
    "(da.DistArray.from_local(own) if rank else da.DistArray.from_local(-own)) + 1",
    "da.map_blocks(lambda b: b + da.ones(len(b)), lopsided) + x",
    "da.map_blocks(lambda b, shift: b + shift, x, shift=rank)",
    "quietly(lambda: x * x + 1)",
]
SOURCE = """
import json, sys, warnings
import numpy as np
import distarray as da

warnings.simplefilter("ignore", da.GatherWarning)
x, ints = da.arange(12.0), da.arange(12)
rank, total = x.mesh.rank, x.sum()
own = np.random.default_rng(rank).random(12)
lopsided = x.redistribute(da.ChunkShardingSpec(0, sizes=[2, 10]))

def quietly(function):
    with da.forbid_communication(), da.trace_communication() as trace:
        function()
    assert not trace.events

said = {}
for source in %r:
    try:
        eval(source)
        said[source] = None
    except da.MismatchError as error:
        said[source] = str(error)
assert x.sum() == 66
with open(f"said{rank}.json", "w") as file:
    json.dump(said, file)
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    source = SOURCE % [*MISTAKES, *INNOCENT]
    launcher.run_source(source, folder, ranks=2, env={"DISTARRAY_CHECK": "1"})
    return [json.loads((folder / f"said{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("source", MISTAKES)
def test_a_mistake_raises_the_same_error_on_every_rank(said, source):
    assert said[0][source] == said[1][source] is not None
    for phrase in MISTAKES[source]:
        assert phrase in said[0][source]


@pytest.mark.parametrize("source", INNOCENT)
def test_what_may_differ_between_ranks_passes(said, source):
    assert said[0][source] is said[1][source] is None
