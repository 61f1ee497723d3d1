import numpy as np
import pytest

import distarray as da
from tests.harness import (
    LAYOUTS,
    Case,
    Checkerboard,
    assert_same,
    cases,
    line,
    place,
    plane,
    sample,
)

CALLS = [
    "zeros((5, 3))", "zeros(4, 'U')", "ones((2, 6), int, 'F')", "ones(())", "ones((0, 3))",
    "full((5, 3), [1, 2, 3])", "full(5, 'ab')", "full(5, 2.7, int)", "eye(5)", "eye(4, 7, 2, bool)",
    "eye(6, 3, -2)", "identity(5, 'f4')", "array([[1, 2], [3, 4.0]])", "array(range(5), ndmin=2)",
    "asarray([1, 2, 3], 'f4')", "asanyarray([True])", "ascontiguousarray(3)",
    "asfortranarray([[1, 2], [3, 4]])", "zeros_like([[1, 2], [3, 4]])", "arange(7)", "arange(0)",
    "arange(2.0**40, 2.0**40 + 5)", "arange(0.1, 9, 0.37)", "arange(9, -5, -3)", "arange(stop=5)",
    "arange(0, 9, 0.7, 'f4')", "arange(0, 5, 0.5, int)", "arange(300, dtype='u1')", "arange(5, 1)",
    "arange(0, 3, 0.1, 'f2')", "arange(np.float32(0), np.float32(5), np.float32(0.3))",
    "arange(np.int8(1), np.int8(9), np.int8(2))", "arange(6, dtype=complex)",
    "arange('2020-01', '2021-03', dtype='M8[M]')",
    "arange(np.datetime64('2020-01-01'), np.timedelta64(9, 'D'))",
    "arange(np.timedelta64(1, 'h'), np.timedelta64(200, 'm'), np.timedelta64(25, 'm'))",
    "linspace(0.1, 7, 13)", "linspace(0, 1, 7, False, True)", "linspace(-5, 5, 9, dtype=int)",
    "linspace(1, 1, 4)", "linspace(0, 1, 1)", "linspace(0, 1, 0)", "linspace(0, 1j, 5)",
    "linspace([0, 1], [[2], [3], [4]], 5, axis=1)", "linspace(np.float32(0), np.float32(1), 7)",
    "logspace(0, 3, 7)", "logspace(1, 2, 5, False, [2, 3], 'f4', -1)", "geomspace(1, 1000, 4)",
    "geomspace(-1, -256, 9, dtype=int)", "geomspace(1j, 8j, 5, False)", "geomspace([1, 2], 50, 5)",
    "tri(5)", "tri(4, 6, -1, bool)", "indices((5, 3))", "indices((5, 3), 'f4', True)",
    "fromfunction(lambda i, j, k: i * k + j, (5, 3), k=10)", "mgrid[1:9:2]", "mgrid[0:1:7j]",
    "mgrid[0:5, -1:1:4j]", "ogrid[0:5, 1:2:0.25]", "meshgrid([1, 2, 3], range(5), [0.5])",
    "meshgrid([1, 2], range(5), indexing='ij', sparse=True)", "r_[1, 2.5]", "r_[:5]", "c_[:5, 1:6]",
    "r_['0,2', [1, 2], [3, 4]]", "r_['1,3,1', [1, 2], [3, 4]]", "r_[1:2:9j]", "bartlett(8)",
    "blackman(9)", "hamming(1)", "hamming(7)", "hanning(0)", "hanning(8)", "kaiser(9, 3)",
    "fromstring('1 2 3', int, sep=' ')", "fromiter(range(5), 'f4')", "indices(())",
    "triu_indices(7, 1)", "triu_indices(3, -1, 6)", "tril_indices(6, -2, 3)", "tril_indices(0)",
    "tril_indices(3, 2**63 - 1)", "triu_indices(3, -9)", "tril_indices(3, -9)",
    "require([[1, 2], [3, 4]], 'f4', ['F_CONTIGUOUS', 'W'])",
]  # fmt: skip
TRANSCENDENTAL = ("kaiser", "hanning", "hamming", "blackman", "logspace", "geomspace")
"""A GPU rounds these in its own way."""


@pytest.mark.parametrize("call", CALLS)
def test_equals_numpy_bit_for_bit_and_sends_nothing(call):
    expected = eval(f"np.{call}")
    for mesh in (line(), plane()):
        with mesh, da.forbid_communication():
            made = eval(f"da.{call}")
        rounds = mesh.device == "cuda" and call.startswith(TRANSCENDENTAL)
        if rounds and expected.dtype.kind == "i":  # The last bit decides how a power is cut off.
            assert made.dtype == expected.dtype and abs(made - expected).max() <= 1
        else:
            assert_same(made, expected, rtol=None if rounds else 0)
        if isinstance(made, da.DistArray) and made.size > 1:
            assert made.flags.f_contiguous == expected.flags.f_contiguous


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # NumPy 2.5 wants a unit.
@pytest.mark.parametrize(
    "call",
    [
        "arange(900, -5, -3)",
        "arange(900, dtype='u1')",
        "arange(2**62, -(2**62), -(2**55))",
        "arange(0.1, 90, 0.37)",
        "arange(0, 90, 0.7, 'f4')",
        "linspace(-5, 500.5, 301, dtype=int)",
        "linspace([0, 1], [[2], [3], [4]], 101, axis=1)",
    ],
)
def test_ranges_in_several_tiles(call, monkeypatch):
    monkeypatch.setattr(type(da.arange(1)._mesh._backend), "chain_elements", 8)
    test_equals_numpy_bit_for_bit_and_sends_nothing(call)


