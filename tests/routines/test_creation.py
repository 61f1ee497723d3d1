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
    "arange('2020-01', '2021-03', dtype='M8[M]')", "arange(np.datetime64('2020-01-01'), 9)",
    "arange(np.timedelta64(1, 'h'), np.timedelta64(200, 'm'), np.timedelta64(25, 'm'))",
    "linspace(0.1, 7, 13)", "linspace(0, 1, 7, False, True)", "linspace(-5, 5, 9, dtype=int)",
    "linspace(1, 1, 4)", "linspace(0, 1, 1)", "linspace(0, 1, 0)", "linspace(0, 1j, 5)",
    "linspace([0, 1], [[2], [3], [4]], 5, axis=1)", "linspace(np.float32(0), np.float32(1), 7)",
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS)
def test_equals_numpy_bit_for_bit_and_sends_nothing(call):
    expected = eval(f"np.{call}")
    for mesh in (line(), plane()):
        with mesh, da.forbid_communication():
            made = eval(f"da.{call}")
        assert_same(made, expected, rtol=0)
        if isinstance(made, da.DistArray) and made.size > 1:
            assert made.flags.f_contiguous == expected.flags.f_contiguous


@pytest.mark.parametrize(
    "placements", [da.Shard(-1), da.Replicate(), da.Partial(), Checkerboard()], ids=repr
)
def test_any_layout(placements):
    for call in ("eye(5, 4, 1", "ones((5, 4)", "zeros((5, 4)", "arange(9.0", "linspace(0, 1, 9"):
        assert_same(eval(f"da.{call}, placements=placements)"), eval(f"np.{call})"), rtol=0)


def test_no_rank_builds_the_whole():
    huge = da.zeros((line().size, 2**27), "u1")
    assert huge.local_nbytes == 2**27
    assert da.empty((8, 3), mesh=plane()).placements == (da.Shard(0), da.Shard(1))
    assert da.empty((1, 8)).placements == (da.Shard(int(line().size > 1)),)


@cases(
    Case("(np.zeros_like(a), np.ones_like(a, int), np.full_like(a, 2.5))", sample(7, 5), moves=0),
    Case("(np.ones_like(a, shape=(9, 2)), np.empty_like(a).shape)", sample(7, 5), moves=0),
    Case("(np.ones(5, like=a), np.arange(5, like=a))", sample(7, 5), moves=0),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_like_and_spec_reproduce_the_layout(layout):
    x = place(sample(7, 5), layout)
    for twin in (np.ones_like(x), da.zeros(x.shape, mesh=x.mesh, placements=x.spec)):
        assert (twin.shards, twin.placements) == (x.shards, x.placements)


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
