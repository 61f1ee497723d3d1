"""Arrays that name no mesh, among many ranks. Here, four count as many."""

import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard
from distarray.layout import caches, lattice
from distarray.layout.plans import regridding
from distarray.primitives.ordering import sorting
from tests import harness
from tests.harness import Case, assert_same, cases, line, sample
from tests.reasons import TRANSPOSES

A, CUBE = sample(12, 10), sample(6, 8, 7)
MIXED = {"layouts": ["default", "rows", "uneven", "partial", "owner", "grid", "boxes"]}


@pytest.fixture(autouse=True)
def _many_ranks(monkeypatch):
    monkeypatch.setattr(lattice, "FEW_RANKS", 3)
    monkeypatch.setattr(sorting, "FEW_RANKS", 3)
    monkeypatch.setattr(regridding, "_WORTH_A_MESSAGE", 0)
    monkeypatch.setitem(harness.LAYOUTS, "default", da.distribute)
    monkeypatch.setattr(harness, "chosen_layouts", {*harness.chosen_layouts, "default"})
    caches.clear_caches()
    if lattice.lattice_of(line().size) is None:
        caches.clear_caches()
        pytest.skip("these ranks form no lattice")
    yield
    caches.clear_caches()


@cases(
    Case("a * b - a[0]", A, A[::-1], **MIXED, moves=1),
    Case("a[1:-1, 1:-1] = b[2:, 1:-1] + b[1:-1, :-2]", A, A, **MIXED, moves=1),
    Case("a[:, None] * b", A[0], A[:, 0], **MIXED, moves=1),
    Case("a @ b.T", A, A, **MIXED, moves=1, small=True),
    Case("np.einsum('ijk,jl->ilk', a, b)", CUBE, sample(8, 9), **MIXED, moves=1, small=True),
    Case("np.concatenate([a, b])", A, A, **MIXED, moves=1),
    Case("a[b > 0]", A, A, **MIXED, moves=1),
    Case("a.argmax(1), a.argmin(), a.max(0)", CUBE, **MIXED, moves=1, small=True),
    Case("np.sort(a.round(), None)", CUBE, **MIXED, moves=1, small=True),
    Case("np.fft.irfftn(np.fft.rfftn(a))", CUBE, **MIXED, moves=TRANSPOSES(4)),
)
def test_arrays_on_the_lattice_meet_all_others(case):
    case.check()


def test_only_a_thin_array_that_names_nothing_is_cut_along_two_axes():
    thin = [
        da.ones((12, 10)),
        da.distribute(A),
        da.distribute(A, root=0),
        da.random.default_rng(0).random((12, 10)),
        *da.meshgrid(np.arange(10), np.arange(12)),
        da.arange(12)[:, None] + da.arange(10),
    ]
    assert {x._layout for x in thin} == {thin[0]._layout}
    assert thin[0]._layout.sharded_axes == (0, 1)
    with line():
        inside = da.ones((12, 10))
    for x in (inside, da.ones((12, 10), mesh=line()), da.ones((99 * line().size, 10))):
        assert (x.mesh, x.placements) == (line(), (Shard(0),))


@pytest.mark.parametrize("placement", [Shard(1), Replicate(), Partial()])
def test_one_placement_means_the_line_of_ranks(placement):
    x = da.distribute(A)
    for y in (
        da.distribute(A, placements=[placement]),
        da.distribute(A, x.mesh, [placement], root=0),
        x.redistribute([placement]),
        x.redistribute([placement], async_op=True),
        da.full_like(x, A, placements=[placement]),
    ):
        assert (y.mesh, y.placements) == (line(), (placement,))
        assert_same(y, A)


def test_blocks_go_back_into_an_array():
    x = da.distribute(A)
    block = x.to_local()
    assert_same(da.DistArray.from_local(block, x.mesh, x.placements), A)
    assert_same(da.DistArray.from_local(block, x.mesh, shape=x.shape), A)
    assert_same(da.DistArray.from_local_shards([block], x.spec, x.shape), A)
    assert da.zeros(x.shape, placements=x.placements)._layout is x._layout
    assert da.zeros(x.shape, placements=x.spec)._layout is x._layout


def test_thick_slabs_stay_on_the_line_when_they_meet_a_short_vector():
    rows = sample(99 * line().size, 10)
    x = da.distribute(rows)
    x -= da.distribute(A[0])
    assert (x * da.arange(10)).mesh == line()
    assert_same(x, rows - A[0])
