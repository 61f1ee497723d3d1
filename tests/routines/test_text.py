from tests.harness import Case, cases, sample


@cases(
    Case(
        "(np.array2string(a, 40, separator=';'), np.array_str(a, None, 1))", sample(5, 4), moves=2
    ),
    Case(
        "(np.array_repr(a), np.array_str(a), np.array2string(a[:9, :9], threshold=5, edgeitems=1))",
        sample(60, 50),
        moves=0.2,
    ),
)
def test_against_numpy(case):
    case.check()
