import pytest

from distarray.layout.grid import placed_layout
from distarray.layout.placements import Replicate, Shard
from distarray.layout.plans.alignment import plan_alignment
from distarray.layout.plans.panels import plan_panels

LABELS, FREE = (tuple("ik"), tuple("kj")), tuple("ij")
ROWS, COLUMNS = Shard(0), Shard(1)


@pytest.mark.parametrize(
    ("mesh_shape", "n", "left", "right", "expected"),
    [
        ((2,), 2048, [ROWS], [ROWS], ("j", 2)),
        ((8,), 2049, [COLUMNS], [COLUMNS], ("i", 8)),
        ((4, 4), 2048, [ROWS, COLUMNS], [ROWS, COLUMNS], ("k", 4)),
        ((256,), 2048, [ROWS], [ROWS], ("j", 32)),
        ((2,), 100, [ROWS], [ROWS], None),
        ((4,), 2048, [COLUMNS], [ROWS], None),
        ((4,), 2048, [ROWS], [Replicate()], None),
    ],
)
def test_label_and_number_of_panels(mesh_shape, n, left, right, expected):
    held = tuple(placed_layout(mesh_shape, (n, n), tuple(own)) for own in (left, right))
    plan = plan_panels(held, plan_alignment(held, LABELS, FREE)[1], LABELS, FREE)
    assert (plan and (plan[0], len(plan[1]))) == expected
