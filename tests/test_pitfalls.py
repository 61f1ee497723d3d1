"""Mistakes that other distributed arrays have shipped, one test each.

Two more need a job of their own, and are in ``tests/jobs``: an error on one rank alone, and
counts past 2**31.
"""

from itertools import product

import numpy as np
import pytest
from mpi4py import MPI

import distarray as da
from distarray import Partial, Replicate, Shard
from tests.harness import LAYOUTS, assert_same, line, place, sample

PLACEMENTS = [Shard(0), Shard(1), Replicate()]


def rows(values, dtype=None):
    return place(np.array(values, dtype), "rows")


def pending_sum(values):
    x = rows(values)
    with da.keep_partial():
        total = x.sum(0)
    assert total.placements == (Partial(),)
    return total


def test_the_mean_is_not_the_mean_of_the_ranks_means():
    x = rows(np.arange(10.0).reshape(5, 2))
    assert (x.mean(), x[:1].mean()) == (4.5, 0.5)


def test_max_leaves_out_empty_blocks():
    x = rows([[-5, -2], [-7, -3]], "i1")
    assert_same([x.max(), x.max(axis=1)], [np.int8(-2), np.int8([-2, -3])])
    with pytest.raises(ValueError, match="zero-size"):
        x[:0].max()


def test_the_global_shape_is_not_guessed_from_one_block():
    lengths = np.resize([1, 4, 2], line().size)
    x = da.DistArray.from_local(np.full(lengths[line().rank], line().rank), line(), [Shard(0)])
    assert_same(x, np.repeat(np.arange(line().size), lengths))


def test_equal_placements_may_have_other_boundaries():
    x = da.arange(7) ** 2
    assert (x[2:] - x[:-2]).tolist() == [4, 8, 12, 16, 20]


def test_a_scalar_is_added_to_a_pending_sum_once():
    assert pending_sum(np.arange(6.0)) + 1 == 16


def test_item_and_bool_reduce_a_pending_sum():
    zero = pending_sum([3.0, 0, 0, -3])
    assert (zero.item(), bool(zero)) == (0.0, False)


def test_a_cast_comes_after_the_sum():
    assert pending_sum(np.full((2, 3), 0.75)).astype(int).tolist() == [1, 1, 1]


def test_a_nonlinear_reduction_comes_after_the_sum():
    sums = pending_sum([[5.0, -1], [-2, 5]])
    assert (np.linalg.norm(sums), sums.max()) == (5, 4)


def test_a_nonlinear_write_comes_after_the_sum():
    sums = pending_sum(np.ones((4, 2)))
    np.minimum(sums, 3, out=sums)
    assert sums.tolist() == [3, 3]


def test_a_reshape_moves_data_where_it_must():
    assert place(np.arange(24).reshape(6, 4), "columns").reshape(8, 3)[1].tolist() == [3, 4, 5]


def test_flattening_with_an_empty_block():
    assert_same(rows(np.arange(12).reshape(3, 4)).reshape(-1), np.arange(12))


@pytest.mark.parametrize("placement", [Shard(0), Replicate()])
def test_column_blocks_are_not_assembled_as_rows(placement):
    a = np.arange(35).reshape(5, 7)
    x = place(a, "columns").redistribute([placement])
    assert_same(x.to_local(), a[x.local_slices])


def test_equal_layouts_do_not_skip_the_copy():
    x, y = da.arange(5), da.zeros(5, int)
    np.copyto(y, x)
    x[...] = 0
    assert_same(y, np.arange(5))


def test_negative_steps():
    x = da.arange(7)
    assert [v.tolist() for v in (x[0::-2], x[-9:2:-1], x[5::-2])] == [[0], [], [5, 3, 1]]


def test_a_negative_axis_may_be_the_sharded_one():
    assert np.flip(rows(np.arange(8.0).reshape(4, 2)), -2)[:, 0].tolist() == [6, 4, 2, 0]


def test_assigning_a_value_with_another_layout():
    x = da.zeros(7)
    x[2:6] = da.arange(1, 5)
    x[[2, 5]] = x[[5, 2]]
    assert x.tolist() == [0, 0, 4, 2, 3, 1, 0]


def test_a_write_through_a_slice_reaches_the_base():
    x = da.ones(6)
    view = x[1:4]
    view[...] = 0
    assert x.tolist() == [1, 0, 0, 0, 1, 1]


def test_mask_assignment_casts_and_takes_a_value_for_each_hit():
    x = da.arange(6)
    x[x > 3] = 7.9
    x[x % 2 == 1] = [10, 20, 30, 40]
    assert_same(x, np.array([0, 10, 2, 20, 30, 40]))


def test_a_scan_along_the_sharded_axis():
    assert_same(np.cumsum(da.arange(1, 8, dtype="i4")), np.int64([1, 3, 6, 10, 15, 21, 28]))


def test_small_ragged_matrix_products():
    a, b = sample(3, 5), sample(5, 2)
    for left, right in product(PLACEMENTS, repeat=2):
        assert_same(da.distribute(a, line(), [left]) @ da.distribute(b, line(), [right]), a @ b)


def test_dtypes_that_mpi_lacks():
    assert_same(da.full(6, 30000, "f2").mean(), np.float16(30000))
    assert_same(da.ones(300, bool).sum(), np.int64(300))
    assert_same(rows([1 + 9j, 2 - 1j, 2 - 3j, -5j]).max(), np.complex128(2 - 1j))


