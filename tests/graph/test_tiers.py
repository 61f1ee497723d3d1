"""Compiled loops, NumPy on tiles and NumPy itself give the same bits and the same warnings."""

import ctypes
import inspect
import random
import warnings

import numpy as np
import pytest
import scipy.special

import distarray as da
from distarray.backends import insides
from distarray.backends.llvm import launching, operations
from distarray.graph import backlog, nodes

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.usefixtures("_either_effort"),
]

DTYPES = [np.dtype(code) for code in "?bBhHiIlLfdFD"]
NAMES = [name for name in operations._OPERATIONS if name not in ("cast", "where", "clip")]
NATIVE = [getattr(np, name) for name in NAMES]
CALLED = [np.exp, np.log, np.sin, np.tanh, np.arctan2, np.hypot, np.floor_divide, np.fmod]
CALLED += [np.sign, np.fmax, np.signbit, scipy.special.erf]
VIEWS = [
    lambda x: x[:5, :19],
    lambda x: x[:5, :38:2],
    lambda x: x[5:10, 1:20],
    lambda x: x[:19, :5].T,
    lambda x: x[4::-1, 18::-1],
    lambda x: x[:5, :1],
    lambda x: x[0, :19],
]


def awkward(dtype, rng, shape=(20, 40)):
    if dtype.kind == "c":
        parts = awkward(np.dtype(dtype.char.lower()), rng, (*shape, 2))
        return parts.view(dtype)[..., 0]
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0.0, -0.0, np.nan, np.inf, -np.inf, info.max, info.smallest_subnormal, 0.5, -2.5]
        usual = rng.normal(0, 40, shape).astype(dtype)
    else:
        info = np.iinfo(dtype)
        edges = [0, 1, info.min, info.max, info.max - 1, info.bits, info.bits - 1]
        usual = rng.integers(-9, 70, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.4, rng.choice(np.array(edges, dtype), shape), usual)


def bits(x):
    """The bytes of `x`, with one NaN for all: which operand's a sum keeps is nowhere fixed."""
    x = np.array(x, order="C")
    if x.dtype.kind in "fc":
        parts = x.view(x.real.dtype)
        parts[np.isnan(parts)] = np.nan
    return x.dtype, x.shape, x.tobytes()


def check(program, arrays, mesh):
    expected = [bits(x) for x in program(*[x.copy() for x in arrays])]
    for compiled in (True, False):
        with da.config.override(compile=compiled):
            results = program(*[da.distribute(x, mesh, [da.Shard(0)]) for x in arrays])
            da.synchronize()
        assert [bits(da.to_numpy(x)) for x in results] == expected, f"compiled: {compiled}"


def share(cases, count):
    """Some of `cases`, other ones on each rank."""
    return random.Random(da.default_mesh().rank).sample(cases, min(count, len(cases)))


def accepts(ufunc, dtype):
    try:
        return np.float16 not in ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))
    except TypeError:
        return False


@pytest.mark.parametrize("count", [2, pytest.param(13, marks=pytest.mark.thorough)])
def test_every_operation_on_every_dtype(loads, alone, count):
    for dtype in share(DTYPES, count):
        ufuncs = [ufunc for ufunc in NATIVE + CALLED if accepts(ufunc, dtype)]
        if dtype.kind in "if":
            ufuncs.remove(np.remainder)  # On these values it leaves the whole tile to NumPy.
        arrays = [awkward(dtype, np.random.default_rng(k), (230, 41)) for k in range(2)]
        before = len(loads)
        check(lambda *x, us=ufuncs: [u(*x[: u.nin]) for u in us], arrays, alone)
        assert len(loads) > before


