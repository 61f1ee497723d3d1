from itertools import product

import numpy as np
import pytest

import distarray as da
from distarray.layout.plans import panels
from tests.harness import Case, assert_same, cases, line, place, sample

A, B, V, CUBE = sample(7, 5), sample(5, 6), sample(5), sample(4, 7, 5)


def contraction(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 1, "small": True, **options})


@cases(
    contraction("a @ b", A, B),
    contraction("(a @ b, b @ a.T, b @ b)", A, V),
    contraction("a.T @ a", sample(40, 2), moves=0, layouts=["rows", "uneven", "grid"]),
    contraction("a @ b", CUBE, B),
    Case("a @ b", CUBE, sample(4, 5, 3), moves=1, layouts=["rows", "uneven", "boxes", "partial"]),
    contraction("a[:, None] @ b", sample(2, 3, 5), sample(4, 5, 2)),
    contraction("a @ b", sample(3, 5, dtype="i1"), sample(5, 2, dtype="i1")),
    contraction("a @ b", sample(3, 5, dtype=bool), sample(5, 2, dtype=bool)),
    contraction("a @ b", sample(3, 0), sample(0, 2)),
    contraction("a @ b", A, A, raises=ValueError),
    contraction("a @ 2", A, raises=ValueError),
    contraction("np.matmul(a, b, out=c)", A, B, sample(7, 6)),
    contraction("a @= b", A, sample(5, 5), moves=1),
    contraction("np.matmul(a, b, axes=[(1, 0), (1, 0), (1, 0)])", B, A),
    contraction(
        "(np.vecdot(a, a), np.vecdot(a, a, axis=0, keepdims=True))", sample(7, 5, dtype=complex)
    ),
    contraction("(np.matvec(a, b), np.vecmat(b, a.T))", A, V),
    contraction("(np.dot(a, b), a.dot(c), np.dot(c, c), np.dot(a, 2))", A, B, V),
    contraction("np.dot(a, b)", CUBE, sample(2, 5, 3)),
    contraction("np.dot(a, a)", A, raises=ValueError),
    contraction("(np.tensordot(a, b), np.tensordot(a, b, ([2, 1], [1, 0])))", CUBE, A),
    contraction("(np.tensordot(a, a, 0), np.tensordot(a, a, 1))", V),
    contraction("(np.einsum('ij,jk->ik', a, b), np.einsum('kj,ji', a, b, optimize=True))", A, B),
    contraction("(np.einsum('...j,j', a, b), np.einsum(a, [..., 0], b, [0], [...]))", CUBE, V),
    contraction("np.einsum('ij,jk,j->k', a, b, c)", A, B, V),
    contraction("np.einsum('...j,jk,lk,l', a, b, b, c, optimize=True)", A, B, V, moves=1),
    contraction("(np.einsum('ij->', a), np.einsum('ij,ij->j', a, a[:1]))", A),
    contraction("np.einsum('ii', a[:5])", A),
    Case("np.einsum('ij->ji', a)", A, moves=0),
    Case("np.einsum('ii->i', a[:5])", A, moves=0, layouts=["rows", "grid", "boxes", "reversed"]),
    contraction("np.einsum('ij,jk', a, a)", A, raises=ValueError),
    contraction("np.einsum('ijk', a)", A, raises=ValueError),
    contraction("(np.inner(a, a), np.inner(a, b), np.inner(b, b), np.inner(a, 2))", A, V),
    contraction("(np.vdot(a, a[::-1]), np.vdot(a, a.T))", sample(7, 5, dtype=complex), moves=2.8),
    contraction("np.vdot(a, b)", A, V, layouts=["rows"], raises=ValueError),
    contraction("np.linalg.tensordot(a, b, axes=1)", A, B, layouts=["rows", "grid"]),
    Case("np.einsum_path('ij,jk,k', a, b, b[0])", A, B, moves=0, layouts=["rows"]),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize(
    ("left", "right"), list(product([da.Shard(0), da.Shard(1), da.Replicate()], repeat=2)), ids=str
)
def test_small_matmul_in_all_pairs_of_layouts(left, right):
    a, b = sample(3, 5), sample(5, 2)
    assert_same(da.distribute(a, line(), [left]) @ da.distribute(b, line(), [right]), a @ b)


def test_a_small_matrix_times_long_rows_is_cut_along_those():
    a, b = sample(4, 4), sample(4, 6000)
    x, y = place(a, "rows"), place(b, "rows")
    with da.trace_communication() as trace:
        found = x @ y
    assert_same(found, a @ b)
    assert trace.bytes_received <= 0.3 * b.nbytes


def test_gram_matrix_is_one_all_reduce():
    x = da.distribute(sample(50, 4), line())
    with da.trace_communication() as trace:
        gram = x.T @ x
    assert gram.placements == (da.Replicate(),)
    assert [event.collective for event in trace.events] == ["all_reduce"] * (line().size > 1)
    assert_same(gram, np.asarray(x).T @ np.asarray(x))


@pytest.fixture
def narrow_panels(monkeypatch):
    monkeypatch.setattr(panels, "MIN_ELEMENTS", 1)
    monkeypatch.setattr(panels, "MIN_WIDTH", 1)
    panels.plan_panels.cache_clear()
    yield
    panels.plan_panels.cache_clear()


@cases(
    contraction("(a @ b, np.dot(a, b), np.einsum('ij,jk->ki', a, b))", sample(9, 8), sample(8, 7)),
    contraction("(a @ b, np.tensordot(b, a, (0, 2)), a @ b[:, 0])", CUBE, B),
)
def test_panel_by_panel(case, narrow_panels):
    case.check()


@cases(
    contraction("(a @ a.T, np.inner(a, a), a[:2] @ a[2:].T, a @ a[::-1].T)", sample(4, 24)),
    contraction("(a @ a.T, a.real @ a.imag.T, a @ a.conj().T)", sample(4, 24, dtype=complex)),
    contraction("(a @ a.T, a @ a, a.T @ a.T)", sample(6, 6)),
    contraction("np.tensordot(a, a, ([1, 2], [1, 2]))", sample(4, 5, 5)),
    contraction("np.tensordot(a, a, ([1, 2], [2, 1]))", sample(4, 5, 5)),
    contraction("np.einsum('ikl,klj->ji', a, a.transpose(1, 2, 0))", sample(4, 3, 8)),
)
def test_products_of_an_array_with_itself(case, narrow_panels):
    case.check()


def test_ranks_agree_on_whether_factors_are_one_array():
    a = sample(12, 1 << 14)
    x = place(a, "rows")
    assert_same((x.copy() if line().rank == 0 else x) @ x.T, a @ a.T)
    assert_same(x[1:] @ x[1:].T, a[1:] @ a[1:].T)
    assert_same(x[:, 1:] @ x[:, :-1].T, a[:, 1:] @ a[:, :-1].T)


def test_a_wide_matrix_times_its_transpose_moves_once():
    a = sample(12, 1 << 14)
    x = place(a, "rows")
    with da.trace_communication() as trace:
        product = x @ x.T
    assert sum(event.bytes_received for event in trace.events) <= 0.3 * a.nbytes
    assert product.placements == x.placements
    assert_same(product, a @ a.T)


@pytest.mark.parametrize("layouts", [("rows", "rows"), ("rows", "columns"), ("grid", "grid")])
def test_large_product_never_fetches_a_whole_operand(layouts):
    a, b = sample(512, 512), sample(512, 512, seed=1)
    x, y = map(place, (a, b), layouts)
    with da.trace_communication() as trace:
        product = x @ y
    share = b.nbytes / line().size
    assert all(event.bytes_received <= 1.05 * share for event in trace.events)
    assert product.local_nbytes <= 1.05 * share
    assert_same(product, a @ b)


def test_large_row_parallel_product_is_one_all_reduce_or_stays_partial():
    a = sample(512, 512)
    x, w = place(a, "columns"), place(a, "rows")
    with da.trace_communication() as trace:
        x @ w
    assert [event.collective for event in trace.events] == ["all_reduce"] * (line().size > 1)
    with da.keep_partial(), da.forbid_communication():
        product = x @ w
    assert product.placements == (da.Partial(),)
    assert_same(product, a @ a)


def test_a_gate_on_the_cut_axis_leaves_a_large_state_sharded():
    state, gate = sample(4, 64, 1024), sample(4, 4)
    found = np.tensordot(gate, place(state, "rows"), (1, 0))
    assert_same(found, np.tensordot(gate, state, (1, 0)))
    assert found.local_nbytes < 1.1 * state.nbytes / line().size
