from tests.harness import Case, cases, sample

A = sample(7, 5)


@cases(
    Case("(np.tril(a), np.triu(a, -2), np.tril(a > 0, 1), np.triu(a[None] / 0))", A, moves=0),
    Case("(np.tril(a), np.vander(a), np.vander(a, 3, True))", sample(6, dtype="i2"), moves=0),
    Case("np.vander(a)", A, moves=0, layouts=["rows"], raises=ValueError),
)
def test_against_numpy(case):
    case.check()
