"""Adjoints of time steps on arrays that count as large, against those on plain arrays."""

import gc
import random
import tracemalloc

import numpy as np
import pytest
from mpi4py import MPI

import distarray as da
from distarray.autodiff import checkpoint, grad, vjp
from distarray.autodiff.keeping import LARGE
from distarray.graph import backlog, queue
from distarray.graph.lineage import lineage_of
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, place

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("default::RuntimeWarning")]

SHAPE = 130, 24
"""The first axis is long enough for spare margins and for thin rows."""
WINDOWS = ["[1:-1, 1:-1]", "[2:, 1:-1]", "[:-2, 1:-1]", "[1:-1, 2:]", "[1:-1, :-2]", "[2:, :-2]"]
STATEMENTS = [
    "d = {u}{w} - {u}{x}",
    "d = 0.25 * ({u}{w} + {u}{x} - {u}{w} / 3)",
    "d = -({u}{w} ** 2) + {u}{x} * {s}",
    "d = {u}{w} - {v}{x}",
    "d = {u}{w}",
    "d = d * 0.5 - {u}{w}",
    "d *= 0.5",
    "d[0] = {u}[1, 1:-1]",
    "{u}{w} += 0.3 * d * {v}{x}",
    "{u}{w} -= 0.2 * d * d",
    "{u}{w} = 0.5 * d * fixed{x}",
    "{u}{w} = np.sin(d) + 0.3 * ({u}{w} + {u}{x})",
    "{u}[0], {u}[:, -1] = {u}[1], 0.5",
    "{u} = np.tanh((np.roll({u}, 1, 0) - 2 * {u} + np.roll({u}, -1, axis=1)) * {v})",
    "e, w = np.roll({u}, 1, 0), np.roll({u}, -1, 0); {u} = 0.3 * (e + w) - 0.2 * {v} * (e - w)",
    "{u}{w} += 0.1 * (a[2:, 2:] * d - a[2:, 2:] * {v}{x})",
    "{u} = 0.5 * {u} - np.roll({u}, 2, 0) / 4",
    "f = {v}[1:] * ({u}[1:] - {u}[:-1]); {u}[1:-1] += 0.1 * (f[1:] - f[:-1])",
    "{u}[...] = np.cos({u}) * fixed",
    "total = total + ({u}[3] * {v}[-1]).sum() + (d * d).mean()",
    "fixed[1:] *= 0.9",
    "p, q = q, p",
]


@pytest.fixture(autouse=True)
def _all_are_large(monkeypatch):
    monkeypatch.setattr(queue, "large", 1)


def program(seed):
    """Three time steps of random statements. They start from one array that has no gradient."""
    rng = random.Random(seed)

    def statement():
        words = rng.choices("pq", k=2) + rng.sample(WINDOWS, 2) + [rng.choice(["b", "0.7"])]
        return rng.choice(STATEMENTS).format(**dict(zip("uvwxs", words)))

    step = "; ".join(statement() for _ in range(7))
    start = "p, q, fixed, total = a.copy(), np.ones_like(a), stop(a), 0; d = p[2:, 2:] * b"
    return f"{start}; {step}; {step}; {step}; total + np.sin(p).sum() + (q * q).sum()"


@pytest.mark.parametrize("layout", ["rows", "columns", "uneven", "grid", "reversed"])
def test_random_time_steps(layout, request):
    x, constant = noise(*SHAPE), noise(*SHAPE, seed=1)
    for number in range(150 if request.config.getoption("--thorough") else 6):
        source = program(f"{layout} {number}")
        plain = function_of(source, stop=lambda _: constant.copy())
        sharded = function_of(source, stop=lambda _: place(constant, layout))
        found = grad(sharded, (0, 1))(place(x, layout), 0.6)
        for ours, expected in zip(found, grad(plain, (0, 1))(x, 0.6)):
            np.testing.assert_allclose(da.to_numpy(ours), expected, 1e-8, 1e-10, err_msg=source)


def advance(u, k, steps=3):
    u, down = u.copy(), 0.05 * (k[1:] + k[:-1])
    for _ in range(steps):
        vertical, horizontal = down * (u[1:] - u[:-1]), k[:, 1:] * (u[:, 1:] - u[:, :-1])
        u[1:-1] += vertical[1:] - vertical[:-1]
        u[:, 1:-1] += 0.1 * (horizontal[:, 1:] - horizontal[:, :-1])
    return u


def test_against_differences_with_and_without_checkpoints():
    def in_parts(u, k):
        return checkpoint(advance)(checkpoint(advance)(u[::-1] - 2 * u, k), k)

    for f in advance, in_parts:
        check_derivative(f, noise(16, 12), noise(16, 12, seed=1), layouts=["rows", "grid"], moves=2)


def test_a_pullback_repeats_and_has_a_derivative():
    def slope(k, u):
        return (grad(lambda k, u: (advance(u, k) ** 2).sum())(k, u) ** 2).sum()

    u, k = noise(16, 12), noise(16, 12, seed=1)
    assert_same(grad(slope)(place(k, "rows"), place(u, "rows")), grad(slope)(k, u), 1e-9)
    pullback, expected = vjp(advance, place(u, "rows"), place(k, "rows"))[1], vjp(advance, u, k)[1]
    for g in u, k:
        assert_same(pullback(place(g, "rows")), expected(g), 1e-9)


@pytest.mark.parametrize("way", ["write", "view", "block", "held block"])
def test_a_constant_is_copied_again_once_it_has_changed(way):
    c = place(np.ones(SHAPE), "rows")
    held = c.to_local() if way == "held block" else None

    def f(x):
        total = (x * c).sum() + (x * c).sum()
        target = {"write": lambda: c, "view": lambda: c[::-1], "block": c.to_local}.get(way)
        (target() if target else held)[...] = 5
        return total + (x * c).sum()

    assert_same(grad(f)(place(noise(*SHAPE), "rows")), np.full(SHAPE, 7.0))


def test_a_time_step_keeps_one_array(monkeypatch):
    monkeypatch.setattr(backlog, "large", 1 << 30)  # Tiny slabs would take minutes.
    x, c = (place(noise(512, 256, seed=seed), "rows") for seed in (0, 1))

    def peak(steps):
        def f(k):
            u = k.copy()
            for _ in range(steps):
                rises = (u[2:] - u[1:-1]) * (u[1:-1] - u[:-2])
                u[1:-1] += 0.01 * (k[1:-1] * u[2:] + c[1:-1] * rises)
            return u.sum()

        gc.collect()
        da.release_buffers()
        tracemalloc.start()
        grad(f)(x)
        used = tracemalloc.get_traced_memory()[1] / x.local_nbytes
        tracemalloc.stop()
        return used

    for steps in 18, 6:  # Until no more plans are made.
        peak(steps)
    assert peak(18) - peak(6) < 12 * 1.5


def test_rows_of_a_constant_give_all_ranks_one_lineage():
    values = noise(6, LARGE)
    c = place(values, "rows")
    found = grad(lambda x: sum([(x[t] * c[t]).sum() for t in range(6)]))(c * 2)
    assert_same(found, values)
    assert len(set(MPI.COMM_WORLD.allgather(lineage_of(found)))) == 1
