"""Layouts and plans are pure, so all ranks are played in one process."""

from itertools import product, repeat
from math import prod

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distarray.layout import box_index, boxes
from distarray.layout.box_layout import box_layout, check_tiling, held_boxes, simplest_layout
from distarray.layout.boxes import extents, flat_range_boxes, runs, tiles, volume, whole, within
from distarray.layout.grid import grid_layout, group_ranks, placed_layout, sized_split
from distarray.layout.placements import Shard
from distarray.layout.plans.reshaping import reshaped_layout
from distarray.layout.plans.transfers import elements_kept, plan_transfer
from distarray.layout.plans.views import plan_selection
from distarray.routines.indexing.keys import basic_selection

shapes = st.lists(st.integers(0, 7), max_size=3).map(tuple)
meshes = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)


@st.composite
def grids(draw, mesh, shape):
    """Any grid: uneven, empty and shuffled cuts, owners, and axes over several dimensions."""
    roles = [draw(st.integers(-2, len(shape) - 1)) for _ in mesh]
    splits = []
    for axis, length in enumerate(shape):
        dims = tuple(dim for dim, role in enumerate(roles) if role == axis)
        count = prod(mesh[dim] for dim in dims)
        edges = sorted(
            draw(st.lists(st.integers(0, length), min_size=count - 1, max_size=count - 1))
        )
        sizes = np.diff([0, *edges, length]).tolist()
        splits.append(sized_split(sizes, dims, draw(st.permutations(range(count)))))
    owners = [(d, draw(st.integers(0, mesh[d] - 1))) for d, role in enumerate(roles) if role == -1]
    return grid_layout(mesh, shape, splits, owners)


@st.composite
def layouts(draw, mesh, shape):
    if draw(st.booleans()):
        return draw(grids(mesh, shape))
    held = [[] for _ in range(prod(mesh))]
    for box in filter(volume, tiles(whole(shape), draw(st.integers(2, 30)))):
        for rank in draw(st.sets(st.integers(0, len(held) - 1), min_size=1, max_size=2)):
            held[rank].append(box)
    return box_layout(mesh, shape, held)


def numbered(shape):
    return np.arange(prod(shape)).reshape(shape)


def cut(array, layout):
    return [[array[within(box)] for box in own] for own in held_boxes(layout)]


def assert_blocks_equal(actual, expected):
    assert [b.tolist() for b in actual if b.size] == [b.tolist() for b in expected if b.size]


@given(st.data(), meshes, shapes)
def test_a_transfer_delivers_each_wanted_element_once(data, mesh, shape):
    held, wanted = data.draw(layouts(mesh, shape)), data.draw(layouts(mesh, shape))
    sources, expected = cut(numbered(shape), held), cut(numbered(shape), wanted)
    plans = [plan_transfer(held, wanted, rank) for rank in range(prod(mesh))]
    assert len({(plan.pattern, plan.dims, plan.root, plan.volume) for plan in plans}) == 1
    assert (plans[0].pattern is not None) == any(plan.receives for plan in plans)
    assert sum(len(plan.sends) - len(plan.receives) for plan in plans) == 0
    for rank, plan in enumerate(plans):
        group = group_ranks(mesh, plan.dims, rank)
        moves = [(rank, source, target) for source, target in plan.keeps]
        for peer, pieces in plan.receives.items():
            sent = plans[group[peer]].sends[group.index(rank)]
            moves += [(group[peer], a, b) for a, b in zip(sent, pieces, strict=True)]
        blocks = [np.full(extents(box), -1) for box in wanted.boxes(rank)]
        for sender, source, target in moves:
            blocks[target.block][target.key] += sources[sender][source.block][source.key] + 1
        assert_blocks_equal(blocks, expected[rank])


@given(st.data(), meshes, shapes)
def test_the_elements_that_stay_are_counted_on_few_ranks_and_many(data, mesh, shape):
    held, wanted = data.draw(grids(mesh, shape)), data.draw(grids(mesh, shape))
    if data.draw(st.booleans()):
        wanted = plan_selection(held, tuple(range(n)[::-1] for n in shape), 0).layout
    offset = tuple(data.draw(st.integers(-2, 2)) for _ in shape)

    def indices(box, offset):
        ranges = [range(a + k, b + k) for (a, b), k in zip(box or (), offset)]
        return set() if box is None else set(product(*ranges))

    pairs = zip(held.all_boxes(), wanted.all_boxes())
    both = [indices(has, offset) & indices(wants, repeat(0)) for has, wants in pairs]
    assert elements_kept(held, wanted, offset) == sum(map(len, both))
    assert (held.total, held.largest) == (held.volumes().sum(), held.volumes().max())


