from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import distarray as da
from distarray import nn
from tests.harness import LAYOUTS, assert_same, place, sample


class Tied(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(7, 4)
        self.body = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.GELU(), nn.RMSNorm(4))
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self._table = np.arange(3)

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)))


def test_names_are_those_of_torch():
    names = ["embed.weight", "body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias"]
    names += ["body.3.weight"]
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == names
    assert list(model.state_dict()) == [*names, "head.weight"]
    assert model.body[-1] is model.body[3] and len(model.body) == 4
    assert "1: Linear(weight=(4, 4), bias=(4,))" in repr(model)


def test_layers_work_on_plain_arrays_and_start_alike_on_all_ranks():
    logits = Tied()([[1, 2, 6]])
    assert (type(logits), logits.shape, logits.dtype) == (np.ndarray, (1, 3, 7), np.float32)
    da.DistArray.from_local(logits, placements=da.Replicate()).validate()


def test_a_seed_fixes_the_first_values():
    weights = []
    for seed in (3, 3, 4):
        nn.manual_seed(seed)
        weights.append(nn.Linear(3, 2).weight.tobytes())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_loading_keeps_the_parameter_and_its_layout(layout):
    layer = nn.Linear(5, 7, bias=False, dtype=float)
    weight = layer.weight = place(sample(7, 5), layout)
    shards = weight.shards
    for seed, put in enumerate([np.float32, lambda a: place(a, "columns")], 1):
        layer.load_state_dict({"weight": put(sample(7, 5, seed=seed))})
        assert layer.weight is weight and weight.shards == shards
        assert_same(weight, sample(7, 5, seed=seed))


def test_each_rank_reads_only_its_slices():
    class Source:
        shape, read = (7, 5), 0

        def __getitem__(self, key):
            self.read += sample(7, 5)[key].nbytes
            return sample(7, 5)[key]

    layer, source = nn.Linear(5, 7, bias=False), Source()
    layer.weight = place(np.zeros((7, 5)), "boxes")
    with da.forbid_communication():
        layer.load_state_dict({"weight": source})
    assert source.read == layer.weight.local_nbytes
    assert_same(layer.weight, sample(7, 5))


def test_unallocated_parameters_are_refused_until_loaded():
    whole = Tied()
    with nn.unallocated():
        model = Tied()
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(nn.Linear, 2, 2).result().weight, np.ndarray)
    assert all(isinstance(parameter, nn.Unallocated) for parameter in model.parameters())
    with pytest.raises(da.DistArrayError, match="load_state_dict"):
        model([1])
    model.load_state_dict(dict(whole.named_parameters()))
    assert model.head.weight is model.embed.weight is not whole.embed.weight
    assert_same(model([1, 5]), whole([1, 5]))


def test_a_bad_state_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.copy()
    with pytest.raises(ValueError, match=r"lacks \['bias'\].*lacks \['extra'\]"):
        layer.load_state_dict({"weight": np.ones((3, 2)), "extra": np.ones(1)})
    with pytest.raises(ValueError, match=r"bias has shape \(3,\), not \(1,\)"):
        layer.load_state_dict({"weight": np.ones((3, 2)), "bias": np.ones(1)})
    assert_same(layer.weight, before)
    assert layer.load_state_dict({"extra": 1}, strict=False) == (["weight", "bias"], ["extra"])


def test_walking_the_tree():
    model, seen = Tied(), []
    assert list(model.children()) == [model.embed, model.body, model.head]
    assert model.training and model.eval() is model.apply(seen.append) is seen[-1]
    assert set(seen) == set(model.modules()) and not any(module.training for module in seen)
    assert model.train().get_submodule("body.1").training
    assert not list(model.parameters(recurse=False))
    assert list(dict(model.head.named_parameters("head"))) == ["head.weight"]


def test_slices_share_their_modules():
    body, x = Tied().body, sample(2, 4)
    assert_same(body[1:](body[:1](x)), body(x))
    assert list(body[1:3].state_dict()) == ["1.weight", "1.bias"]
    assert list(body[1:3].append(body[0])) == [body[1], body[2], body[0]]
    assert list(nn.ModuleList(body)[1:3].state_dict()) == ["0.weight", "0.bias"]
    named = nn.Sequential({"norm": body[0], "out": body[1]})
    named[-1] = body[2]
    assert list(named) == [named.norm, named.out] == [body[0], body[2]]


def test_the_padding_row_starts_as_zeros():
    layer = nn.Embedding(5, 3, padding_idx=-2)
    assert layer.padding_idx == 3 and layer([3, 4]).any(axis=1).tolist() == [False, True]
    with pytest.raises(ValueError, match="padding_idx"):
        nn.Embedding(5, 3, 5)


def test_the_loss_as_a_module():
    logits, target, options = sample(3, 4), [1, 0, 3], {"ignore_index": 0, "reduction": "none"}
    loss = nn.CrossEntropyLoss(**options)
    assert_same(loss(place(logits, "rows"), target), nn.cross_entropy(logits, target, **options))
