"""Whatever a function does with its arrays, the gradient is right or the cause is named."""

import array
import tracemalloc
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import distarray as da
from distarray.autodiff import checkpoint, custom_vjp, grad, keeping, value_and_grad, vjp
from distarray.scipy import linalg, ndimage, signal, sparse, special
from tests.autodiff.differences import function_of, noise
from tests.harness import assert_same, line, place

pytestmark = pytest.mark.host_only

X, C = abs(noise(12)), noise(12, seed=1)
both = pytest.mark.parametrize("put", [np.copy, lambda a: place(a, "rows")], ids=["plain", "rows"])


def ramp(y):
    return (y**2 * np.arange(1, y.size + 1).reshape(y.shape)).sum()


def check(f, put, x=X, reference=None):
    """The value is that of NumPy, and the gradient that of finite differences."""
    step, plain = 1e-6 * noise(*x.shape, seed=6), reference or f
    with np.errstate(all="ignore"):
        expected, change = plain(x.copy()), (plain(x + step) - plain(x - step)) / 2
        value, slope = value_and_grad(f)(put(x))
    assert float(value) == pytest.approx(float(expected))
    assert float((slope * step).sum()) == pytest.approx(float(change), 1e-5, 1e-13)


@both
@pytest.mark.parametrize(
    "constant",
    [pd.Series(C), xr.DataArray(C), np.ma.masked_less(C, 0), C.astype(object), Fraction(1, 2)],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize("source", ["(a - b).sum()", "np.multiply(b, a).sum()", "a *= b; a.sum()"])
def test_an_operand_with_arithmetic_of_its_own_is_refused(put, constant, source):
    with pytest.raises(TypeError, match=r"arithmetic of its own|mask|object|not DataArray"):
        grad(lambda x: function_of(source)(x, constant))(put(X))


@both
@pytest.mark.parametrize(
    "kind", [np.ma.array, deque, lambda a: array.array("d", a), lambda a: a.view(np.memmap)]
)
def test_an_array_like_is_converted_and_may_change_afterwards(put, kind):
    def f(x):
        constant = kind(C.copy())
        y = x * constant
        constant[0] = 9
        return ramp(y)

    check(f, put, reference=lambda x: ramp(x * C))


@both
def test_pandas_is_converted_where_numpy_converts_it(put):
    def f(x):
        x = x * np.dot(pd.Series(C), x)
        x[pd.Index([0, 3])] = pd.Series([1.0, 2.0])
        return ramp(x[pd.Series([1, 1, 2])]) + ramp(np.concatenate([x, pd.Series(C)]))

    check(f, put)
    with pytest.raises(da.UnsupportedError, match=r"pandas\.Series"):
        grad(lambda x: (pd.Series(C) - x).sum())(put(X))


def test_a_result_that_hides_traced_arrays_is_refused():
    for hide in (lambda x: SimpleNamespace(y=2 * x), xr.DataArray, lambda x: x.astype(object)):
        with pytest.raises(da.UnsupportedError, match="cannot carry a gradient"):
            vjp(hide, X)


@both
@pytest.mark.parametrize(
    "source",
    [
        "y = np.zeros_like(a); np.dot(np.tri(12), a, y); y",
        "y = np.zeros_like(a); a.dot(np.tri(12), y); y",
        "y = np.zeros_like(a); np.take(a, np.arange(12)[::-1], None, y); y",
        "y = np.zeros_like(a[:3]); a.reshape(3, 4).var(1, None, y, 1); y",
        "y = np.zeros_like(a); np.cumsum(a, 0, None, y); np.clip(y, 1, 3, y); y",
        "y = np.ones_like(a); z = y * a; np.round(y / 3, 1, y); z * y",
        "y = np.ones_like(a) * np.inf; y[1:] = 1; z = y[1:] * a[1:]; "
        "np.nan_to_num(y, False, posinf=2); z",
        "y = np.outer(a, a); t = np.einsum('ij->ji', y); y *= 2; t[0] = a; y + t",
        "np.roll(a, np.uint32(1)) * np.diag(np.diag(a, np.uint8(1)), np.uint8(1))",
        "i = np.array(2); v = a[i:]; i += 1; a *= a; v",
        "np.interp(a, [0, 0.5, 1], np.uint8([9, 4, 1]))",
        "(a * 1j).sum().imag * a",
        "y = np.zeros_like(a); y.put([3, 1], a[:2]); y + divmod(3.0, a)[1]",
    ],
)
def test_programs_that_write_and_alias(put, source):
    check(lambda x: ramp(function_of(source)(x)), put)


@both
def test_the_diagonal_of_einsum_follows_its_array(put):
    check(function_of("y = np.outer(a, a); d = np.einsum('ii->i', y); y *= 2; d @ d"), put)


@both
@pytest.mark.parametrize(
    "source",
    [
        "np.where(a > 0.5, np.sqrt(a - 0.5), 0).sum()",
        "x = a * (a > 0.5); np.where(x != 0, np.sin(x) / x, 1).sum()",
        "np.log(a * (a > 0.5))[a > 0.5].sum()",
        "np.nansum((a - np.where(np.arange(12) % 3, 1, np.nan)) ** 2)",
        "np.nanmean(a * np.where(np.arange(12) % 3, 1, np.nan))",
        "(a + 1 / (1 + np.exp(2000 * (a - 0.2)))).sum()",
        "d = a[:, None] - a; np.sqrt(d**2).sum() + np.sqrt(d * d).sum()",
        "np.linalg.norm(a * 0, 3) + a.sum()",
        "m = np.eye(12) + 1; m[3, 4] = np.nan; np.nansum((m @ a) ** 2) + np.nansum(a @ m)",
        "m = np.outer(a, a) * np.where(np.eye(12, k=10), np.inf, 1); (m @ m.T)[2:, 2:].sum()",
        "m = np.ones((2, 3, 12)); m[1, 2, 3] = np.nan; np.nansum(np.einsum('ijk,k', m, a))",
        "m = np.ones((2, 5, 3)); m[1, 2, 0] = np.nan; np.nansum(m @ a.reshape(3, 4))",
        "np.sqrt(np.tril(np.ones((12, 12)), -1) @ a).sum()",
        "x = np.arange(20.0); x[5] = np.nan; np.nansum(np.convolve(x, a[:3]) ** 2)",
        "x = np.arange(9.0); x[0] = np.nan; np.convolve(x, a)[12:].sum()",
        "(np.sqrt(0 * a) + a).sum()",
        "np.nansum(np.cumprod(a + np.where(np.arange(12) == 7, np.nan, 0)))",
    ],
)
def test_a_gradient_that_exists_is_not_nan(put, source):
    check(function_of(source), put)


@both
@pytest.mark.parametrize(
    "source",
    [
        "scipy.sparse.csr_array(gap) @ a[:3]",
        "a[:4] @ scipy.sparse.csc_matrix(gap)",
        "sparse.csr_array(gap) @ a.reshape(3, 4)",
        "a[:4] @ sparse.csr_array(gap)",
        "sparse.diags_array(a) @ gap.ravel()",
        "gap @ sparse.csr_array(a.reshape(3, 4))",
        "sparse.csr_array((a, divmod(np.arange(12), 4))) @ gap",
        "(sparse.csr_array(gap) @ sparse.diags_array(a[:3])) @ a[3:6]",
        "nn.linear(gap, a[:6].reshape(2, 3), a[6:8])",
        "nn.linear(a.reshape(4, 3), gap)",
        "nn.layer_norm(x, 3, a[:3], a[3:6])",
        "nn.gelu(x) + nn.silu(x)",
        "nn.softmax(x) + nn.log_softmax(x)",
        "np.sqrt(nn.relu(a - 0.5))",
        "nn.cross_entropy(x, np.array([0, -100, 1, 2]))",
        "y = a.reshape(1, 4, 3); nn.scaled_dot_product_attention(x[None], y, y)",
        "y = a.reshape(1, 4, 3); nn.scaled_dot_product_attention(y, x[None], y, gap[:, 0] < 9)",
        "np.linalg.solve(np.eye(3) + a[:9].reshape(3, 3), gap.T)",
        "np.linalg.inv(np.eye(3) + x[:, None] * a[:3, None])",
        "np.linalg.det(np.eye(3) + x[:, None] * a[:3, None])",
        "d = np.linalg.slogdet(a.reshape(3, 2, 2) * [[[1]], [[0]], [[1]]])[1]; d[::2]",
        "ndimage.convolve(np.tile(gap, 2), a[:4].reshape(2, 2))",
        "signal.convolve(gap.ravel(), a[:3], method='direct')",
        "signal.lfilter(a[:2], a[2:4], gap.ravel()[::-1])",
        "ndimage.map_coordinates(gap * a[0], [3 * a, 2 * a[::-1]], order=1)",
        "special.logsumexp(x, 1)",
        "linalg.norm(x, axis=1, check_finite=False)",
    ],
)
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_missing_data_that_the_loss_skips_does_not_spoil_the_gradient(put, source):
    gap = noise(4, 3)
    gap[1, 0] = np.nan
    modules = {"sparse": sparse, "ndimage": ndimage, "signal": signal, "special": special}
    f = function_of(
        f"x = a.reshape(4, 3) + gap; {source}", gap=gap, scipy=scipy, linalg=linalg, **modules
    )
    check(lambda a: np.nansum(f(a) ** 2), put)


def test_mending_nan_leaves_second_derivatives_and_true_nan():
    assert grad(grad(lambda x: np.sin(x) ** 2))(0.0) == 2
    with np.errstate(all="ignore"):
        assert np.isnan(grad(np.sqrt)(-1.0)) and grad(np.sqrt)(0.0) == np.inf


@both
def test_a_nan_that_reaches_the_result_of_a_product_stays(put):
    m = np.ones((4, 3))
    m[0, 0] = m[3, 1] = np.nan
    assert_same(grad(lambda w: (put(m) @ w)[:3].sum())(np.ones(3)), np.array([np.nan, 3, 3]))


@both
@pytest.mark.parametrize("size", [8, 70_000])
def test_a_write_to_the_callers_copy_of_an_input(put, size):
    x = put(np.ones(size))
    view = x[:]

    def f(u):
        y = (u * u).sum()
        view[:] = 5
        return y

    if size > 8 and isinstance(x, da.DistArray):
        with pytest.raises(ValueError, match="written to since"):
            grad(f)(x)
    else:
        assert_same(grad(f)(x), np.full(size, 2.0))


@pytest.mark.parametrize("layout", [None, "replicated"])
def test_a_large_whole_matrix_is_copied_once_for_each_of_its_values(layout):
    matrix = np.ones((400, 400)) if layout is None else place(np.ones((400, 400)), layout)
    view = matrix[:]

    def f(x):
        total = 0
        for step in range(20):
            view[:] = step // 10 + 1
            total += (matrix @ x).sum()
        return total

    tracemalloc.start()
    found = grad(f)(np.ones(400))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, np.full(400, 400.0 * 30))
    assert peak < 4 * matrix.nbytes


