"""The kernels that distarray writes give NumPy's values, at the edges of each dtype too."""

import numpy as np
import pytest

import distarray as da
from distarray.backends.host import in_one_pass
from tests.harness import assert_same, line, place, sample

pytestmark = [pytest.mark.usefixtures("cupy"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

UFUNCS = sorted({u for u in vars(np).values() if isinstance(u, np.ufunc)}, key=repr)
UFUNCS = [u for u in UFUNCS if u.nout == 1 and not u.signature and u is not np.spacing]
SAME_BITS = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "sqrt"),
    *("negative", "absolute", "copysign", "floor", "ceil", "trunc", "rint", "nextafter", "square"),
}
FOR_COMPLEX_EDGES = {"maximum", "minimum", "fmax", "fmin", "sign", "isnan", "isinf", "isfinite"}


def on_device(*arrays):
    return [line()._backend.adopt(array) for array in arrays]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = [0, 1, 2, 7, 31, 64, -1, -2, -7, high, high - 1, high // 3, low]
        return np.array([n for n in numbers if n >= low], dtype)
    if dtype.kind == "c":
        return np.array([0.5, -2 + 0.25j, 0.5j, 3 + 4j, 0.5 - 1.5j], dtype)
    numbers = [0.0, 0.1, 0.5, 1, 2.5, 3, 7, 1000, np.inf]
    return np.array([*numbers, *np.negative(numbers), np.nan], dtype)


def compare(ufunc, ours, expected):
    ours, name = ours.get(), f"{ufunc.__name__} to {expected.dtype}"
    assert ours.dtype == expected.dtype, name
    if expected.dtype.kind in "biu" or (ufunc.__name__ in SAME_BITS and ours.dtype.kind == "f"):
        np.testing.assert_array_equal(ours, expected, name)
        zeros = (expected == 0) & (name != "nextafter to float16")  # NumPy 2.5 changed that sign.
        np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(expected[zeros]), name)
    else:
        eps = np.finfo(expected.dtype).eps
        np.testing.assert_allclose(ours, expected, 16 * eps, 2 * eps, err_msg=name)


def compare_all(a, b, ufuncs):
    """They run as one kernel, which is quick to compile, and has just the C of each ufunc."""
    from distarray.backends.cuda.tracing import run_traced

    expected = {}
    for ufunc in ufuncs:
        try:
            expected[ufunc] = ufunc(*(a, b)[: ufunc.nin])
        except (TypeError, ValueError):
            continue
    blocks = [block.plain() for block in on_device(a, b)]
    found = run_traced(lambda *xs: [ufunc(*xs[: ufunc.nin]) for ufunc in expected], blocks)
    for (ufunc, wanted), ours in zip(expected.items(), found, strict=True):
        compare(ufunc, ours, wanted)


@pytest.mark.parametrize("codes", [*[c + c for c in "?bhilBHILefdFD"], "lL", "Ll", "dl", "bB"])
def test_every_ufunc_at_the_edges(codes):
    a, b = (x.ravel() for x in np.meshgrid(*[edges(np.dtype(code)) for code in codes]))
    left_out = set()
    if a.dtype.kind in "iu":  # What these give for 0 and for the lowest integer is the machine's.
        left_out = {np.reciprocal, np.gcd, np.lcm}
    if a.dtype.kind in "bc":  # CuPy has no such loops.
        left_out = {np.bitwise_count, np.logical_and, np.logical_or, np.logical_xor, np.logical_not}
    compare_all(a, b, [ufunc for ufunc in UFUNCS if ufunc not in left_out])


def test_complex_numbers_that_are_not_finite():
    parts = [0.0, -2, np.inf, -np.inf, np.nan]
    numbers = np.array([complex(re, im) for re in parts for im in parts])
    a, b = (x.ravel() for x in np.meshgrid(numbers, numbers))
    compare_all(a, b, [ufunc for ufunc in UFUNCS if ufunc.__name__ in FOR_COMPLEX_EDGES])


def standardized(x, weight, axes):
    x = x - x.sum(axes, keepdims=True) / 7
    peak = abs(x).max(axes, keepdims=True)
    return x / (peak + 1) * weight, peak


