import gc
import tracemalloc
from collections import Counter, namedtuple

import numpy as np
import pytest

import distarray as da
from distarray.autodiff import checkpoint, custom_vjp, grad, stop_gradient, value_and_grad, vjp
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, line, place, plane

A, B, V = noise(8, 6), noise(8, 6, seed=1), noise(6)
both = pytest.mark.parametrize("put", [np.copy, lambda a: place(a, "rows")], ids=["plain", "rows"])


@pytest.fixture
def several_ranks():
    if line().size == 1:
        pytest.skip("one rank sends nothing")


def heat(u, k, steps=3):
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * k[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
    return u


@both
def test_arguments_are_trees_chosen_by_position(put):
    Pair = namedtuple("Pair", "first second")

    def f(scale, tree, *, power):
        return scale * (tree["x"] ** power).sum() + tree["pair"].first.sum(), {"x": 2 * tree["x"]}

    tree = {"x": put(A), "pair": Pair(put(V), put(B)), "nothing": None}
    (value, aux), (by_scale, by_tree) = value_and_grad(f, (0, -1), has_aux=True)(3.0, tree, power=2)
    assert float(value) == pytest.approx(3 * (A**2).sum() + V.sum())
    assert by_scale == pytest.approx((A**2).sum()) and isinstance(by_scale, float)
    assert_same([by_tree["x"], *by_tree["pair"], aux["x"]], [6 * A, V * 0 + 1, 0 * B, 2 * A])
    assert by_tree["nothing"] is None and type(aux["x"]) is type(tree["x"])


@both
def test_gradients_are_arrays_of_their_own_and_arguments_do_not_change(put):
    def f(x, y):
        x += y
        return x.sum()

    x = put(A)
    first, second = grad(f, (0, 1))(x, x)
    first += 1
    x += 0
    assert_same([first, second, x], [A * 0 + 2, A * 0 + 1, A])


@both
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_gradient_has_its_arguments_dtype(put, dtype):
    assert_same(grad(lambda x: (x * B).sum())(put(A.astype(dtype))), B.astype(dtype))


def test_what_cannot_have_a_gradient_is_refused():
    for x in (3, np.arange(3), "a"):
        with pytest.raises(TypeError, match="only floats"):
            grad(np.sum)(x)
    for f in (np.sin, lambda x: 1j * x.sum(), np.argmax):
        with pytest.raises(TypeError, match="real scalar"):
            grad(f)(V)
    with pytest.raises(TypeError, match="argnums=1"):
        grad(np.sum, 1)(V)
    with pytest.raises(ValueError, match=r"shape \(8, 6\)"):
        vjp(np.sin, V)[1](A)


@both
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("float(a.sum())", "stop_gradient"),
        ("a.sum().item()", "item"),
        ("np.asarray(a).sum()", "like=x"),
        ("np.array([a.sum(), 1]).sum()", "np.stack"),
        ("da.to_numpy(a).sum()", "to_numpy"),
        ("np.sum(a.tolist())", "tolist"),
        ("b[1:] = a[1:]; b.sum()", "zeros_like"),
        ("b[0, 0] = a[0, 0]; b.sum()", "zeros_like"),
        ("b += a; b.sum()", "zeros_like"),
        ("x = np.zeros_like(a); y = x.view(); x += a; y.sum()", "untraced"),
        ("np.unwrap(a).sum()", "unwrap has no derivative rule"),
        ("np.frexp(a)[0].sum()", "frexp has no derivative rule"),
        ("np.add.reduceat(a, [0, 2]).sum()", "add.reduceat"),
        ("a.prod(where=b > 0)", "where="),
        ("np.pad(a, 1, 'mean').sum()", "pad"),
        ("np.sum(a, initial=a[0, 0])", "initial"),
        ("da.map_blocks(np.sin, da.distribute(a)).sum()", "custom_vjp"),
    ],
)
def test_a_lost_gradient_raises_and_names_the_line(put, source, words):
    f, constant = function_of(source), put(B)
    with pytest.raises(da.UnsupportedError, match=rf"^<string>:\d: .*{words}"):
        grad(lambda x: f(x, constant))(put(A))