@pytest.mark.parametrize(
    "way", ["itself", "view", "reshape", "early block", "late block", "reading"]
)
def test_a_large_sharded_matrix_is_not_copied_but_checked(way):
    matrix = place(np.ones((800, 400)), "rows")
    names = {"itself": lambda: matrix, "late block": matrix.to_local, "reading": lambda: np.ones(1)}
    names["reshape"] = lambda: matrix.reshape(5, -1)
    early = matrix[::-1] if way == "view" else matrix.to_local() if way == "early block" else None

    def f(x):
        tracemalloc.start()
        y = (matrix @ x).sum()
        assert tracemalloc.get_traced_memory()[0] < matrix.local_nbytes / 2
        tracemalloc.stop()
        (names[way]() if early is None else early)[...] = 0
        matrix.wait().to_local()
        return y

    if way == "reading":
        assert_same(grad(f)(np.ones(400)), np.full(400, 800.0))
    else:
        with pytest.raises(ValueError, match=r"test_safety.py:\d+: .*written to since"):
            grad(f)(np.ones(400))


@pytest.mark.parametrize("library", [scipy.sparse, da.scipy.sparse], ids=["scipy", "distarray"])
@pytest.mark.parametrize("large", [1, 1000])
def test_a_sparse_matrix_may_change_between_steps(library, large, monkeypatch):
    def f(u):
        a = library.csr_array(np.triu(np.tril(np.outer(C, X), 1), -1))
        for _ in range(2):
            u = a @ (a @ u)
            a.data[0] += 1
        return ramp(u)

    monkeypatch.setattr(keeping, "LARGE", large)
    check(f, np.copy)