def energy(x, weight, axes):
    return (x**2 * weight).sum(axes, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *[((5, 3, 70), axes) for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]],
        *[((1, 1, 1), (2,)), ((3, 1, 1100), (2,)), ((1, 2, 40_000), (2,)), ((20_000, 1, 3), (0,))],
    ],
)
def test_rows_of_any_length_along_any_axes(shape, axes):
    x, weight = sample(*shape), abs(sample(shape[-1], seed=1))
    for turned in (x, np.asfortranarray(x)):
        blocks = on_device(turned, weight)
        for view in (np.s_[...], np.s_[..., ::-1]):
            ours = in_one_pass(standardized, blocks[0][view], blocks[1], axes)
            assert_same([y.get() for y in ours], list(standardized(x[view], weight, axes)))
        assert_same(in_one_pass(energy, *blocks, axes).get(), energy(x, weight, axes))


def test_a_chain_of_remainders_is_not_unrolled(device):
    """NVIDIA's compiler would take ten seconds over it."""
    from tests.simulator import kernels

    plain = np.arange(77_777).reshape(7, -1)
    assert_same(
        in_one_pass(lambda x: (x % 7 + x) % 5, *on_device(plain)).get(), (plain % 7 + plain) % 5
    )
    assert "BATCH = 1 " in kernels.known[-1].source


def test_kernels_that_count_in_64_bits(monkeypatch):
    monkeypatch.setattr("distarray.backends.cuda.launching.huge", 1)
    test_rows_of_any_length_along_any_axes((5, 3, 70), (0, 2))
    plain = sample(300, 400)
    x = place(plain, "rows")
    assert_same(
        (x[1:, ::2] * x[:-1, 1::2], x.argmax()), (plain[1:, ::2] * plain[:-1, 1::2], plain.argmax())
    )


def test_a_function_that_cannot_be_traced_runs_call_by_call():
    x = sample(4, 5)
    assert_same(in_one_pass(lambda y: y.cumsum(0)[1:], *on_device(x)).get(), x.cumsum(0)[1:])


@pytest.mark.parametrize("layout", ["rows", "columns", "replicated"])
@pytest.mark.parametrize("dtype", ["f4", "i1", "?"])
def test_the_first_extreme_of_long_rows(layout, dtype):
    plain = np.random.default_rng(0).integers(-3, 3, (30_000, 6)).astype(dtype)
    if dtype == "f4":
        plain[[25_000, 9_000, 29_000], [1, 4, 4]] = np.nan
    x = place(plain, layout)
    for axis in (None, 0, 1):
        assert_same((x.argmax(axis), x.argmin(axis)), (plain.argmax(axis), plain.argmin(axis)))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    "source",
    [
        "r.default_rng(3)",
        "r.Generator(r.PCG64DXSM(3))",
        "r.Generator(r.MT19937(3))",
        "r.RandomState(3)",
    ],
)
def test_uniform_numbers_are_drawn_on_the_device_and_are_those_of_the_cpu(source, axis):
    def draws():
        rng, where = eval(source, {"r": da.random}), {"placements": [da.Shard(axis)]}
        single = {"dtype": "f4"} if "State" not in source else {}
        first = rng.random(**single)  # It leaves half a word over.
        with da.trace_communication() as trace:
            drawn = [
                rng.random((67, 45, 91), **single, **where),
                rng.random((67, 45, 91), **where),
                rng.uniform(-2, 5, (67, 45, 91), **where),
            ]
        assert trace.bytes_staged < 20_000
        return [first, *[x.to_numpy() for x in drawn], rng.random(**single)]

    with da.DeviceMesh(device="cpu"):
        expected = draws()
    assert_same(draws(), expected, rtol=0)


def test_a_partition_about_an_early_place():
    values = np.random.default_rng(0).normal(size=20_000)
    values[::7] = np.nan
    (block,) = on_device(values)
    with da.trace_communication() as trace:
        found = [np.partition(block, 5)[5], block[np.argpartition(block, [2, 5])[5]]]
        block.partition(5)
    assert not trace.detours
    assert [float(x) for x in (*found, block[5])] == [np.partition(values, 5)[5]] * 3


@pytest.mark.parametrize("shape", [(1, 300_000), (3, 70_000), (40_000, 5), (3000, 100)])
def test_the_parts_of_a_row_are_merged_alike_each_time(shape, cupy):
    plain = np.random.default_rng(0).normal(size=shape)
    (block,), axis = on_device(plain), int(np.argmax(shape))
    line()._backend.synchronize()
    sums = []
    for stream in [cupy.cuda.Stream(non_blocking=True) for _ in range(3)] * 2:
        with stream:
            sums.append(block.sum(axis))
    cupy.cuda.Device().synchronize()
    assert len({each.get().tobytes() for each in sums}) == 1
    assert_same(sums[0].get(), plain.sum(axis), rtol=1e-12)
