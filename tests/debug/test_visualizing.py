import distarray as da
from tests.harness import LAYOUTS, line, place, sample


def test_visualize_draws_any_layout_without_communicating():
    last = line().size - 1
    x = da.zeros((4, 6), placements=da.ChunkShardingSpec(1, [last, 0, last], [1, 2, 3]))
    with da.forbid_communication():
        picture = da.visualize(x)
    rows = [row.split() for row in str(picture).splitlines()]
    assert rows[1] == ["0:1", "1:3", "3:6"]
    assert " ".join(rows[3]) == f"0:4 | rank {last} | rank 0 | rank {last} |"
    assert picture._repr_html_().count("<td") == 3
    for layout in LAYOUTS:
        for shape in ((), (5,), (3, 4, 5)):
            assert "rank" in str(da.visualize(place(sample(*shape), layout)))
