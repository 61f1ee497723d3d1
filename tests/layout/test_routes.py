"""Every request must find, among the ranks it may be sent to, one that holds its entry."""

from bisect import bisect_right
from itertools import product
from math import prod

from hypothesis import given
from hypothesis import strategies as st

from distarray.layout.grid import group_ranks
from distarray.layout.plans.routes import directory, request_layouts
from tests.layout.test_plans import grids, meshes

filled_shapes = st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple)


@given(st.data(), meshes, filled_shapes, filled_shapes, st.booleans())
def test_the_directory_names_a_holder(data, mesh, table_shape, index_shape, writing):
    table, preferred = data.draw(grids(mesh, table_shape)), data.draw(grids(mesh, index_shape))
    depth = data.draw(st.integers(1, len(table_shape)))
    spread = table.dims_of(range(depth))
    indices, requests = request_layouts(table, depth, preferred, spread, writing)
    holders = directory(table, depth, indices)
    entry = [data.draw(st.integers(0, n - 1)) for n in table_shape[:depth]]
    peer = holders.base + sum(
        steps[bisect_right(edges, entry[axis])] for axis, edges, steps in holders.axes
    )
    asked_of = {}
    for rank in range(prod(mesh)):
        if (box := requests.box(rank)) is not None:
            holder = group_ranks(mesh, holders.dims, rank)[peer]
            held = table.box(holder)
            assert all(start <= index < stop for index, (start, stop) in zip(entry, held))
            assert held[depth:] == box[len(index_shape) :]
            positions = product(*[range(*cut) for cut in indices.box(rank)])
            asked_of.setdefault(holder, []).extend(positions)
    if writing:  # Every copy of the entry hears of every write, once.
        for rank, held in enumerate(table.all_boxes()):
            if held and all(index in range(*cut) for index, cut in zip(entry, held)):
                assert sorted(asked_of[rank]) == list(product(*map(range, index_shape)))
