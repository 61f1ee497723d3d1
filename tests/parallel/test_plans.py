import copy

import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard, nn
from distarray.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from tests.harness import assert_same, line, plane, sample

X = sample(5, 6, dtype=np.float32)


def mlp():
    return nn.Sequential(nn.Linear(6, 9), nn.SiLU(), nn.Linear(9, 6), nn.LayerNorm(6))


def test_weights_are_cut_as_in_torch():
    model = mlp()
    expected = model(X)
    assert (
        parallelize_module(model, line(), {"0": ColwiseParallel(), "2": RowwiseParallel()}) is model
    )
    placements = [parameter.placements[0] for parameter in model.parameters()]
    assert placements == [Shard(0), Shard(0), Shard(1), *[Replicate()] * 3]
    assert_same(model(X), expected)
    assert_same(model(da.distribute(X)), expected)


def test_a_copy_of_a_sharded_model_uses_its_own_weights():
    layer = parallelize_module(nn.Linear(6, 3, bias=False), line(), RowwiseParallel())
    other = copy.deepcopy(layer)
    other.weight[...] = 0
    assert layer(X).any() and not other(X).any()


@pytest.mark.parametrize("placement", [Replicate(), Shard(0), Shard(-1), Partial()])
@pytest.mark.parametrize("style", [ColwiseParallel, RowwiseParallel])
def test_output_layouts(style, placement):
    for layer, x in [(nn.Linear(6, 7), X), (nn.Embedding(9, 7), np.array([8, 0, 3, 3, 5]))]:
        expected = layer(x)
        y = parallelize_module(layer, line(), style(output_layouts=placement))(x)
        assert y.placements == da.distribute(expected, line(), placement).placements
        assert_same(y, expected)


def test_local_output():
    layer = nn.Linear(6, 7)
    expected = np.array_split(layer(X), line().size, axis=1)[line().rank]
    y = parallelize_module(layer, line(), ColwiseParallel(use_local_output=True))(X)
    assert type(y) is line()._backend.xp.ndarray
    assert_same(y, expected)


def test_a_sum_of_one_term_reaches_all_ranks():
    layer = parallelize_module(nn.Linear(6, 7), line(), RowwiseParallel(heads=1))
    assert layer(X).placements == (Replicate(),)


def test_a_whole_mesh_stands_for_its_tp_dimension():
    assert (
        parallelize_module(nn.Linear(6, 7), plane(), ColwiseParallel()).weight.mesh == plane()["tp"]
    )
    with pytest.raises(da.MeshError, match="sub-mesh"):
        parallelize_module(mlp(), da.DeviceMesh((-1, 1)), {})


@pytest.mark.parametrize(
    ("plan", "error", "message"),
    [
        ({"fc": ColwiseParallel()}, ValueError, r"'fc' matches no module.*'2' \(Linear\)"),
        ({"3": RowwiseParallel()}, TypeError, r"'3', a LayerNorm.*'0' \(Linear\)"),
        ({"2": SequenceParallel()}, TypeError, r"'3' \(LayerNorm\)"),
        ({"2": RowwiseParallel}, TypeError, "no style instance"),
        ({"[02]": RowwiseParallel()}, ValueError, "two styles"),
        ({"2": ColwiseParallel(heads=4)}, da.LayoutError, "'2': 6 features"),
    ],
)
def test_a_bad_plan_leaves_the_model_unchanged(plan, error, message):
    model = mlp()
    before = model.state_dict()
    with pytest.raises(error, match=message):
        parallelize_module(model, line(), {"0": ColwiseParallel(), **plan})
    assert all(model.state_dict()[name] is parameter for name, parameter in before.items())
    assert type(model(X)) is np.ndarray


def test_tied_weights_cannot_be_cut_two_ways():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    with pytest.raises(da.LayoutError, match="'0' and '1' share a weight"):
        parallelize_module(model, line(), {"*": RowwiseParallel()})


def test_a_layer_is_parallelized_once():
    model = parallelize_module(mlp(), line(), {"0": ColwiseParallel()})
    parallelize_module(model, line(), {"2": RowwiseParallel()})
    assert model[0].weight.placements == (Shard(0),)
    with pytest.raises(ValueError, match="already"):
        parallelize_module(model, line(), {"0": RowwiseParallel()})


@pytest.mark.parametrize(
    "fields", [{"heads": 6, "kv_heads": 4}, {"kv_heads": 2}, {"heads": 0}, {"parts": "x"}]
)
def test_bad_styles(fields):
    with pytest.raises(ValueError, match="must be"):
        ColwiseParallel(**fields)
