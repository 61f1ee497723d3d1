"""Seeded random programs, with aliasing, later writes and foreign operands, against differences."""

import array
import random

import numpy as np
import pandas as pd
import pytest

import distarray as da
from distarray.autodiff import checkpoint, custom_vjp, value_and_grad
from distarray.graph import queue
from tests.autodiff.differences import noise
from tests.harness import place

pytestmark = pytest.mark.host_only

N = 6
NAMES = "pqrs"
"""Variables of shape (N, N). A statement may bind one to a view of another."""

CONSTANTS = ["c", "c.T", "c_view", "row", "0.7", "row.tolist()", "packed", "given"]
FORMULAS = [
    "np.sin({a}) * {b}",
    "{a} * {k}",
    "np.tanh({a} + {k})",
    "np.tanh({a} @ {b})",
    "np.tanh(c @ {a})",
    "np.sin({a}) / (2 + np.cos({b}))",
    "np.where(c > 0, np.sqrt((2 + np.sin({a})) * np.sign(c)), {b})",
    "{a}[index]",
    "{a}[pd.Series(index)]",
    "np.roll({a}, np.uint8(2), {axis})",
    "np.cumsum({a}, {axis}) / N",
    "{a} - {b}.mean({axis}, keepdims=True)",
    "np.concatenate([{a}[:2], {b}[2:]])",
    "np.sin(np.einsum('ij,kj->ik', {a}, c))",
    "np.sin({a} * np.dot(pd.Series(row), {b}))",
    "sine({a})",
    "checkpoint(lambda x, k: np.sin(x * k) * x)({a}, c)",
    "{a}.copy()",
    "({a} + first) * masked",
]
VIEWS = ["{a}", "{a}.T", "{a}[::-1]", "np.flip({a}, 1)", "np.einsum('ij->ji', {a})", "{a}[...]"]
WRITES = [
    "{a}[1:] = np.sin({b}[:-1])",
    "{a}[:, {i}] *= np.cos({b}[{i}])",
    "{a} += np.sin({b})",
    "{a} *= {k}",
    "{a}[index[:3]] = np.cos({b}[:3])",
    "{a}[c > 0] = 0.5",
    "{a}[{i}, 0] = {b}[0, {i}]",
    "np.add.at({a}, index, np.sin({b}))",
    "np.tanh({b}, {a})",
    "np.take(np.sin({b}), index, 0, {a})",
    "np.dot(c, np.tanh({b}[{i}]), line); {a} *= np.cos(line)",
    "checkpoint(lambda x, y: x.__imul__(np.cos(y)))({a}, {b})",
    "work[...] = np.sin({a}); {b} += work",
]
CHANGES = [
    "c[{i}] += 0.25",
    "c_view[...] *= -0.9",
    "row[:] = row[::-1].copy()",
    "index[{i}] = {axis}",
    "masked[{i}] = 0.3",
    "packed[{i}] = -0.4",
    "given[{i}] = 0.1",
]
REFUSED = ["{a} = {a} * (first - pd.DataFrame(weights))", "c[...] = {a}"]


def program(seed):
    """The source of a function of `p`, and whether it may be refused."""
    rng, lines = random.Random(seed), []
    kinds = rng.choices([FORMULAS, VIEWS, WRITES, CHANGES, REFUSED], [6, 3, 6, 4, 0.1], k=14)
    for kind in kinds:
        a, b, target = rng.choices(NAMES, k=3)
        words = {"k": rng.choice(CONSTANTS), "i": rng.randrange(N), "axis": rng.randrange(2)}
        text = rng.choice(kind).format(a=a, b=b, **words)
        lines.append(f"{target} = {text}" if kind in (FORMULAS, VIEWS) else text)
    start = "first, q, r, s, line = +p, np.cos(p), p * p, np.ones_like(p), np.zeros_like(p[0])"
    end = "return (np.sin(p + 2 * q) * weights).sum() + (r * np.cos(s) * weights.T).sum()"
    body = "".join(f"    {line}\n" for line in (start, *lines, end))
    return f"def f(p, work, given):\n{body}", REFUSED in kinds


def run(source, x, transform=lambda f: f, put=np.copy):
    buffer = np.empty((N, N))

    def into_buffer(x):
        buffer[...] = np.sin(da.to_numpy(x))
        return buffer if isinstance(x, np.ndarray) else da.distribute(buffer)

    sine = custom_vjp(into_buffer)
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * np.cos(x),))
    c, row = put(noise(N, N, seed=1)), noise(N, seed=2)
    scope = {"np": np, "pd": pd, "N": N, "checkpoint": checkpoint, "c": c, "c_view": c[::-1]}
    scope |= {"row": row, "masked": np.ma.array(row[::-1]), "packed": array.array("d", row)}
    scope |= {"index": np.array([4, 0, 5, 0, 2, 2]), "weights": noise(N, N, seed=3)}
    scope["sine"] = sine if transform is value_and_grad else np.sin
    if transform is not value_and_grad:
        scope["masked"] = scope["masked"].data
    exec(source, scope)
    return transform(scope["f"])(put(x), put(np.zeros((N, N))), put(noise(N, N, seed=4)))


def check(seed, layout):
    (source, may_be_refused), x = program(seed), noise(N, N, seed=seed)
    put = np.copy if layout is None else lambda a: place(a, layout)
    step = 1e-6 * noise(N, N, seed=seed + 1)
    with np.errstate(invalid="ignore"):
        try:
            value, slope = run(source, x, value_and_grad, put)
        except da.UnsupportedError:
            assert may_be_refused, source
            return
        change = (run(source, x + step) - run(source, x - step)) / 2
        assert float(value) == pytest.approx(run(source, x), 1e-9), source
    assert float((slope * step).sum()) == pytest.approx(change, 1e-5, 1e-12), source


@pytest.mark.parametrize("seed", range(0, 120, 40))
def test_on_plain_arrays(seed):
    for each in range(seed, seed + 40):
        check(each, None)


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_on_sharded_arrays(layout, deferred, monkeypatch):
    if deferred:
        monkeypatch.setattr(queue, "large", 1)
    first = 1000 + 100 * len(layout) + 50 * deferred
    for seed in range(first, first + 10):
        check(seed, layout)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, "replicated", "uneven", "grid"])
def test_many(layout):
    for seed in range(2000, 2150 if layout else 3000):
        check(seed, layout)
