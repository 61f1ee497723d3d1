import numpy as np

from tests.harness import Case, cases, sample

A, V, POINTS = sample(5, 5), sample(5), sample(8, 3)
FEW = ["rows", "columns", "grid", "partial"]


def product(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 2, "small": True, "layouts": FEW, **options})


@cases(
    product("(np.linalg.matmul(a, b), np.linalg.vecdot(a, b), np.linalg.outer(b, b))", A, V),
    product("np.linalg.outer(a, b)", A, V, layouts=["rows"], raises=ValueError),
    Case("np.cross(a, b)", POINTS, sample(8, 3, dtype=int), moves=1),
    Case("np.cross(a, [1, 2, 3], axisc=0)", POINTS, moves=0, layouts=["rows"]),
    product("(np.linalg.cross(a.T, a[::-1].T, axis=0), np.cross(a[0], a[1]))", POINTS),
    # From version 2.5 on, NumPy refuses vectors of two elements.
    product(
        "(np.cross(a[:, :2], a[::-1, 1:]), np.cross(a, a[:, 1:]))", POINTS, may_raise=ValueError
    ),
    product("np.cross(a[0, :2], a[1, :2])", POINTS, may_raise=ValueError),
    product("np.linalg.cross(a, a)", A, layouts=["rows"], raises=ValueError),
    product("[np.linalg.matrix_power(a, n) for n in (0, 1, 2, 5, -2)]", A, rtol=1e-10),
    product("[np.linalg.matrix_power(a, n) for n in (0, 3)]", sample(4, 3, 3, dtype=int)),
    product("np.linalg.matrix_power(a, 0.5)", A, layouts=["rows"], raises=TypeError),
    product(
        "(np.linalg.multi_dot([a, a, b]), np.linalg.multi_dot([b, a, a[:, :2], a[:2], b]))", A, V
    ),
    product("np.linalg.multi_dot([a, a], out=b)", A, A),
    product("np.linalg.multi_dot([a, b, a])", A, V, layouts=["rows"], raises=np.linalg.LinAlgError),
    product("np.linalg.tensorinv(a, 1)", sample(6, 2, 3), rtol=1e-10),
    product("np.linalg.tensorsolve(a, b, axes=(0, 1))", sample(2, 3, 6), sample(6), rtol=1e-10),
)
def test_against_numpy(case):
    case.check()