@both
def test_a_custom_rule_may_use_its_buffers_again(put):
    out, slope, back = put(X), put(X), put(X)
    sine = custom_vjp(lambda x: np.sin(x, out=out) if type(x) is type(out) else np.sin(x))

    def backward(kept, g):
        kept.slope *= g
        back[...] = kept.slope
        return (back,)

    sine.defvjp(lambda x: (sine(x), SimpleNamespace(slope=np.cos(x, out=slope))), backward)

    def f(x):
        y = x + 0
        first, second = sine(x), sine(y)
        return ramp(first) + ramp(second * sine(2 * x))

    check(f, put, reference=lambda x: ramp(np.sin(x)) + ramp(np.sin(x) * np.sin(2 * x)))


def test_a_custom_rule_cannot_write_to_the_blocks_of_an_argument():
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x.to_local().fill(0), None), lambda _, g: (g,))
    with pytest.raises(ValueError, match="read-only"):
        grad(lambda x: f(x).sum())(place(X, "rows"))


@both
def test_other_arguments_take_writes_and_stay_the_callers(put):
    def f(x, state, log):
        state["work"][:] = x**2
        state["fresh"] += 1
        log.append(2 * x)
        return state["work"].sum()

    work, log = put(0 * X), [put(C)]
    state = defaultdict(int, work=work)
    assert_same(grad(f)(put(X), state, log), 2 * X)
    assert state["work"] is work and state["fresh"] == 1
    assert [type(x) for x in log] == [type(work)] * 2
    assert_same([work, *log], [X**2, C, 2 * X])