@pytest.mark.filterwarnings("ignore:The 'generic' unit:DeprecationWarning")  # From NumPy 2.5 on.
def test_a_range_of_dates_takes_a_bare_count():
    test_equals_numpy_bit_for_bit_and_sends_nothing("arange(np.datetime64('2020-01-01'), 9)")


@pytest.mark.parametrize(
    "placements", [da.Shard(-1), da.Replicate(), da.Partial(), Checkerboard()], ids=repr
)
def test_any_layout(placements):
    for call in ("eye(5, 4, 1", "ones((5, 4)", "zeros((5, 4)", "arange(9.0", "linspace(0, 1, 9"):
        assert_same(eval(f"da.{call}, placements=placements)"), eval(f"np.{call})"), rtol=0)


def test_a_triangle_takes_no_fractions():
    with pytest.raises(TypeError, match="whole numbers"):
        da.triu_indices(3, 0.5)


def test_no_rank_builds_the_whole():
    huge = da.zeros((line().size, 2**27), "u1")
    assert huge.local_nbytes == 2**27
    assert da.empty((8, 3), mesh=plane()).placements == (da.Shard(0), da.Shard(1))
    assert da.empty((1, 8)).placements == (da.Shard(int(line().size > 1)),)


@cases(
    Case("(np.zeros_like(a), np.ones_like(a, int), np.full_like(a, 2.5))", sample(7, 5), moves=0),
    Case("(np.ones_like(a, shape=(9, 2)), np.empty_like(a).shape)", sample(7, 5), moves=0),
    Case("(np.linspace(a, 9, 4, axis=-1), np.logspace(0, a, 3, False))", sample(7), moves=1),
    Case("np.geomspace(abs(a) + 1, 9, 4)", sample(7), moves=1),
    Case(
        "(np.meshgrid(a, b), np.meshgrid(a, b, sparse=True))",
        sample(7),
        sample(5),
        moves=1,
        small=True,
    ),
    Case("np.meshgrid(a, b, copy=False, indexing='ij')", sample(7), sample(5), moves=0),
    Case("(np.ones(5, like=a), np.arange(5, like=a))", sample(7, 5), moves=0),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_like_and_spec_reproduce_the_layout(layout):
    x = place(sample(7, 5), layout)
    for twin in (np.ones_like(x), da.zeros(x.shape, mesh=x.mesh, placements=x.spec)):
        assert (twin.shards, twin.placements) == (x.shards, x.placements)


def test_joining_by_index():
    v = sample(9, dtype="f4")
    x = da.distribute(v)
    assert_same([da.r_[0.5, x, x[0]], da.c_[x, 1:10]], [np.r_[0.5, v, v[0]], np.c_[v, 1:10]])
    assert da.r_[0, x].placements == da.c_[x, x].placements == (da.Shard(0),)


def test_isscalar():
    x = da.arange(6)
    assert list(map(da.isscalar, (x.sum(), 1, x, x[0, ...]))) == [True, True, False, False]


def test_requirements():
    x = da.arange(6.0)
    assert da.require(x, float, ["C", "W"]) is da.asarray_chkfinite(x) is x
    assert da.require(x[1:], None, "O").base is None
    with pytest.raises(ValueError, match="infs"):
        da.asarray_chkfinite(np.where(x > 4, np.inf, x))


def test_an_array_of_a_list_has_memory_of_its_own():
    x = da.zeros(8)
    da.array([x])[...] = 1
    assert_same(x, np.zeros(8))


def test_asarray_copies_only_when_it_must():
    x = da.arange(6)
    assert da.asarray(x) is x
    assert da.array(x) is not x
    assert da.asarray(x, float).dtype == float
    assert_same(da.array([x.sum(), x.max()]), np.array([15, 5]))
    with pytest.raises(ValueError, match="copy"):
        da.asarray(x, float, copy=False)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "placements", [da.Shard(0), da.Shard(1), da.Replicate(), Checkerboard()], ids=repr
)
def test_random_is_numpys_stream_in_any_layout(placements, dtype):
    ours, theirs = da.random.default_rng(7), np.random.default_rng(7)
    for shape in [(5, 3), (3, 4097), (0, 2), (5, 3, 3)]:
        with da.forbid_communication():
            drawn = ours.random(shape, dtype, placements=placements)
        assert_same(drawn, theirs.random(shape, dtype), rtol=0)
        assert ours.random() == theirs.random()


def test_unseeded_ranks_share_a_seed():
    da.random.default_rng().random(5, placements=da.Replicate()).validate()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="ndmax is newer")
def test_ndmax_limits_the_nesting():
    x = da.arange(6)
    assert da.array([x, x], ndmax=2).shape == (2, 6) and da.array([1], ndmax=1).shape == (1,)
    for nested in ([x, x], [[1]]):
        with pytest.raises(ValueError, match="maximum number of dimension"):
            da.array(nested, ndmax=1)
