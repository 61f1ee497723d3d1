"""Random chains of operations on an unread array, against NumPy."""

import numpy as np
import pytest

import distarray as da

pytestmark = pytest.mark.host_only


def step(rng, shape):
    """The source of an operation on `x`, which has `shape`."""
    axis = int(rng.integers(len(shape)))
    n, before = shape[axis], ":, " * axis
    first, last = sorted(rng.integers(0, n, 2).tolist())
    factor = int(rng.choice([k for k in range(1, n + 1) if n % k == 0]))
    choices = [
        f"x[{before}{first // 3}::{rng.integers(1, 3)}]",
        f"x[{before}::-1]",
        f"x[{before}None]",
        f"x[{before}{rng.integers(0, n, n).tolist()}]",
        f"x.transpose({rng.permutation(len(shape)).tolist()})",
        f"x.reshape({(*shape[:axis], factor, -1, *shape[axis + 2 :])})",
        f"np.concatenate([x, x[{before}{first}:{last}] * 2], {axis})",
        f"x - x.max({axis}, keepdims=True) + np.flip(x, {axis})",
        f"x * x.sum({axis}, keepdims=True) % 101",
        f"np.lib.stride_tricks.sliding_window_view(x, {min(n, 3)}, {axis})[..., ::2]",
        f"x.cumsum({axis}) + np.roll(x, {first}, {axis})",
        f"np.tensordot(x, np.arange({2 * n}).reshape(-1, 2), ({axis}, 0))",
        f"x + da.distribute(np.arange({np.prod(shape[1:], dtype=int)}).reshape({shape[1:]}))",
    ]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize(
    "seed", [0, *[pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 4)]]
)
def test_random_chains(folder, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 100, (18, 6, 8))
    da.save(path := folder / f"x.{['npy', 'zarr'][seed % 2]}", da.distribute(values))
    for _ in range(12):
        x, expected, sources = da.load(path, mmap_mode="r"), values, []
        with da.config.override(memory_limit=int(rng.choice([0, 20_000]))):
            while len(sources) < 5 and expected.nbytes < 12_000:
                sources.append(step(rng, expected.shape))
                x = eval(sources[-1], {"np": np, "da": da, "x": x})
                expected = eval(sources[-1].replace("da.distribute", ""), {"np": np, "x": expected})
            assert x.sum() == expected.sum(), sources
        assert np.array_equal(x.to_numpy(), expected), sources
