import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard, nn
from distarray.parallel import (
    SGD,
    AdamW,
    ColwiseParallel,
    NonFiniteGradientError,
    ShardedOptimizer,
    parallelize_module,
)
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

W = sample(8, 6)
GRADIENTS = [sample(8, 6, seed=seed) for seed in (1, 2, 3)]


def adamw_by_the_paper():
    w, m, v = W, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
        w = w - 0.1 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8) + 0.5 * w)
    return w


def momentum_by_hand(dampening=0.0, nesterov=False):
    w, velocity = W, None
    for g in GRADIENTS:
        g = g + 0.5 * w
        velocity = g if velocity is None else 0.9 * velocity + (1 - dampening) * g
        w = w - 0.1 * (g + 0.9 * velocity if nesterov else velocity)
    return w


ADAMW = AdamW(0.1, (0.9, 0.99), weight_decay=0.5)
RULES = [
    (SGD(0.1), W - 0.1 * sum(GRADIENTS)),
    (SGD(0.1, 0.9, 0.25, 0.5), momentum_by_hand(0.25)),
    (SGD(0.1, 0.9, weight_decay=0.5, nesterov=True), momentum_by_hand(nesterov=True)),
    (ADAMW, adamw_by_the_paper()),
]


def trained(weight, rule, gradients):
    optimizer = ShardedOptimizer({"w": weight}, rule)
    for gradient in gradients:
        optimizer.step({"w": gradient})
    return optimizer


