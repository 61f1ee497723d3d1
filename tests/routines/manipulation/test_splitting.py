from tests.harness import Case, cases, sample

CUBE = sample(6, 4, 2)


@cases(
    Case("(np.split(a, 3), np.array_split(a, 3, -2), np.split(a, [1, -2, 9]))", CUBE, moves=0),
    Case("(np.vsplit(a, 2), np.hsplit(a, [1]), np.dsplit(a, 2), np.unstack(a))", CUBE, moves=0),
    Case("(np.hsplit(a, 2), np.unstack(a))", sample(4), moves=0, small=True),
    Case("np.split(a, 4)", CUBE, moves=0, layouts=["rows"], raises=ValueError),
    Case("np.array_split(a, 0)", CUBE, moves=0, layouts=["rows"], raises=ValueError),
    Case("np.vsplit(a, 2)", sample(4), moves=0, layouts=["rows"], raises=ValueError),
)
def test_against_numpy(case):
    case.check()
