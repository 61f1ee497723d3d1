"""Default layouts on many ranks."""

from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distarray.layout.box_layout import held_boxes
from distarray.layout.grid import default_layout, placed_layout
from distarray.layout.lattice import lattice_of
from distarray.layout.placements import Owner, Partial, Replicate, Shard
from distarray.layout.plans.regridding import fits_line, on_mesh
from distarray.layout.plans.transfers import plan_transfer
from distarray.layout.plans.views import plan_selection


def parts(ranks, shape):
    return tuple(len(cuts) for _, cuts in default_layout(lattice_of(ranks), shape).splits)


@pytest.mark.parametrize(
    ("ranks", "shape", "expected"),
    [
        (512, (256, 256, 256), (32, 16, 1)),
        (4096, (32, 32, 32), (16, 16, 16)),
        (4096, (8192, 8192), (64, 64)),
        (27, (60, 60, 60), (9, 3, 1)),
        (1022, (4000, 4000), (73, 14)),
        (64, (3, 512, 512), (1, 8, 8)),
        (512, (40, 720, 1440), (1, 16, 32)),
        (64, (1000, 3), (64, 1)),
        (64, (2048, 2048), (64, 1)),
    ],
)
def test_how_an_array_is_cut(ranks, shape, expected):
    assert parts(ranks, shape) == expected


def test_a_few_ranks_or_a_prime_number_stay_in_line():
    assert [n for n in range(1, 20) if lattice_of(n)] == [9, 10, 12, 14, 15, 16, 18]
    assert all(prod(lattice_of(n) or [n]) == n for n in range(1, 600))


@pytest.mark.parametrize("ranks", [12, 27, 32, 96, 360, 1000, 4096])
def test_arrays_of_like_shapes_are_cut_alike(ranks):
    def dims(*shape):
        return [split.dims for split in default_layout(lattice_of(ranks), shape).splits]

    for n in (128, 200, 256, 1000, 1024):
        assert dims(n, n) == dims(n + 1, n) == dims(n, n + 1) == dims(n - 2, n - 2)
        assert dims(n, n) == dims(3, n, n)[1:] == dims(n, n, 2)[:2]
        assert dims(n, n, n) == dims(n, n + 1, n) == dims(n, n, n // 2 + 1) == dims(n, n, n, 3)[:3]


def test_a_users_mesh_of_the_same_shape_is_no_lattice():
    assert lattice_of(16) != (shape := tuple(lattice_of(16)))
    assert default_layout(shape, (32, 32, 32)).sharded_axes == (0, 1, 2)
    assert default_layout(lattice_of(16), (32, 32, 32)).sharded_axes == (0, 1)


@given(st.sampled_from([Shard(0), Shard(1), Replicate(), Partial(), Owner(7)]), st.integers(0, 40))
def test_a_layout_on_the_line_is_the_same_on_the_lattice(placement, n):
    layout = placed_layout((12,), (n, 5), (placement,))
    there = on_mesh(layout, lattice_of(12))
    assert held_boxes(there) == held_boxes(layout)
    assert fits_line(there)
    assert on_mesh(there, (12,)) is layout


def test_a_panel_of_columns_is_gathered_along_rows_of_ranks():
    blocks = default_layout(lattice_of(512), (4096, 4096))
    panel = plan_selection(blocks, (range(4096), range(256)), 0).layout
    plan = plan_transfer(panel, panel.with_axis(1, 256), 0)
    assert not fits_line(blocks)
    assert (plan.pattern, plan.dims) == ("all_gather", (2, 3))


@pytest.mark.parametrize(
    ("ranks", "shape", "axis"),
    [
        (2, (3, 512, 512), 1),
        (2, (30, 250_000), 1),
        (4, (3, 3, 256, 256), 2),
        (4, (3, 128, 128, 128), 1),
        (4, (80, 100_000), 1),
        (2, (80, 100_000), 0),
        (2, (4, 10_000), 0),
        (4, (4, 100_000), 0),
        (2, (16, 256, 256), 0),
        (4, (32, 1024, 64), 0),
        (2, (16, 3, 224, 224), 0),
        (1, (3, 512, 512), 0),
    ],
)
def test_a_few_large_fields_are_each_cut(ranks, shape, axis):
    assert default_layout((ranks,), shape).sharded_axes == (axis,)
