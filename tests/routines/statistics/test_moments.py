import numpy as np

from tests.harness import Case, cases, sample

A, CUBE = sample(9, 7), sample(5, 4, 6, dtype="i2")


def average(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, **options})


@cases(
    average("(np.average(a), np.average(a, 0, returned=True), np.average(a, returned=True))", A),
    average("[np.average(a, k, b, True) for k in (None, 0, 1)]", A, abs(A) + 1),
    average("np.average(a, 0, b, True, keepdims=True)", A, np.arange(9), moves=1),
    average("np.average(a, (2, 0), np.arange(30, dtype='f4').reshape(6, 5))", CUBE),
    average("np.average(a, weights=[1, 2])", A, raises=TypeError),
    average("np.average(a, 0, [1, 2])", A, raises=ValueError),
    average(
        "np.average(a, 1, b)",
        A,
        np.where(np.arange(9)[:, None] == 8, 0, abs(A)),
        raises=ZeroDivisionError,
    ),
)
def test_against_numpy(case):
    case.check()
