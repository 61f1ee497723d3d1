import numpy as np

import distarray as da
from tests.harness import assert_same, line, sample

A = sample(300 * line().size, 130)


def chain(u):
    return 1 - 0.25 * (u[:-2] + u[2:] + u[1:-1] + u[:-2]) / 2


def test_a_chain_of_operators_allocates_once(allocations):
    x = da.distribute(A)
    allocations.clear()
    result = chain(x)
    assert len(allocations) == 1
    assert_same((result, x), (chain(A), A))


class Keeper:
    """Keeps what is added to it, and hands the first such thing back ever after."""

    __array_ufunc__ = None

    def __init__(self):
        self.kept = []

    def __radd__(self, other):
        self.kept.append(other)
        return self.kept[0]


def reachable_values(a):
    named = a + 1
    first = named * 2
    second = (walrus := a + 2) * 3
    boxed = np.empty(1, object)
    boxed[0] = a + 3
    third = (boxed * 2)[0]
    keeper, totals = Keeper(), []
    for _ in range(2):
        totals.append(a * 2 + keeper + 5)
    for operand in (Keeper(), keeper.kept[0]):
        totals.append(a * 3 + operand)
    widened = (a > 0) * 1 + 0.5
    return [named, first, walrus, second, boxed[0], third, *keeper.kept, *totals, widened]


def test_an_array_that_can_still_be_reached_is_never_overwritten():
    assert_same(reachable_values(da.distribute(A)), reachable_values(A))