@both
@pytest.mark.parametrize(
    "source", ["a.sum()", "(a > 0).sum() * c", "b.sum()", "(b * c).sum()", "np.nansum(b) + c"]
)
def test_an_argument_that_took_a_gradient_is_refused_under_other_names(put, source):
    work = put(0 * X)
    view = work[1:]

    def f(x, given):
        given[:] = x**2
        return function_of(source)(work, view, x.sum())

    with pytest.raises(da.UnsupportedError, match="under another name"):
        grad(f)(put(X), work)
    assert_same(work, X**2)


def test_the_other_rows_of_its_base_stay_usable():
    state = np.full((2, 4), 3.0)
    work, weights = state

    class Unhashable(type):
        __hash__ = None

    def f(x, given, bystanders=(state, Unhashable("Odd", (), {})())):  # noqa: B008
        given[:] = x * x
        return (given * weights).sum()

    assert_same(grad(f)(np.ones(4), work), np.full(4, 6.0))


def test_a_view_that_the_function_took_before_the_write_is_refused():
    work = np.zeros(4)

    def f(x, given):
        view = work[1:]
        given[:] = x
        return (x[1:] * (view > 0)).sum()

    with pytest.raises(da.UnsupportedError, match="under another name"):
        grad(f)(np.ones(4), work)


@both
@pytest.mark.parametrize(
    "source",
    [
        "np.sin(a * b.mask)",
        "a + np.sin(a) * b.mask.copy()",
        "np.sin(a)[b.mask > 0] ** 2",
        "np.sin(a * b.step)",
        "np.sin(np.roll(a, b.step))",
        "np.sin(a * da.array(b.mask))",
        "x = np.zeros_like(a); x[b.step] = a[0]; np.cos(x)",
        "x = [a, 2 * a]; np.sin(x[b.step] - x[1 - b.step])",
    ],
)
def test_a_checkpoint_notices_any_change_in_what_it_closes_over(put, source):
    state, layer = SimpleNamespace(mask=put(0 * X), step=0), function_of(source)

    def f(x):
        total = 0
        for state.step in 0, 1:
            state.mask[:] = np.arange(12) == state.step  # On one rank, and with the same norm.
            total += checkpoint(lambda x: layer(x, state))(x).sum()
        return total

    with pytest.raises(da.UnsupportedError, match="something else"):
        grad(f)(put(0 * X))
    assert line().collective.all_gather_objects(1) == [1] * line().size


@both
def test_a_checkpoint_takes_changing_arguments_and_uninitialised_memory(put):
    def step(u, source):
        new = np.empty_like(u)
        new[1:], new[0] = np.sin(u[:-1]) * source[1:], 0
        return new + u

    def f(u):
        source = np.zeros(12)
        for at in 3, 7:
            source[:] = np.arange(12) == at
            u = checkpoint(step)(u, source)
        return ramp(u)

    check(f, put)


def test_a_singular_matrix_has_a_determinant_with_a_gradient():
    singular = X[:9].reshape(3, 3) * [[1], [1], [0]]
    check(np.linalg.det, np.copy, singular)


@both
def test_a_checkpoint_may_close_over_the_other_arguments(put):
    def f(x, data):
        return checkpoint(lambda x: np.sin(x * data["c"]))(x).sum()

    assert_same(grad(f)(put(X), {"c": put(C)}), C * np.cos(X * C))


def test_a_reshape_of_an_input_is_a_view_only_where_numpy_makes_one():
    f, x = function_of("v = a.reshape(-1); v[0] = 9; a"), X.reshape(3, 4).T
    assert_same(vjp(f, x)[0], x)


@both
def test_threads_may_work_on_constants_but_not_on_traced_arrays(put):
    def f(x, pick):
        y, constant = x * 1, put(C)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda z: np.sin(z, out=z), pick(y, constant))  # Its result is not read.
        return (y * constant).sum()

    with pytest.raises(da.UnsupportedError, match="second thread"):
        grad(f)(put(X), lambda y, constant: y)
    outside = put(C)
    assert_same(grad(f)(put(X), lambda y, constant: outside), C)
    assert_same(outside, np.sin(C))


def test_the_conjugate_of_a_real_array_is_that_array():
    def f(x):
        y = x * 1
        y.conj()[...] *= x
        return y.sum()

    assert grad(f)(da.arange(4.0)).tolist() == [0, 2, 4, 6]