@pytest.mark.parametrize("count", [2, pytest.param(13, marks=pytest.mark.thorough)])
def test_every_cast(loads, alone, count):
    for source in share(DTYPES, count):
        x = awkward(source, np.random.default_rng(0))
        targets = [dtype for dtype in DTYPES if source.kind != "c" or dtype.kind == "c"]
        if source.kind == "f":  # Others are undefined as integers.
            check(lambda x: [x.astype(dtype) for dtype in "?fdFD"], [x], alone)
            x = np.where(abs(x) < 120, abs(x), 1).astype(source)
        check(lambda x, targets=targets: [x.astype(dtype) for dtype in targets], [x], alone)
    assert loads


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8"])
def test_indices_are_wrapped_and_clipped(loads, alone, dtype):
    x, y = (awkward(np.dtype(dtype), np.random.default_rng(k)) for k in range(2))
    x[:10] = np.arange(-20, 20).astype(dtype)  # These need no division.
    y[np.isin(y, (0, -1))] = 20
    check(lambda x, y: [x % 20, x % y, x.clip(3, 9), np.clip(x, y, 30)], [x, y], alone)
    check(lambda x, y: [x % (y // 8)], [x, y], alone)
    assert loads


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whole_parts_beyond_32_bits(loads, alone, dtype):
    x = np.random.default_rng(0).normal(0, 99, (20, 400)).astype(dtype)
    x[::3, :6] = 2**31 - 0.5, 2**31, -(2**31), -(2**31) - 1, 1e18, -(2.0**63)
    check(lambda x: [x.astype(int) + 1], [x], alone)
    x[-1, -1] = np.nan
    with pytest.warns(RuntimeWarning, match="invalid value encountered in cast"):
        warnings.simplefilter("default")
        da.to_numpy(da.distribute(x, alone, [da.Shard(0)]).astype(int) + 1)
    assert loads


def random_program(seed):
    def program(*arrays):
        choose = random.Random(seed).choice
        values = [choose(VIEWS[: 5 if k == 0 else None])(x) for k, x in enumerate(arrays)]
        target = values[0]
        while len(values) < 12:
            function = choose([*NATIVE, *CALLED[:8], *[np.add, np.multiply, np.where] * 5])
            operands = [values[-1], choose([*values, 2, 0.5, np.float32(3)]), choose(values)]
            operands = operands[: getattr(function, "nin", 3)]
            try:
                dtype = function(
                    *[np.ones(0, x.dtype) if np.ndim(x) else x for x in operands]
                ).dtype
            except TypeError:
                continue
            # The sign of a NaN would show.
            if dtype != np.float16 and function is not np.copysign:
                values.append(function(*operands))
        if np.can_cast(values[-1].dtype, target.dtype, "same_kind"):
            target[...] = values[-1]
        return [arrays[0], values[-1], choose(values[3:])]

    return program


@pytest.mark.parametrize("count", [15, pytest.param(150, marks=pytest.mark.thorough)])
def test_random_chains(loads, alone, count):
    for seed in share(range(10**6), count):
        rng = np.random.default_rng(seed)
        arrays = [awkward(DTYPES[k], rng) for k in rng.integers(len(DTYPES), size=3)]
        check(random_program(seed), arrays, alone)
    assert len(loads) >= count // 2


@pytest.mark.parametrize("quiet", {False, operations._HAS_QUIET_COMPARISONS})
@pytest.mark.parametrize("dtype", "fd")
def test_comparisons_of_nans_raise_no_flag(loads, alone, monkeypatch, dtype, quiet):
    monkeypatch.setattr(operations, "_HAS_QUIET_COMPARISONS", quiet)
    monkeypatch.setattr(launching, "_tile_of", None)  # A flag would hand its tile to NumPy.

    def program(x, y):
        return [x < y, x <= y, x > y, x >= y, x == y, x != y, np.isnan(x), np.isfinite(y)]

    arrays = [awkward(np.dtype(dtype), np.random.default_rng(k), (20, 41)) for k in range(2)]
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        check(program, arrays, alone)
    assert loads


def test_a_copy_of_booleans_keeps_their_bytes(loads, alone):
    raw = np.resize(np.array([0, 1, 2, 255], "u1"), (20, 40))

    def program(raw):
        flags = raw.view(bool)
        chosen = np.where(raw > 1, flags, flags[:, ::-1]), np.where(raw > 1, flags.copy(), raw < 1)
        return [flags.copy(), *chosen, abs(flags), np.maximum(flags, flags), ~flags, raw + 1]

    check(program, [raw], alone)
    assert loads


def test_undefined_casts_are_left_to_numpy(loads, alone):
    x = np.resize([1.5, np.nan, 1e30, -np.inf], (20, 400))
    check(lambda x: [(x * 2).astype(np.int64) + 1], [x], alone)
    assert loads


@pytest.mark.parametrize("dtype", "fd")
def test_remainders_near_whole_quotients(loads, alone, dtype):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 3, (50, 400)).astype(dtype)
    x = rng.integers(-99, 99, y.shape).astype(dtype) * y
    near = np.nextafter(x, rng.choice([-np.inf, np.inf], x.shape).astype(dtype))
    check(lambda x, near, y: [x % y, near % y, (x + 1) % y], [x, near, y], alone)
    assert loads


def test_powers_and_clips_take_the_shortcuts_that_numpy_takes(loads, alone):
    x, y = (awkward(np.dtype(float), np.random.default_rng(k)) for k in range(2))

    def program(x, y):
        powers = [np.power(x, k) + y for k in (2.0, 0.5, -1, 3, 1.5)]
        return [*powers, x**y + 1, 2**x + 1, np.clip(x, 0.0, 3) * 2, np.clip(x, y, 50) * 2]

    check(program, [x, y], alone)
    assert loads


def test_scalars_and_lone_bounds_are_taken_as_numpy_takes_them(loads, alone):
    zeros = [np.zeros(600, "f4")]
    check(lambda x: [np.where(x > 1, x, 2**60 + 2**36 + 1)], zeros, alone)
    check(lambda x: [np.clip(x * -1, np.zeros(1, "f4"), 1.0)], zeros, alone)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_chain_warns_on_the_line_of_the_error(loads, alone, in_place):
    x = np.ones((30, 700))
    x[20, 600], x[3, 3] = 0, np.nan
    u = da.distribute(x, alone, [da.Shard(0)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        v = np.exp(np.maximum(u, 0) * (u > -1))
        v += 1 / u
        line = inspect.currentframe().f_lineno - 1
        if in_place:
            u += v
            v = u
        result = da.to_numpy(v)
    assert loads
    assert [(str(w.message), w.lineno) for w in caught] == [
        ("divide by zero encountered in divide", line)
    ]
    np.testing.assert_array_equal(result, np.exp(x) + 1 / x + (x if in_place else 0))


@pytest.mark.parametrize("dtype", "?BhfdFD")
def test_large_results_go_past_the_cache_from_any_address(loads, alone, monkeypatch, dtype):
    def program(x, y):
        x, y, target = x.ravel(), y.ravel(), np.zeros_like(x).ravel()
        target[1:] = x[1:] * y[:-1] + y[1:]
        return [target, np.maximum(x, y) != y]

    monkeypatch.setattr(launching, "uncached_bytes", 700)
    monkeypatch.setattr(backlog, "large", 1 << 40)  # The slabs of a sweep stay in the cache.
    rng = np.random.default_rng(5)
    check(program, [awkward(np.dtype(dtype), rng) for _ in range(2)], alone)
    assert any("nontemporal" in text for _, text, _ in loads)


def test_a_chain_is_compiled_only_once_that_pays(loads, alone, monkeypatch):
    monkeypatch.setattr(launching, "eagerness", 1)
    monkeypatch.setattr(launching._Totals, "saving", 0)
    x, counts = da.ones(200_000, mesh=alone, placements=[da.Shard(0)]), []
    for _ in range(300):
        assert float((2 * x + x * x - 1)[0]) == 2
        counts.append(len(loads))
    assert counts[20] == 0 and counts.count(1) > 20
    assert (counts[50], counts[100]) == (1, 2)
    assert [optimises for *_, optimises in loads] == [False, True]


def test_edges_have_no_say_in_when_llvm_starts(loads, alone, monkeypatch):
    def steps_until_compiled(has_edge):
        for cached in (launching._plan, launching._loop_of, launching._siblings):
            cached.cache_clear()
        nodes.forget()
        monkeypatch.setattr(launching._Totals, "saving", 0)
        monkeypatch.setattr(launching._Totals, "has_started", False)
        x, count = da.ones((200, 300), mesh=alone, placements=[da.Shard(0)]), len(loads)
        for step in range(1000):
            x[...] = 0.5 * x + 0.5
            if has_edge:
                x[0] = 2 * x[1] - x[2]
            da.synchronize()
            if len(loads) > count:
                return step
        return None

    monkeypatch.setattr(launching, "eagerness", 1)
    monkeypatch.setattr(backlog, "large", 1 << 30)  # A sweep would cut the rows into other cells.
    assert steps_until_compiled(True) == steps_until_compiled(False) > 10


def test_other_shapes_and_scalars_use_the_same_loop(loads, alone):
    for k in range(5):
        check(lambda x, k=k: [x[:, 1:] * (k + 0.5) + x[:, :-1]], [np.ones((3 + k, 9 + k))], alone)
    assert len(loads) == 1


def test_the_insides_of_python_and_numpy_are_where_they_are_thought_to_be():
    x = np.arange(4.0)
    assert insides.data_address(x[1:]) == x[1:].ctypes.data
    for number in (1.5, np.float64(1.5)):
        assert ctypes.c_double.from_address(id(number) + insides.FLOAT_OFFSET).value == 1.5
    pair = (None, x)
    assert ctypes.c_size_t.from_address(id(pair) + insides.ITEMS_OFFSET + 8).value == id(x)
    assert insides.inner_loop(np.exp, "d->d") and not insides.inner_loop(np.exp, "l->l")
    take_flags, huge = ctypes.CFUNCTYPE(ctypes.c_int)(insides.TAKE_FLAGS), float(x[1]) * 1e308
    take_flags()
    assert huge * 10 == np.inf
    assert (take_flags(), take_flags()) == (2, 0)


def test_clip_drops_a_bound_at_the_limit_of_its_input(loads, alone):
    x, low = np.arange(200, dtype="u1"), np.linspace(100, 400, 200)
    check(
        lambda x, low: [np.clip(x + 1, low, 255) + 0, np.clip(x + 1, low, 254) + 0], [x, low], alone
    )
