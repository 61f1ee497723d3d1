import re

import pytest

import distarray as da
from distarray import ChunkShardingSpec, EnumerableShardingSpec, ShardMetadata
from tests.harness import Checkerboard, assert_same, line, place, plane, sample

A = sample(6, 4)
LAST = line().size - 1


def test_chunks_go_to_chosen_ranks_in_chosen_sizes():
    x = ChunkShardingSpec(-2, ranks=[LAST, 0], sizes=[1, 5]).shard(A)
    assert {(s.offsets, s.sizes, s.rank) for s in x.shards if s.sizes[0]} == {
        ((0, 0), (1, 4), LAST),
        ((1, 0), (5, 4), 0),
    }
    assert_same(x, A)
    assert da.distribute(A, plane(), ChunkShardingSpec(1)).placements == (da.Shard(1),) * 2


def test_a_device_placement_is_no_sharding():
    spec = da.DevicePlacementSpec(LAST)
    assert isinstance(spec, da.PlacementSpec)
    assert not isinstance(spec, da.ShardingSpec)
    x = da.distribute(A, line(), spec)
    assert (x.placements, x.to_local().size) == ((da.Owner(LAST),), A.size * (line().rank == LAST))


def test_specs_are_inferred_from_boxes():
    chunks = [ShardMetadata((0, 3), (6, 1), 0), ShardMetadata((0, 0), (6, 3), 1)]
    assert da.infer_sharding_spec(chunks) == ChunkShardingSpec(1, [1, 0], [3, 1])
    boxes = Checkerboard().build_metadata(A.shape, line())
    assert da.infer_sharding_spec(boxes) == EnumerableShardingSpec(boxes)
    assert place(A, "columns").spec == ChunkShardingSpec(1, range(line().size))
    assert isinstance(place(A, "boxes").spec, EnumerableShardingSpec)
    assert place(A, "boxes").placements is None


def test_boxes_that_form_a_grid_have_placements():
    x = place(A, "grid")
    y = da.distribute(A, plane(), EnumerableShardingSpec(x.shards))
    assert y.shards == x.shards
    assert y.placements == x.placements or 1 in plane().shape


def test_identical_boxes_are_replicas():
    top = [ShardMetadata((0, 0), (2, 4), rank) for rank in range(line().size)]
    x = da.distribute(A, line(), EnumerableShardingSpec([*top, ShardMetadata((2, 0), (4, 4), 0)]))
    x[1:] += 1
    x.validate()
    assert x.sum() == A.sum() + 20


def test_an_override_of_shard_is_honoured():
    class Doubling(Checkerboard):
        def shard(self, array, mesh=None, *, root=None):
            return da.distribute(2 * array, mesh, self, root=root)

    assert_same(da.distribute(A, line(), Doubling()), 2 * A)
    assert_same(Doubling().shard(A), 2 * A)


@pytest.mark.parametrize(
    ("boxes", "words"),
    [
        ([((0, 0), (4, 4), 0), ((3, 0), (3, 4), 0)], "[0:4, 0:4] on rank 0 and box [3:6, 0:4]"),
        ([((0, 0), (2, 4), 0), ((3, 0), (3, 4), 0)], "gap: none covers [2:3, 0:4]"),
        ([((0, 0), (7, 4), 0)], "[0:7, 0:4] on rank 0 falls outside"),
        ([((0,), (6,), 0)], "falls outside"),
        ([((0, 0), (6, 4), 9)], "on rank 9 names a missing rank"),
        ([], "gap"),
    ],
)
def test_bad_boxes_are_named(boxes, words):
    with pytest.raises(da.LayoutError, match=re.escape(words)):
        da.distribute(A, line(), EnumerableShardingSpec([ShardMetadata(*box) for box in boxes]))


def test_bad_chunks_are_refused():
    with pytest.raises(da.LayoutError, match="add up to 6"):
        ChunkShardingSpec(0, [0, 0], [3, 4]).shard(A)


@pytest.mark.parametrize(("ranks", "sizes"), [([LAST], None), ([LAST, 0], [1, 5])])
def test_a_recovered_spec_lists_no_idle_rank(ranks, sizes):
    spec = ChunkShardingSpec(0, ranks, sizes)
    x = spec.shard(A)
    assert x.spec == da.infer_sharding_spec(x.shards) == spec
