"""Gradients of whole models, sharded, against those of their unsharded selves."""

import copy
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

import distarray as da
from distarray import Partial, Replicate, Shard, nn
from distarray.parallel import (
    AdamW,
    ColwiseParallel,
    PrepareModuleInput,
    PrepareModuleOutput,
    RowwiseParallel,
    ShardedOptimizer,
    fully_shard,
    parallelize_module,
)
from examples import gpt2_model, llama_model
from tests.harness import assert_same, line, plane, sample

TOKENS = np.random.default_rng(0).integers(23, size=(4, 9))
MODELS = {
    "llama": lambda n=2: llama_model.Llama(
        llama_model.Config(23, 16, 20, n, 8, 4, tie_word_embeddings=True)
    ),
    "one kv head": lambda n=2: llama_model.Llama(llama_model.Config(23, 12, 20, n, 3, 1)),
    "gpt2": lambda n=2: gpt2_model.GPT2(gpt2_model.Config(23, 16, 16, n, 4)),
}


def gradients(model, tokens):
    def loss(tokens):
        return nn.cross_entropy(model(tokens[:, :-1]).swapaxes(1, 2), tokens[:, 1:])

    return nn.value_and_grad(model, loss)(tokens)


def collectives(trace):
    return Counter(event.collective for event in trace.events)


def by_rows(mesh):
    return da.distribute(TOKENS, mesh, [Shard(0), Replicate()])


def data_mesh():
    """As `plane`, but two ranks are data-parallel."""
    return da.DeviceMesh((-1, 1 + (line().size == 4)), ("dp", "tp"))


@pytest.mark.parametrize("how", ["tensor", "sequence", "data", "fully"])
@pytest.mark.parametrize("name", MODELS)
def test_training_follows_that_of_one_rank(name, how):
    whole, mesh = MODELS[name](), plane() if how in ("tensor", "sequence") else data_mesh()
    model = copy.deepcopy(whole)
    model.apply_tp(line() if how == "tensor" else mesh["tp"], how == "sequence")
    if how == "fully":
        with da.forbid_communication():
            fully_shard(model, mesh)
    tokens = TOKENS if how == "tensor" else by_rows(mesh)
    ours, theirs = (ShardedOptimizer(m, AdamW(1e-2, eps=1e-2), max_norm=1) for m in (model, whole))
    for _ in range(2):
        (loss, found), (expected_loss, expected) = (
            gradients(model, tokens),
            gradients(whole, TOKENS),
        )
        assert float(loss) == pytest.approx(expected_loss, 1e-5)
        assert list(found) == list(expected)
        for key in found:
            np.testing.assert_allclose(da.to_numpy(found[key]), expected[key], 1e-3, 1e-5, key)
        assert ours.step(found) == pytest.approx(theirs.step(expected), 1e-4)


