"""Long vectors that are in order already, or nearly."""

import numpy as np
import pytest

import distarray as da
from distarray.layout.grid import SMALL_BLOCK
from tests.harness import assert_same, line, place

N = SMALL_BLOCK * line().size
LABELS = np.arange(N) // 7
VECTORS = {
    "labels": LABELS,
    "days": LABELS.astype("M8[D]"),
    "each block alone": np.arange(N) % SMALL_BLOCK,
    "one out of place": np.where(np.arange(N) == N - 5, 0, LABELS),
    "a NaN": np.where(np.arange(N) == 5, np.nan, LABELS),
}


def ordered(x):
    return (
        np.sort(x),
        np.sort(x, kind="stable"),
        np.argsort(x, kind="stable"),
        np.lexsort((x[::-1], x)),
        np.unique(x, return_index=True, return_inverse=True, return_counts=True),
    )


@pytest.mark.parametrize("layout", ["rows", "reversed", "uneven"])
@pytest.mark.parametrize("vector", VECTORS.values(), ids=VECTORS)
def test_against_numpy(vector, layout):
    x = place(vector, layout)
    found = ordered(x)
    x[...] = vector[0]
    assert_same(found, ordered(vector))


@pytest.mark.host_only
def test_only_the_ends_of_blocks_are_sent():
    x = place(LABELS, "rows")
    with da.trace_communication() as trace:
        np.sort(x), np.argsort(x)
    assert trace.bytes_received < 64 * line().size