@given(st.data(), meshes, shapes)
def test_a_selection_is_a_view_of_each_block(data, mesh, shape):
    layout = data.draw(layouts(mesh, shape))
    items = [st.slices(n) | st.integers(-n, n - 1) if n else st.slices(n) for n in shape]
    key = [data.draw(item) for item in items]
    key.insert(data.draw(st.integers(0, len(key))), data.draw(st.sampled_from([None, ...])))
    selection, _ = basic_selection(tuple(key), shape)
    array = numbered(shape)
    for rank, blocks in enumerate(cut(array, layout)):
        view, parts = plan_selection(layout, selection, rank)
        expected = cut(np.asarray(array[tuple(key)]), view)[rank]
        assert_blocks_equal([blocks[k][index] for k, index in parts], expected)
    check_tiling(
        view.shape, prod(mesh), [(b, r) for r, own in enumerate(held_boxes(view)) for b in own]
    )


@given(st.data(), meshes, st.lists(st.integers(1, 3), min_size=1, max_size=5))
def test_a_local_reshape_keeps_every_element_where_it_is(data, mesh, factors):
    def grouped():
        edges = sorted(data.draw(st.sets(st.integers(0, len(factors)))))
        return tuple(int(prod(part)) for part in np.split(factors, edges))

    old, new = grouped(), grouped()
    layout = data.draw(layouts(mesh, old))
    if (reshaped := reshaped_layout(layout, new)) is not None:
        for before, after in zip(cut(numbered(old), layout), cut(numbered(new), reshaped)):
            assert_blocks_equal([b.ravel() for b in before], [b.ravel() for b in after])


@given(st.data(), meshes, shapes)
def test_a_grid_is_recognised_from_its_boxes(data, mesh, shape):
    grid = data.draw(grids(mesh, shape))
    found = simplest_layout(mesh, shape, held_boxes(grid))
    for ours, theirs in zip(cut(numbered(shape), found), cut(numbered(shape), grid)):
        assert_blocks_equal(ours, theirs)
    assert found.placements is not None or not prod(shape)


@given(st.data(), shapes)
def test_flat_ranges_and_runs_follow_c_order(data, shape):
    array = numbered(shape)
    start, stop = sorted(data.draw(st.integers(0, array.size)) for _ in range(2))
    found = []
    for box in flat_range_boxes(shape, start, stop):
        length, starts = runs(box, shape)
        elements = array[within(box)].ravel().tolist()
        assert [first + k for first in starts for k in range(length)] == elements
        found += elements
    assert found == list(range(start, stop))


def test_a_stencil_on_thousands_of_ranks_talks_to_its_neighbours_only():
    for mesh in ((4096,), (64, 64)):
        layout = placed_layout(mesh, (40960, 40960), tuple(map(Shard, range(len(mesh)))))
        up, down = (
            plan_selection(layout, (rows, range(40960)), 2000).layout
            for rows in (range(40958), range(2, 40960))
        )
        plan = plan_transfer(down, up, 2000)
        assert (plan.pattern, plan.dims, len(plan.sends), len(plan.receives)) == (
            "send_receive",
            (0,),
            1,
            1,
        )


def test_ten_thousand_boxes_are_not_compared_in_pairs(monkeypatch):
    comparisons = []
    monkeypatch.setattr(
        box_index, "intersect", lambda a, b: comparisons.append(0) or boxes.intersect(a, b)
    )
    squares = [((i, i + 2), (j, j + 2)) for i in range(0, 200, 2) for j in range(0, 200, 2)]
    strips = [((i, i + 1), (j, j + 4)) for i in range(200) for j in range(0, 200, 4)]
    check_tiling((200, 200), 7, [(box, k % 7) for k, box in enumerate(squares)])
    held, wanted = (
        box_layout((7,), (200, 200), [b[k::7] for k in range(7)]) for b in (squares, strips)
    )
    assert plan_transfer(held, wanted, 3).pattern == "all_to_all"
    assert len(comparisons) < 200 * len(squares)
