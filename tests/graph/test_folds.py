"""A reduction has the same bits whether its operand is stored, tiled by NumPy or in a loop."""

import random
import warnings

import numpy as np
import pytest

import distarray as da
from distarray.backends.host import HOST
from distarray.backends.llvm.pairwise import pairwise_sum
from tests.harness import assert_same, place

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.usefixtures("_either_effort"),
]

SHAPES = [(9001,), (70, 130), (9, 1025), (900, 7), (12, 30, 50), (6, 7, 9, 11), (40, 3, 220)]
VIEWS = [lambda x: x, lambda x: x[..., 1:], lambda x: x[::-1], lambda x: x.T]


def ended_in_reductions(loads):
    return sum(["%flags" in text and "mul i32" in text for _, text, _ in loads])


def on_every_tier(reduce, compute, *arrays):
    """The result of ``reduce(compute(*arrays))``, which must not depend on how it comes about."""
    results = []
    for compiled in (True, False):
        with da.config.override(compile=compiled):
            results.append(da.to_numpy(reduce(compute(*arrays))))
            results.append(da.to_numpy(reduce(compute(*arrays).wait())))
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


CHAINS = [
    lambda x: x * 3 - 1,
    lambda x: x[1:] * 3 - x[:-1],
    lambda x: np.roll(x, 1, -1) - np.roll(x, -2, 0) * x,
    lambda x: np.tanh(x.real * 2) + x,
]


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.thorough)])
def test_random_reductions(loads, monkeypatch, count):
    for seed in range(count):
        choose = random.Random(seed).choice
        monkeypatch.setattr(HOST, "fold_elements", choose([100, 2000, 1 << 16]))
        values = np.random.default_rng(seed).normal(size=choose(SHAPES)) * 9
        values = values.astype(choose("fddDl"))
        view, chain = choose(VIEWS), choose(CHAINS)
        axes = choose([None, None, 0, -1, *[(0, -1), (0, 1), (-2, -1)] * (values.ndim > 2)])
        names = ["sum", "sum", "mean", "std"] + ["max", "any"] * (values.dtype.kind != "c")
        name = choose(names)

        def reduce(x, name=name, axes=axes):
            return getattr(x, name)(axes)

        x = view(place(values, choose(["rows", "uneven", "transposed", "grid"])))
        found, expected = on_every_tier(reduce, chain, x), reduce(chain(view(values)))
        scale = 1e-5 if values.dtype == "f" else 1e-13
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=scale, atol=scale * values.size)
    assert ended_in_reductions(loads) >= count // 4


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(300, 130), (7, 5001)])
def test_sums_of_rows_and_of_columns_have_numpys_bits(loads, alone, dtype, shape):
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    x = da.distribute(values, alone, [da.Shard(0)])
    for axis in (0, 1):
        found = on_every_tier(lambda y, axis=axis: y.sum(axis), lambda x: x * x - 1, x)
        assert_same(found, (values * values - 1).sum(axis), rtol=0)
    assert ended_in_reductions(loads)
    assert pairwise_sum(np.dtype(dtype))


def test_an_extreme_of_zeros_has_one_sign(loads, alone):
    for seed in range(8):
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], (30, 701))
        on_every_tier(np.max, lambda x: x * 0, da.distribute(signs, alone, [da.Shard(0)]))


@pytest.mark.parametrize("shape", [(9001,), (40, 700)])
def test_an_inner_product_joins_the_update_of_its_operand(loads, shape):
    values = np.random.default_rng(0).normal(size=shape)

    def updated(x):
        y = x.copy().wait()
        y -= 0.3 * x
        return y

    x = da.distribute(values)
    found = on_every_tier(lambda y: np.vdot(y, x), updated, x)
    assert found == pytest.approx(0.7 * np.vdot(values, values), rel=1e-13)
    assert any(["fsub" in text and "mul i32" in text for _, text, _ in loads])


@pytest.mark.parametrize("count", [6, pytest.param(150, marks=pytest.mark.thorough)])
def test_random_inner_products(loads, monkeypatch, count):
    for seed in range(count):
        choose = random.Random(seed).choice
        monkeypatch.setattr(HOST, "fold_elements", choose([100, 2000, 1 << 16]))
        values = np.random.default_rng(seed).normal(size=choose(SHAPES)).astype(choose("fd"))
        values.flat[choose(range(values.size))] = 0  # So NumPy has to redo a tile.
        view, chain = choose(VIEWS), choose([*CHAINS, lambda x: np.minimum(1 / abs(x), 2)])
        x = view(place(values, choose(["rows", "uneven", "transposed", "grid"])))
        with warnings.catch_warnings(action="default", record=True):
            other, plain = np.cos(chain(x)).wait(), chain(view(values))
            found = on_every_tier(lambda y, other=other: np.vdot(y, other), chain, x)
            squares = on_every_tier(lambda y: np.vdot(y, y), chain, x)
        expected = np.vdot(plain, np.cos(plain)), np.vdot(plain, plain)
        scale = 100 * np.finfo(values.dtype).eps
        np.testing.assert_allclose((found, squares), expected, scale, scale * values.size)
    assert ended_in_reductions(loads) >= count // 6


def test_an_inner_product_of_a_chain_whose_inputs_have_just_been_dropped(alone):
    parts = [da.distribute(np.full(300_000, 1.0 * k), alone, [da.Shard(0)]) for k in range(5)]
    total = sum(parts)
    del parts  # The queue now keeps more memory alive than it may.
    assert np.vdot(total, total) == 100 * 300_000


def test_an_inner_product_that_overflows_warns_as_numpys(loads, alone):
    x = da.full(5000, 1e200, mesh=alone, placements=[da.Shard(0)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert np.vdot(x * 2, x) == np.inf
        assert not caught
        assert (x * 2) @ x == np.inf
    assert [str(w.message) for w in caught] == ["overflow encountered in matmul"]


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("width", [100, 1300])
def test_errors_in_a_loop_that_updates_and_reduces(loads, alone, axis, width):
    def program(x, y):
        x += 1 / y
        return np.minimum(x, 1e308).sum(axis), x

    y = np.ones((30, width))
    y[20, -3:] = y[21, -2] = 0
    x = np.random.default_rng(0).random(y.shape)
    outcomes = []
    for make in (np.copy, lambda x: da.distribute(x.copy(), alone, [da.Shard(0)])):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            results = list(map(da.to_numpy, program(make(x), make(y))))
        outcomes.append((results, {str(w.message) for w in caught}))
    assert_same(outcomes[1][0], outcomes[0][0], rtol=0)
    assert outcomes[1][1] == outcomes[0][1]
    assert len(outcomes[0][1]) == 2
    assert ended_in_reductions(loads)


@pytest.mark.parametrize("dtype", "lfD")
def test_variances_of_large_blocks(loads, monkeypatch, dtype):
    monkeypatch.setattr(HOST, "fold_elements", 500)
    values = (np.random.default_rng(0).normal(size=(60, 150, 2)) * 9).view(complex)[..., 0]
    values = (values if dtype == "D" else values.real).astype(dtype)

    def variances(x):
        return [x.var(), x.var(0), x.std(1, where=abs(x) > 2), x.T.var(0, "D", ddof=1)]

    assert_same(variances(da.distribute(values)), variances(values), rtol=1e-5)