@both
def test_control_flow_printing_and_constants(put):
    seen = []

    def f(x):
        while x.max() < 3:
            x = 2 * x
        seen.extend([f"{x.sum():.1f}", float(stop_gradient(x.sum())), x])
        return (x * stop_gradient(x)).sum() + x[int(x.argmax()) // 6].astype(int).sum()

    assert_same(grad(f)(put(A)), 16 * A)
    assert seen[0] == f"{seen[1]:.1f}" == f"{4 * A.sum():.1f}"
    assert_same(seen[2] + 0, 4 * A)


@both
def test_a_solver_may_write_to_copies_of_its_other_arguments(put):
    expected = grad(lambda k, u: heat(u, k).var(), (0, 1))(B, A)[0]
    assert_same(grad(lambda k, u: heat(u.copy(), k).var())(put(B), put(A)), expected)
    start = place(A, "rows")
    for copy in (lambda: start.copy(), lambda: np.zeros_like(start) + start, lambda: da.array(A)):
        assert_same(grad(lambda k, copy=copy: heat(copy(), k).var())(put(B)), expected)
    assert_same(start, A)


@both
def test_a_constant_may_change_after_it_is_used(put):
    def f(x):
        total = 0
        for step in range(3):
            source[...], rows[0] = step, step
            total = total + (x * source).sum() + x[rows].sum()
        return total

    source, rows = put(A), np.zeros(1, int)
    assert_same(grad(f)(put(A)), 3.0 + (np.arange(8) < 3)[:, None] + 0 * A)


@both
def test_a_pullback_outlasts_writes_to_what_went_in_and_came_out(put):
    x = put(A)
    y, pullback = vjp(lambda x: np.exp(x * x), x)
    x[...] = y[...] = 0
    for _ in range(2):
        assert_same(pullback(B)[0], 2 * A * np.exp(A * A) * B)


@both
def test_second_derivatives(put):
    def f(u):
        return (heat(np.sin(u), u, 2) ** 2).sum()

    product = grad(lambda u: (grad(f)(u) * B).sum())(put(A))
    assert_same(product, (grad(f)(A + 1e-6 * B) - grad(f)(A - 1e-6 * B)) / 2e-6, 1e-6)
    assert grad(lambda x: x * grad(lambda y: x * y * y)(x))(2.0) == pytest.approx(24)


@pytest.mark.parametrize("layout", ["rows", "columns", "grid"])
def test_a_stencils_adjoint_moves_only_halos(layout, several_ranks):
    u, k = (place(noise(64, 64, seed=seed), layout) for seed in (0, 1))
    with da.trace_communication() as forward:
        y, pullback = vjp(heat, u, k)
    with da.trace_communication() as backward:
        pullback(y)
    assert 0 < backward.bytes_received <= 2 * forward.bytes_received + 64 * 8 * 3


def test_the_terms_of_replicated_arguments_are_reduced_once_and_together(several_ranks):
    def f(weights, x):
        for w in weights * 2:
            x = np.tanh(x @ w) if w.ndim == 2 else x + w
        return x

    weights = [noise(6, 6, seed=k) for k in range(4)] + [V]
    for given in (weights, [da.distribute(w, plane()["tp"], da.Replicate()) for w in weights]):
        x = da.distribute(A, plane(), [da.Shard(0), da.Shard(0)])
        y, pullback = vjp(lambda weights, x=x: f(weights, x), given)
        with da.trace_communication() as trace:
            found = pullback(y)
        assert Counter(event.collective for event in trace.events) == {"all_reduce": 1}
        plain, expected = vjp(lambda weights: f(weights, A), weights)
        assert_same(found, expected(plain))


def test_a_custom_rule_covers_blocks_and_halos():
    def smooth(x):
        def kernel(u):
            return u[:-2] + u[1:-1] + u[2:]

        return da.map_overlap(kernel, da.asarray(x), depth={0: 1}, boundary="wrap")

    def cube_and_blur(factor, x, y):
        return da.map_blocks(lambda block: factor * block**3, da.asarray(x)), {"blur": smooth(y)}

    f = custom_vjp(cube_and_blur, nondiff_argnums=(0,))
    f.defvjp(
        lambda factor, x, y: (f(factor, x, y), x),
        lambda factor, x, g: (3 * factor * x**2 * g[0], smooth(g[1]["blur"])),
    )

    def program(a, b):
        cube, rest = f(2, a, y=b)
        a[...] = 1
        return da.asarray(cube * rest["blur"] + f(3, b, b)[0])

    found = grad(lambda a, b: program(a, b).sum(), (0, 1))(place(A, "rows"), place(B, "rows"))
    blur = sum(np.roll(B, k, 0) for k in (-1, 0, 1))
    assert_same(
        found, [6 * A**2 * blur, 2 * sum(np.roll(A**3, k, 0) for k in (-1, 0, 1)) + 9 * B**2]
    )


def test_mistakes_in_a_custom_rule():
    def total(backward, forward=lambda x: (x, None)):
        f = custom_vjp(lambda x: x)
        if backward:
            f.defvjp(forward, backward)
        return grad(lambda x: f(x).sum())(V)

    assert_same(total(lambda _, g: (None,)), 0 * V)
    with pytest.raises(da.UnsupportedError, match="defvjp"):
        total(None)
    with pytest.raises(TypeError, match="must be a tuple"):
        total(lambda _, g: g)
    with pytest.raises(ValueError, match="returned shape"):
        total(lambda _, g: (A,))
    with pytest.raises(ValueError, match="read-only"):
        total(lambda _, g: (g,), lambda x: (np.negative(x, out=x), None))

    def closing(y):
        f = custom_vjp(lambda x: x * y)
        f.defvjp(lambda x: (x * y, None), lambda _, g: (g,))
        return f(y).sum()

    with pytest.raises(da.UnsupportedError, match="none of its arguments"):
        grad(closing)(V)


def test_checkpoints_nest_write_in_place_and_close_over_arrays():
    def program(u, k):
        def some(u):
            for step in range(2):
                checkpoint(lambda: heat(u, k * (step + 1), 1))()  # noqa: B023
            return np.sin(u[::-1])

        for _ in range(2):
            u = checkpoint(some)(u)
            k *= u
        return u, k

    check_derivative(program, A, B, layouts=["uneven", "boxes"], moves=9)


@pytest.mark.host_only
def test_a_checkpoint_keeps_only_its_inputs():
    def peak(wrap):
        def steps(u):
            for _ in range(10):
                u = np.sin(u)
            return u

        def f(u):
            for _ in range(10):
                u = wrap(steps)(u)
            return u.sum()

        gc.collect()
        tracemalloc.start()
        grad(f)(np.ones(10_000))
        used = tracemalloc.get_traced_memory()[1] / 80_000
        tracemalloc.stop()
        return used

    assert peak(checkpoint) < 28 and peak(lambda f: f) > 100


def test_a_checkpoint_that_does_something_else_the_second_time_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(da.UnsupportedError, match=r"test_transforms.py:\d+: .*something else"):
        grad(lambda x: checkpoint(lambda x: x * rng.random(6))(x).sum())(V)


@pytest.mark.host_only
def test_scipys_optimisers_take_a_distributed_gradient():
    both = value_and_grad(lambda x: ((x - V) ** 2).sum())
    found = da.scipy.optimize.minimize(
        lambda x: both(da.distribute(x)), 0 * V, jac=True, method="L-BFGS-B"
    )
    np.testing.assert_allclose(found.x, V, 1e-5)
