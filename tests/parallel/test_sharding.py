import numpy as np
import pytest

import distarray as da
from distarray import Replicate, Shard, nn
from distarray.parallel import ModuleResharder, reshard_output, shard_parameter
from tests.harness import Checkerboard, assert_same, line, sample

X = sample(8, 6, dtype=np.float32)


def halves():
    last = line().size - 1
    boxes = [da.ShardMetadata((0, 0), (7, 2), last), da.ShardMetadata((0, 2), (7, 4), 0)]
    return da.EnumerableShardingSpec(boxes)


@pytest.mark.parametrize(
    "layout", [lambda: [Shard(0)], lambda: da.ChunkShardingSpec(1), halves, Checkerboard]
)
def test_shard_parameter_now_or_before_loading(layout):
    layer = nn.Linear(6, 7)
    state, expected = layer.state_dict(), layer(X)
    with nn.unallocated():
        later = nn.Linear(6, 7)
    for each in (layer, later):
        shard_parameter(each, "weight", layout())
    later.load_state_dict(state)
    for each in (layer, later):
        assert each.weight.shards == da.distribute(state["weight"], line(), layout()).shards
        assert_same(each(X), expected)


def test_shard_parameter_from_one_rank():
    model = nn.Sequential(nn.Linear(6, 7))
    model[0].bias[:] = line().rank + 1
    shard_parameter(model, "0.bias", Shard(0), root=0)
    assert_same(model[0].bias, np.ones(7, np.float32))


def test_an_unknown_parameter_lists_the_known():
    with pytest.raises(AttributeError, match=r"'w'.*\['weight', 'bias'\]"):
        shard_parameter(nn.Linear(2, 2), "w", Shard(0))


def test_a_pending_output_takes_one_reduce_scatter():
    layer = nn.Linear(6, 7)
    expected = layer(X)
    shard_parameter(layer, "weight", Shard(1))
    resharder = reshard_output(layer, da.ChunkShardingSpec(0))
    assert isinstance(resharder, ModuleResharder) and resharder.original_module is layer
    with da.trace_communication() as trace:
        y = resharder(X)
    assert [event.collective for event in trace.events] == ["reduce_scatter"] * (line().size > 1)
    assert y.placements == (Shard(0),)
    assert_same(y, expected)


def test_a_sharded_output_as_a_plain_block():
    layer = nn.Linear(6, 7)
    expected = layer(X)
    shard_parameter(layer, "weight", Shard(0))
    y = reshard_output(layer, [Replicate()], use_local_output=True)(X)
    assert type(y) is line()._backend.xp.ndarray
    assert_same(y, expected)
