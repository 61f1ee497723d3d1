import pytest

from distarray.layout.grid import default_layout
from distarray.layout.plans.transposes import is_whole, plan_transpose


def sweep(mesh_shape, shape):
    """The layouts that a transform of all axes passes through; None where it cannot transpose."""
    layout, remaining, turns = default_layout(mesh_shape, shape), tuple(range(len(shape))), []
    while layout and (remaining := tuple(k for k in remaining if not is_whole(layout, k))):
        turns.append(layout := plan_transpose(layout, remaining, remaining))
    return turns


@pytest.mark.parametrize(
    ("mesh_shape", "shape", "count"),
    [((16,), (64, 64, 64), 1), ((8, 8), (64, 64, 64), 1), ((32, 32), (64, 64, 64), 2)],
    ids=["slabs", "pencils that fit a slab", "more ranks than planes"],
)
def test_fewest_transposes_that_keep_all_ranks_busy(mesh_shape, shape, count):
    turns = sweep(mesh_shape, shape)
    assert len(turns) == count
    assert {turn.largest for turn in turns} == {default_layout(mesh_shape, shape).largest}


@pytest.mark.parametrize("shape", [(4096,), (4096, 2)])
def test_no_transpose_onto_axes_too_short_for_the_ranks(shape):
    assert sweep((8,), shape) == [None]
