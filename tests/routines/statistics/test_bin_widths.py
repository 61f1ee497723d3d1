import numpy as np
import pytest

from tests.harness import check, sample

SKEWED = np.random.default_rng(0).gamma(2, size=300)


@pytest.mark.parametrize(
    "rule", ["auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt", "?"]
)
def test_rules_choose_numpys_bins(rule):
    def edges(a, b):
        samples = [(a, None), (a, (1, 4)), (b, None), (a[:0], None), (b * 0, None)]
        return [np.histogram_bin_edges(x, rule, limits) for x, limits in samples]

    check(
        edges,
        SKEWED,
        sample(90, dtype="i1") * 3,
        moves=0,
        small=True,
        layouts=["nested"],
        raises=ValueError if rule == "?" else None,
    )
