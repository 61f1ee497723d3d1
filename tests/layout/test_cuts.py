"""A few cuts are worked on as Python's integers and many as arrays, with the same results."""

import numpy as np
import pytest

from distarray.layout import cuts as module
from distarray.layout.cuts import Cuts


def facts(edges):
    a, b = Cuts(*edges[:2].tolist()), Cuts(*edges[2:])
    tidy = a.canonical
    return (
        *(list(tidy), tidy.total, tidy.longest, a.ascending, a[-1], list(tidy.divided(2))),
        *(tidy.shared_with(b.canonical, offset) for offset in (0, -2)),
        (a == b, hash(a) == hash(Cuts(*edges[:2]))),
    )


@pytest.mark.parametrize("count", [1, 2, 4])
def test_few_cuts_and_many_agree(count, monkeypatch):
    samples = np.random.default_rng(count).integers(0, 6, (200, 4, count))
    as_integers = list(map(facts, samples))
    monkeypatch.setattr(module, "FEW", 0)
    assert list(map(facts, samples)) == as_integers
