import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, place, sample
from tests.reasons import SEVERAL

SQUARES, TALL = sample(8, 3, 3) + 9 * np.eye(3), sample(8, 4, 3)
POSITIVE = SQUARES @ SQUARES.mT
FEW = ["rows", "columns", "uneven", "grid"]


def stack(calls, *arrays, layouts=FEW, raises=None):
    source = ", ".join(f"np.linalg.{call}" for call in calls.split("; "))
    return Case(
        f"({source},)", *arrays, moves=SEVERAL(calls.count(";") + 2), layouts=layouts, raises=raises
    )


@cases(
    stack(
        "inv(a); det(a); slogdet(a); cholesky(a); cholesky(a, upper=True)", POSITIVE, layouts=None
    ),
    stack("solve(a, b); solve(a, b[0]); solve(a, b[0, 0]); solve(a[0], b)", SQUARES, POSITIVE),
    stack(
        "solve(a[:, None], b)", SQUARES, sample(4, 3, 2, dtype=complex), layouts=["grid", "boxes"]
    ),
    stack("qr(a); qr(a, 'r'); qr(a, 'complete'); qr(a, 'raw')", TALL.astype("f4")),
    stack("svd(a); svd(a, False); svdvals(a); pinv(a); matrix_rank(a); cond(a)", TALL),
    stack("pinv(a, b); matrix_rank(a, 9 * b); matrix_rank(a, rtol=b)", TALL, np.arange(8) / 8),
    stack("eigh(a); eigvalsh(a, 'U'); svd(a, hermitian=True); cond(a, 1)", SQUARES),
    stack("eig(a); eigvals(a)", POSITIVE),
    stack("eig(a); eigvals(a)", np.concatenate([POSITIVE[:7], np.eye(3)[None, [1, 2, 0]]])),
    stack("inv(a); det(a); eigvals(a)", sample(0, 3, 3), layouts=["rows"]),
    *[
        stack(call, TALL, layouts=["rows"], raises=np.linalg.LinAlgError)
        for call in ("inv(a)", "eig(a)", "qr(a[0, 0])")
    ],
    stack("det(a)", SQUARES.astype("f2"), layouts=["rows"], raises=TypeError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (np.linalg.inv, 0),
        (np.linalg.cholesky, -1),
        (np.linalg.svd, np.nan),
        (np.linalg.eig, np.inf),
    ],
)
def test_one_bad_matrix_raises_on_every_rank(function, bad):
    a = POSITIVE.copy()
    a[-1] = bad
    with pytest.raises(np.linalg.LinAlgError):
        function(place(a, "rows"))


def test_results_are_named_and_only_agreement_is_sent():
    x = place(POSITIVE, "rows")
    with da.trace_communication() as trace:
        assert np.linalg.eigh(x).eigenvalues.placements == x.placements
    assert trace.bytes_received <= 8


def test_eigenvalues_of_one_sharded_matrix_gather_with_a_warning():
    with pytest.warns(da.GatherWarning, match="eigvalsh"):
        values = np.linalg.eigvalsh(place(POSITIVE[0], "rows"))
    assert_same(values, np.linalg.eigvalsh(POSITIVE[0]))
