import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard, nn
from distarray.parallel import SGD, AdamW, ShardedOptimizer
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
    expected = ["reduce_scatter", "all_gather"] * 3 * (mesh.shape[0] > 1)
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