@pytest.mark.parametrize("sequence_parallel", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_block_takes_two_all_reduces_each_way(name, sequence_parallel):
    if line().size == 1:
        pytest.skip("one rank sends nothing")
    counts = []
    for blocks in (1, 2):
        model = MODELS[name](blocks)
        model.apply_tp(line(), sequence_parallel)
        with da.trace_communication() as trace:
            gradients(model, TOKENS)
        counts.append(collectives(trace))
    expected = {"reduce_scatter": 4, "all_gather": 4} if sequence_parallel else {"all_reduce": 4}
    assert counts[1] - counts[0] == expected, str(trace)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_data_parallel_messages_do_not_grow_with_the_model(name):
    counts, mesh = [], data_mesh()
    for blocks in (1, 3):
        model = MODELS[name](blocks)
        model.apply_tp(mesh["tp"])
        optimizer = ShardedOptimizer(model, AdamW(), max_norm=1)
        with da.trace_communication() as trace:
            optimizer.step(gradients(model, by_rows(mesh))[1])
        counts.append(len(trace.events))
    assert counts[1] - counts[0] == (2 * 4 if mesh.shape[1] > 1 else 0), str(trace)


def test_a_fully_sharded_layer_gathers_its_weight_and_not_the_batch():
    mesh = data_mesh()
    layer = parallelize_module(nn.Linear(6, 12), mesh["tp"], ColwiseParallel())
    fully_shard(layer, mesh)
    assert layer.weight.local_nbytes == layer.weight.nbytes / mesh.size
    x = da.distribute(sample(600, 6, dtype=np.float32), mesh, [Shard(0), Replicate()])
    with da.trace_communication() as trace:
        (_, y), found = nn.value_and_grad(layer, lambda: (layer(x).sum(), layer(x)), has_aux=True)()
    assert y.local_shape[0] == x.local_shape[0] and trace.bytes_received < x.nbytes / 8
    assert found["weight"].local_nbytes == layer.weight.local_nbytes
    with pytest.raises(da.MeshError, match="named 'dp'"):
        fully_shard(layer, line())


def test_frozen_parameters_and_buffers():
    class Centred(nn.Module):
        def __init__(self):
            self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 2)
            self.register_buffer("mean", np.zeros(6))
            self.register_buffer("table", np.ones(2), persistent=False)

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * self.first(x).mean(0)
            return (self.second(self.first(x)) * self.table).sum()

    model = Centred().requires_grad_(False, "first.*")
    model.second.requires_grad_(False).requires_grad_(True, "weight")
    optimizer = ShardedOptimizer(model, AdamW())
    found = nn.value_and_grad(model, model)(sample(4, 6))[1]
    assert list(found) == list(optimizer.state_dict()) == ["second.weight"]
    assert [name for name, _ in model.named_buffers()] == ["mean", "table"]
    assert "mean" in model.state_dict() and "table" not in model.state_dict()
    assert type(model.mean) is np.ndarray and model.mean.any()
    assert all(type(p) is np.ndarray and p.flags.writeable for p in model.parameters())
    with pytest.raises(ValueError, match="matches none"):
        model.requires_grad_(False, "third.*")


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_sharded_model_starts_as_the_whole_one_would(name, monkeypatch):
    monkeypatch.setattr(nn.parameters, "_TILE_ELEMENTS", 50)
    nn.manual_seed(5)
    whole, after = MODELS[name](), nn.Linear(2, 2)
    nn.manual_seed(5)
    with nn.unallocated():
        model = MODELS[name]()
    model.apply_tp(plane()["tp"])
    with da.forbid_communication():
        fully_shard(model, plane()).initialize()
    assert_same(list(model.parameters()), list(whole.parameters()), 0)
    assert_same(nn.Linear(2, 2).weight, after.weight, 0)


def test_a_safetensors_file_is_loaded_by_its_path(mpi_tmp_path):
    whole, path = MODELS["gpt2"](), mpi_tmp_path / "model.safetensors"
    stored = {name: x.astype(np.float16) for name, x in whole.named_parameters()}
    da.on_root(save_file, stored, path)
    with nn.unallocated():
        model = MODELS["gpt2"]()
    model.apply_tp(line())
    for each in (model, whole):
        with da.forbid_communication():
            each.load_state_dict(path)
        assert_same(list(each.parameters()), [x.astype(np.float32) for x in stored.values()], 0)
    with pytest.raises(ValueError, match="lacks"):
        nn.Linear(2, 2).load_state_dict(str(path))


def test_plain_blocks_pass_between_styles():
    whole, x = nn.Sequential(nn.Linear(6, 7), nn.ReLU(), nn.Linear(7, 3)), sample(5, 6)
    plan = {
        "0": ColwiseParallel(input_layouts=Shard(0), use_local_output=True),
        "2": RowwiseParallel(input_layouts=Shard(-1)),
    }
    model = parallelize_module(copy.deepcopy(whole), line(), plan)
    assert_same(model(da.distribute(x, line(), Shard(0)).to_local()), whole(x))


def test_inputs_and_outputs_of_any_module_are_moved():
    class Both(nn.Module):
        def forward(self, x, flag, *, y):
            self._seen = x.placements, flag, y.placements
            return x * 2, y.to_local()

    inputs = PrepareModuleInput(
        input_layouts=(Shard(0), None),
        desired_input_layouts=(Replicate(), None),
        desired_input_kwarg_layouts={"y": Partial()},
    )
    outputs = PrepareModuleOutput(
        output_layouts=(None, Partial()), desired_output_layouts=(Shard(1), Replicate())
    )
    inner = parallelize_module(Both(), line(), inputs)
    a = sample(5, 6)
    first, second = outputs.run(inner, line(), da.distribute(a, line()).to_local(), 3, y=a)
    assert inner._seen == ((Replicate(),), 3, (Partial(),)) and first.placements == (Shard(1),)
    assert_same([first, second], [2 * a, a])
    with pytest.raises(ValueError, match="2 layouts for 1 positional"):
        inner(a, y=a)
