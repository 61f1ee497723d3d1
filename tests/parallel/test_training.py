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


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda w, view, x: (w**2).sum(),
        lambda w, view, x: np.linalg.norm(w),
        lambda w, view, x: abs(w).max(),
        lambda w, view, x: np.vdot(w, w),
        lambda w, view, x: nn.linear(sample(2, 6), w).sum(),
        lambda w, view, x: (x @ w).sum(),
        lambda w, view, x: (view @ x).sum(),
        lambda w, view, x: (view**2).sum() + x.sum(),
        lambda w, view, x: (np.tanh(view) @ x).sum(),
    ],
)
def test_a_parameter_that_was_listed_beforehand_is_refused(use, sharded):
    model = nn.Linear(6, 8)
    if sharded:
        parallelize_module(model, line(), ColwiseParallel())
    weight, before = model.weight, da.to_numpy(model.weight).copy()
    view = weight.T
    with pytest.raises(da.UnsupportedError, match=r"test_training.py:\d+: .*inside the function"):
        nn.value_and_grad(model, lambda: use(weight, view, model.bias))()
    assert model.weight is weight
    found = nn.value_and_grad(model, lambda listed: (listed[0] ** 2).sum())([weight])[1]
    assert_same([weight, found["weight"]], [before, 2 * before])


@pytest.mark.parametrize("put", [np.copy, lambda x: da.distribute(x, placements=Replicate())])
@pytest.mark.parametrize("place", ["model._rows[0]", "rows[0]", "Holder.rows[0]", "Holder()()"])
def test_a_view_of_a_parameter_is_refused_wherever_it_is_kept(place, put):
    model = nn.Linear(6, 8)
    model.weight = put(model.weight)
    rows = [model.weight[:2]]
    names = {"__name__": "__main__", "model": model, "rows": rows}
    exec("class Holder:\n    def __call__(self): return rows[0]", names)
    if "." in place:
        model._rows = names["Holder"].rows = names.pop("rows")
    loss = eval(f"lambda: ({place} ** 2).sum() + model.bias.sum()", names)
    with pytest.raises(da.UnsupportedError, match="or a view of one"):
        nn.value_and_grad(model, loss)()
    found = nn.value_and_grad(model, lambda: model.weight.sum())()[1]
    assert_same([found["weight"], rows[0]], [np.ones((8, 6), "f4"), da.to_numpy(model.weight)[:2]])


def test_a_view_of_a_parameter_is_found_in_a_long_list():
    model, table = nn.Linear(6, 8), [(np.ones(6),) for _ in range(2000)]
    step = nn.value_and_grad(model, lambda: (table[7][0] ** 2).sum() + model.weight.sum())
    for _ in range(3):
        assert_same(step()[1]["weight"], np.ones((8, 6), "f4"))
    table[7] = (np.asarray(model.weight)[0],)
    for _ in range(2):
        with pytest.raises(da.UnsupportedError, match="or a view of one"):
            step()


@pytest.mark.parametrize("put", [np.copy, da.distribute])
def test_what_a_step_leaves_on_a_module_is_state(put):
    class Layer(nn.Linear):
        def forward(self, x):
            self.output = super().forward(x)
            self.loss = (self.output**2).mean()
            return self.output

    for warm in (False, True):
        model, x = Layer(6, 3), sample(4, 6, dtype=np.float32)
        if warm:
            model(put(x))
        step = nn.value_and_grad(model, lambda x, model=model: model(x).sum() + model.loss)
        for scale in 1, 5:
            assert list(step(put(scale * x))[1]) == ["weight", "bias"]
            assert_same(model.output, scale * x @ model.weight.T + model.bias, 1e-5)


def test_a_write_to_a_parameter_is_kept_and_a_replacement_is_refused():
    def prune():
        model.weight[0] = 0
        return model(np.ones(6)).sum()

    def replace():
        model.weight = model.weight / 2
        return model(np.ones(6)).sum()

    model = nn.Linear(6, 3)
    found = nn.value_and_grad(model, prune)()[1]
    assert not model.weight[0].any() and found["weight"][:, 0].tolist() == [0, 1, 1]
    with pytest.raises(da.UnsupportedError, match="replaced the parameter weight"):
        nn.value_and_grad(model, replace)()


@pytest.mark.parametrize("how", ["tensor", "fully"])
def test_a_batch_for_each_rank_is_refused(how):
    if line().size == 1:
        pytest.skip("needs several ranks")
    model, own = nn.Linear(6, 8), sample(4, 6, seed=line().rank)
    if how == "fully":
        fully_shard(model, data_mesh())
    else:
        parallelize_module(model, line(), ColwiseParallel())
    with pytest.raises(da.MismatchError, match="different batches"):
        nn.value_and_grad(model, lambda: (model(own) ** 2).mean())()