def test_creation_keeps_its_precision():
    assert (da.arange(2.0**40, 2.0**40 + 5) - 2.0**40).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_random_values_do_not_depend_on_the_layout(placement):
    ours, theirs = da.random.default_rng(7), np.random.default_rng(7)
    for _ in range(2):
        assert_same(ours.random((5, 3), placements=[placement]), theirs.random((5, 3)), rtol=0)


def test_looking_from_rank_0_alone(capsys):
    x = da.arange(6)
    if line().rank == 0:
        with da.forbid_communication():
            print(x)
        assert capsys.readouterr().out
    assert x.sum() == 15


def test_a_checkpoint_with_an_empty_block(tmp_path):
    a, path = sample(3, 2), da.on_root(lambda: tmp_path / "saved")
    da.save_checkpoint(path, {"x": rows(a)})
    for layout in LAYOUTS:
        assert_same(da.load_checkpoint(path, like={"x": place(0 * a, layout)})["x"], a)
    alone = da.DeviceMesh(comm=MPI.COMM_SELF)
    assert_same(da.load_checkpoint(path, mesh=alone)["x"], a)


def test_results_stay_on_their_operands_communicator():
    comm = MPI.COMM_WORLD.Split(0 if line().rank < 2 else MPI.UNDEFINED)
    if comm != MPI.COMM_NULL:
        mesh = da.DeviceMesh(comm=comm)
        result = da.eye(3, mesh=mesh) @ da.eye(3, mesh=mesh)
        assert result.mesh is mesh
        assert_same(result, np.eye(3))
        comm.Free()


def test_a_reversed_view_may_be_copied_by_one_rank_alone():
    a = np.arange(600.0 * 400).reshape(600, 400)
    x = da.distribute(a)
    backwards = x[::-1].copy() if x.mesh.rank == 0 else x[::-1]
    y = da.zeros(a.shape)
    y += backwards
    assert_same(y, a[::-1])


@pytest.mark.host_only
@pytest.mark.parametrize(
    "source",
    [
        "x.cumsum(0)",
        "x.cumprod(0)",
        "np.divide.reduce(x)",
        "np.hypot.reduce(x[:, 1] * 1.5)",
        "np.multiply.at(x, [0, 0], 1e200)",
        "np.fft.fft(x)",
        "x.astype(int, 'F')",
        "np.concatenate([x, x], dtype='f')",
    ],
)
def test_all_ranks_raise_the_floating_point_error_that_one_meets(source):
    values = np.ones((6, 2))
    values[:2] = 1e308, 1e308
    values[1, 0] = 0
    x = rows(values)
    with np.errstate(all="raise"):
        for array in (values, x):
            with pytest.raises(FloatingPointError, match=r"^[a-z ]+ encountered in"):
                eval(source, {"np": np, "x": array})
    assert x[2:].sum() == 8


@pytest.mark.host_only
@pytest.mark.parametrize("layout", ["rows", "boxes"])
@pytest.mark.parametrize(
    "source",
    [
        "np.power(n, n, out=n.copy(), where=n != 2)",
        "np.power(n, n, dtype='i4')",
        "np.power.at(n.copy(), [0, 5], n[:2])",
        "np.power.reduce(n[:, 1])",
        "np.power.reduce(n, 1)",
        "np.power.reduce(n[0, ::-1], initial=2)",
        "np.power.accumulate(n, 1)",
        "np.power.reduceat(n, [0], 1)",
        "np.concatenate([s, s], dtype=float, casting='unsafe')",
        "s.astype(float, 'F')",
        "np.copyto(n * 1.0, s, 'unsafe', n != 2)",
        "np.copyto(n * 1.0, s[::-1], 'unsafe')",
        "np.strings.index(s, '1')",
        "np.strings.rindex(s, '1')",
    ],
)
def test_all_ranks_refuse_the_value_that_one_holds(source, layout):
    numbers, text = np.ones((6, 2), int), np.full((6, 2), "1")
    numbers[:2, 1], text[0, 0] = -1, "x"
    for n, s in ((numbers, text), (place(numbers, layout), place(text, layout))):
        with pytest.raises(ValueError, match=r"negative integer|not convert|not found"):
            eval(source, {"np": np, "n": n, "s": s})
    assert n.sum() == 8


def test_the_first_base_of_a_run_of_powers_may_be_negative():
    assert np.power.reduce(rows([-2, 1, 3], int)) == -8
    assert_same(np.power.accumulate(rows([-2, 1, 3], int)), np.array([-2, -2, -8]))


def test_a_mean_is_summed_in_the_dtype_of_its_output():
    x = rows([[2.0**24], [1], [1], [1]], "f4")
    assert x.mean(0, out=np.empty(1))[0] == 2**22 + 0.75


def test_a_fill_keeps_the_bits_of_a_nan():
    bits = np.array(0x7FA00001, "u4")
    assert_same(da.full(4, bits.view("f4")).view("u4"), np.full(4, bits))


@pytest.mark.host_only
def test_the_other_byte_order():
    values = np.arange(12.0).reshape(4, 3).astype(">f8")
    x = rows(values, ">f8")
    assert np.tril(x).dtype == np.tril(values).dtype
    assert np.linalg.norm(x[0], 0) == 2
    x[x < 5] = x.max()
    assert_same(x + 0, np.where(values < 5, 11, values))


def test_an_empty_rank_refuses_what_the_others_do():
    with pytest.raises(TypeError):
        rows([True], bool).var(mean=np.array([True]))
    x = rows([3], "m8[s]")
    with pytest.raises(TypeError):
        np.histogram(x, [0.5, 2.5], weights=x)
