import numpy as np
import pytest

import distarray as da
from distarray.primitives.factoring import tsqr
from tests.harness import Case, assert_same, cases, line, place, sample

TALL, Z = sample(40, 3), sample(11, 4, dtype=complex)
FEW = ["rows", "columns", "uneven", "grid"]


def factor(source, *arrays, **options):
    return Case(
        source, *arrays, **{"moves": 1, "small": True, "rtol": 1e-11, "layouts": FEW, **options}
    )


# The factors are compared as they are, so their signs are NumPy's on every layout.
@cases(
    factor("(np.linalg.qr(a), np.linalg.qr(a, 'r'), np.linalg.svd(a, False))", TALL, layouts=None),
    factor("(np.linalg.qr(a, 'complete'), np.linalg.qr(a, 'raw'), np.linalg.svd(a))", Z),
    factor("[np.linalg.qr(a, mode) for mode in ('reduced', 'r', 'raw')]", Z.T.copy()),
    factor("(np.linalg.svd(a), np.linalg.svd(a, False), np.linalg.svdvals(a))", TALL.T.copy()),
    factor("(np.linalg.qr(a), np.linalg.svd(a, False))", TALL.astype("f4"), rtol=1e-6),
    factor("np.linalg.qr(a)", np.eye(9, 3, dtype=int)),
    factor("np.linalg.qr(a)", sample(6, 5)),
    factor("(np.linalg.qr(a), np.linalg.svd(a), np.linalg.svd(a.T))", sample(5, 0)),
    factor(
        "np.linalg.svd(a)",
        np.where(np.arange(40)[:, None] == 39, np.nan, TALL),
        raises=np.linalg.LinAlgError,
    ),
)
def test_against_numpy(case):
    case.check()


def test_tree_of_several_levels(monkeypatch):
    monkeypatch.setattr(tsqr, "FAN_IN", 2)
    factor("np.linalg.qr(a)", TALL, layouts=["rows", "reversed", "uneven", "nested"]).check()


def test_only_triangles_move_and_q_is_orthonormal_however_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 4000), 20)
    x = place(a, "rows")
    with da.trace_communication() as trace:
        q, r = np.linalg.qr(x)
    assert trace.bytes_received <= line().size * r.nbytes
    assert (q.spec, r.placements) == (x.spec, (da.Replicate(),))
    assert_same(q.T @ q, np.eye(20))
    assert_same(q @ r, a)


def test_one_square_matrix_gathers_with_a_warning():
    with pytest.warns(da.GatherWarning, match="qr"):
        np.linalg.qr(place(sample(5, 5), "rows"))