@pytest.mark.parametrize(("rule", "expected"), RULES)
def test_rules_on_plain_and_sharded_parameters(rule, expected):
    for weight in (W.copy(), da.distribute(W, plane()["tp"], Shard(1))):
        trained(weight, rule, GRADIENTS)
        assert_same(weight, expected, 1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_parameter_and_gradient(layout):
    weight = place(W, layout)
    shards = weight.shards
    trained(weight, ADAMW, map(place, GRADIENTS, ["partial", "grid", "boxes"]))
    assert weight.shards == shards
    assert_same(weight, adamw_by_the_paper(), 1e-12)


@pytest.mark.parametrize("whole_mesh", [False, True])
def test_state_is_held_once_and_a_partial_gradient_is_scattered(whole_mesh):
    mesh = plane()
    weight = da.distribute(W, mesh["tp"], Shard(1))
    if whole_mesh:
        weight = weight.redistribute([Replicate(), Shard(1)], mesh=mesh)
    gradients = [da.distribute(g, mesh, [Partial(), Shard(1)]) for g in GRADIENTS]
    with da.trace_communication() as trace:
        state = trained(weight, ADAMW, gradients).state_dict()["w"]
    expected = (
        ["reduce_scatter", "all_reduce", "all_gather"] if mesh.shape[0] > 1 else ["all_reduce"]
    )
    expected *= 3 * (mesh.size > 1)
    assert [event.collective for event in trace.events] == expected
    assert sum(mesh.collective.all_gather_objects(state["exp_avg"].local_nbytes)) == W.nbytes
    assert state["exp_avg"].local_shape == (
        len(np.array_split(W, mesh.shape[0])[mesh.coordinate[0]]),
        weight.local_shape[1],
    )
    assert_same(weight, adamw_by_the_paper(), 1e-12)


@pytest.mark.parametrize("like", [False, True])
def test_training_resumes_from_a_checkpoint_in_another_layout(like, mpi_tmp_path):
    weight = da.distribute(W, plane()["tp"], Shard(1))
    optimizer = trained(weight, ADAMW, GRADIENTS[:2])
    da.save_checkpoint(mpi_tmp_path / "run", {"w": weight, "optimizer": optimizer.state_dict()})

    weight = da.zeros(W.shape, mesh=line())
    optimizer = ShardedOptimizer({"w": weight}, ADAMW)
    template = {"w": weight, "optimizer": optimizer.state_dict()} if like else None
    saved = da.load_checkpoint(mpi_tmp_path / "run", like=template)
    weight[...] = saved["w"]
    optimizer.load_state_dict(saved["optimizer"])
    optimizer.step({"w": GRADIENTS[2]})
    assert_same(weight, adamw_by_the_paper(), 1e-12)


def test_bad_arguments_change_nothing():
    weight = place(W, "rows")
    optimizer = ShardedOptimizer({"w": weight}, ADAMW)
    with pytest.raises(KeyError, match=r"'v'.*\['w'\]"):
        optimizer.step({"w": W, "v": W})
    with pytest.raises(ValueError, match=r"gradient has \(6,\)"):
        optimizer.step({"w": W[0]})
    with pytest.raises(ValueError, match="exp_avg"):
        optimizer.load_state_dict({"w": {"step": 3}})
    assert_same(weight, W)
    with pytest.raises(ValueError, match="one parameter"):
        ShardedOptimizer({"a": weight, "b": weight}, ADAMW)
    with nn.unallocated(), pytest.raises(ValueError, match="unallocated"):
        ShardedOptimizer(nn.Linear(2, 2).named_parameters(), ADAMW)
    with pytest.raises(TypeError, match="named_parameters"):
        ShardedOptimizer(nn.Linear(2, 2).parameters(), ADAMW)
    with pytest.raises(TypeError, match="instance"):
        ShardedOptimizer(nn.Linear(2, 2), SGD)
    with pytest.raises(ValueError, match="lr must not be negative"):
        SGD(-1)


@pytest.mark.parametrize("layout", [None, "half", "rows"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_parameters_follow_float32_ones(dtype, layout):
    grad = np.array([1e-4, 0, 1, 1]).astype(dtype)
    single, weight = np.ones(4, np.float32), np.ones(4, dtype)
    weight = weight if layout is None else place(weight, layout)
    trained(single, AdamW(), [grad.astype(np.float32)] * 20)
    state = trained(weight, AdamW(), [grad] * 20).state_dict()["w"]
    assert_same(state["master"], single)
    assert_same(weight, single.astype(dtype))
    assert state["exp_avg_sq"].dtype == np.float32 and weight[2] < 1


def test_a_narrow_state_loads_with_or_without_its_master(mpi_tmp_path):
    weight = place(W.astype(np.float16), "half")
    half = {"exp_avg": weight / 8, "exp_avg_sq": weight**2}
    full = trained(weight.copy(), ADAMW, GRADIENTS).state_dict()
    for saved in ({"w": {"step": 3, **half}}, full):
        da.save_checkpoint(mpi_tmp_path / "run", saved)
        optimizer = ShardedOptimizer({"w": weight}, ADAMW)
        like = optimizer.state_dict()
        optimizer.load_state_dict(da.load_checkpoint(mpi_tmp_path / "run", like=like))
        loaded = optimizer.state_dict()["w"]
        assert loaded.keys() == saved["w"].keys()
        for key in sorted(loaded.keys() - {"step"}):
            assert_same(loaded[key], da.to_numpy(saved["w"][key]).astype(np.float32))


def test_a_write_to_a_narrow_parameter_overrules_its_master():
    weight = place(np.ones(4, np.float16), "half")
    optimizer = trained(weight, SGD(1e-5), [np.ones(4)])
    weight[0] = 5
    optimizer.step({"w": np.zeros(4)})
    assert_same(optimizer.state_dict()["w"]["master"], np.float32([5, *[1 - 1e-5] * 3]))


@pytest.mark.parametrize("named", [False, True])
def test_parameters_that_the_model_has_replaced_are_refused(named):
    layer = nn.Linear(6, 8)
    optimizer = ShardedOptimizer(layer.named_parameters() if named else layer, SGD(1))
    bias, layer.bias = layer.bias, np.zeros(8)
    with pytest.raises(ValueError, match="new array for bias"):
        optimizer.step({"bias": W[:, 0]})
    layer.bias = bias
    optimizer.step({"bias": W[:, 0]})
    parallelize_module(layer, line(), ColwiseParallel())
    with pytest.raises(ValueError, match="after parallelize_module"):
        optimizer.step({"weight": W})


def test_gradients_that_differ_between_replicas_are_refused():
    mesh = da.DeviceMesh((-1, 1 + (line().size == 4)), ("dp", "tp"))
    if mesh.shape[0] == 1:
        pytest.skip("needs data-parallel ranks")
    weight, own = da.distribute(W, mesh["tp"], Shard(1)), W + mesh.coordinate[0]
    optimizer = ShardedOptimizer({"w": weight}, SGD(1))
    for gradient in (own, da.distribute(own, mesh["tp"], Shard(1))):
        with pytest.raises(da.MismatchError, match=r"'w'.*Partial"):
            optimizer.step({"w": gradient})
    assert_same(weight, W)


@pytest.mark.parametrize("plain", [False, True])
def test_many_parameters_take_few_messages_and_are_clipped_together(plain):
    mesh = da.DeviceMesh((-1, 1 + (line().size == 4)), ("dp", "tp"))
    values = {f"w{k}": sample(k + 1, 6, seed=k) for k in range(9)}
    cuts = [Shard(1), Replicate(), Shard(1)] * 3
    weights = {n: da.distribute(w, mesh["tp"], cut) for (n, w), cut in zip(values.items(), cuts)}
    grads = {
        n: da.distribute(w, mesh, [Partial(), *weights[n].placements]) for n, w in values.items()
    }
    if plain:
        weights = {name: w.copy() for name, w in values.items()}
    optimizer = ShardedOptimizer(weights, SGD(1), groups={"w[01]": SGD(0)}, max_norm=2)
    with da.trace_communication() as trace:
        norm = optimizer.step(grads)
    assert norm == pytest.approx(np.sqrt(sum((w**2).sum() for w in values.values())))
    for name, w in values.items():
        assert_same(weights[name], w if name < "w2" else w - w * 2 / norm, 1e-6)
    if mesh.shape[1] == 1 < mesh.size:
        expected = ["all_reduce"] * 2 if plain else ["reduce_scatter", "all_reduce", "all_gather"]
        assert [event.collective for event in trace.events] == expected
    assert plain or len(trace.events) <= 3


def test_a_schedule_reaches_the_groups_in_proportion():
    weights = {name: np.zeros(1) for name in "abc"}
    groups = {"b": SGD(0.5), "c": SGD(1)}
    optimizer = ShardedOptimizer(weights, SGD(1), groups=groups)
    for rate, own in (1, None), (0, None), (4, 8), (2, None):
        optimizer.rule.lr = rate
        if own:
            groups["c"].lr = own
        optimizer.step(dict.fromkeys(weights, -np.ones(1)))
    assert [w[0] for w in weights.values()] == [7, 3.5, 1 + 8 + 4]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("max_norm", [None, 1])
@pytest.mark.parametrize("layout", [None, "rows", "replicated"])
def test_a_gradient_that_is_not_finite_changes_nothing(layout, max_norm, bad):
    weights = {name: W.copy() if layout is None else place(W, layout) for name in "vw"}
    optimizer, spoilt = ShardedOptimizer(weights, ADAMW, max_norm=max_norm), W.copy()
    spoilt[-1, -1] = bad
    with pytest.raises(NonFiniteGradientError, match="'w' is not finite"):
        optimizer.step({"v": W, "w": spoilt})
    assert_same(list(weights.values()), [W, W], 0)
    for state in optimizer.state_dict().values():
        assert state["step"] == 0 and not state["exp_avg"].any()


@pytest.mark.parametrize(
    ("rule", "size", "error"),
    [(AdamW(), 1e25, "too large"), (SGD(), 1e60, "too large"), (SGD(np.inf), 1, "settings")],
)
def test_a_step_that_would_overflow_changes_nothing(rule, size, error):
    weight = np.zeros(4, np.float32)
    with pytest.raises((NonFiniteGradientError, ValueError), match=error):
        ShardedOptimizer({"w": weight}, rule).step({"w": np.full(4, size, float)})
    assert not weight.any()


def test_a_schedule_may_turn_momentum_on():
    optimizer = ShardedOptimizer({"w": (weight := np.zeros(2))}, SGD(1))
    for optimizer.rule.momentum in 0, 0.5, 0.5:
        optimizer.step({"w": np.ones(2)})
    assert weight.tolist() == [-3.5, -3.5]


def test_layers_in_a_plain_list_are_refused():
    model = nn.Linear(2, 2)
    model.more = [nn.Linear(2, 2)]
    with pytest.raises(da.UnsupportedError, match=r"Linear\.more .*ModuleList"):
        nn.value_and_grad(model, lambda: model.more[0](np.ones(2)).sum())()


def test_a_huge_gradient_is_clipped():
    weight = np.zeros(4, np.float32)
    ShardedOptimizer({"w": weight}, SGD(1), max_norm=2).step({"w": np.full(4, 1e30, np.float32)})
    assert_same(weight, np.full(4, -1, np.float32), 1e-6)


@pytest.mark.parametrize("put", [np.copy, lambda a: place(a, "replicated")])
@pytest.mark.parametrize("what", ["gradients", "values", "learning rates"])
def test_replicas_cannot_drift(put, what):
    if line().size == 1:
        pytest.skip("needs replicas")
    odd = {what: line().rank == line().size - 1}
    start = W + odd.get("values", 0)
    weight = put(start)
    optimizer = ShardedOptimizer({"w": weight}, SGD(1 + odd.get("learning rates", 0)))
    with pytest.raises(da.MismatchError, match=f"different {what}"):
        optimizer.step({"w": put(W[::-1] if odd.get("gradients") else W)})
    assert (da.to_numpy(weight) == start).all()


def test_each_rank_can_train_a_model_of_its_own():
    weight = np.zeros(2)
    with da.DeviceMesh((-1, 1))[1]:
        ShardedOptimizer({"w": weight}, SGD(1)).step({"w": np.full(2, -line().rank)})
    assert weight.tolist() == [line().rank] * 2
