from tests.harness import Case, cases, sample

A, CUBE, LINE = sample(7, 5), sample(4, 4, 4, dtype="i2"), sample(6)
FEW = ("rows", "columns", "uneven", "grid")


@cases(
    Case("(a.diagonal(), np.diagonal(a, -3), np.diag(a, 1), a.diagonal(9))", A, moves=0),
    Case("(np.diagonal(a, 1, 2, 0), np.linalg.diagonal(a, offset=-1))", CUBE, moves=0),
    Case("np.diagonal(a)[0] = 1", A, moves=0, layouts=FEW, raises=ValueError),
    Case("np.diagonal(a, 0, 1, 1)", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("(a.trace(), np.trace(a, 1, 1, 2, float), np.linalg.trace(a))", CUBE, moves=0, small=True),
    Case("(np.trace(a), np.trace(a, -6), np.trace(a, 7))", A, moves=0, small=True),
    Case("(np.diag(a), np.diag(a, -2), np.diagflat(a.reshape(2, 3), 1))", LINE, moves=1),
    Case("np.fill_diagonal(a, 9); np.fill_diagonal(a[:, :2], [1, 2, 3], wrap=True)", A, moves=0),
    Case("b = a + 1; np.fill_diagonal(a.T, -2.5); np.fill_diagonal(a[2:], 3); b", A, moves=0),
    Case("np.fill_diagonal(a, b)", CUBE, LINE, moves=2),
    Case("np.fill_diagonal(a[1:], 0)", CUBE, moves=0, layouts=["rows"], raises=ValueError),
)
def test_against_numpy(case):
    case.check()
