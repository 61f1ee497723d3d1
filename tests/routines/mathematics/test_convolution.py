import numpy as np
import pytest

from distarray.primitives.contracting import correlation
from tests.harness import Case, cases, check, line, sample

LONG = sample(400)
FEW = ["uneven", "reversed"]


def every_mode(a, b):
    return [
        f(a, b, mode) for f in (np.convolve, np.correlate) for mode in ("full", "same", "valid")
    ]


@pytest.mark.parametrize("lengths", [(9, 4), (4, 9), (3, 10), (6, 6), (5, 1), (2, 3)])
@pytest.mark.parametrize("in_panels", [False, True])
def test_of_any_lengths(lengths, in_panels, monkeypatch):
    if in_panels:
        monkeypatch.setattr(correlation, "SMALL_BLOCK", 0)
    a, b = (sample(n, dtype=complex, seed=k) for k, n in enumerate(lengths))
    check(every_mode, a, b, moves=0, small=True, layouts=FEW)


@cases(
    Case("(np.convolve(a, [1, 2, 3], 'same'), np.correlate([1, 0, 2], a))", LONG, moves=0.02),
    Case("np.convolve(a, b)", LONG, sample(5, dtype="i1"), moves=0.1),
    Case("np.convolve(a, [np.inf, 1, 1])", abs(LONG) + 1, moves=0.02, layouts=FEW),
    Case("np.convolve(a, a[:3])", sample(40, dtype=bool), moves=1, layouts=FEW),
    Case("np.convolve(a, a[:3])", sample(40, dtype="m8[s]"), moves=1, layouts=FEW),
    Case("np.convolve(a, 2)", LONG, moves=0, layouts=FEW),
    Case("np.convolve(a, [])", LONG, moves=0, layouts=FEW, raises=ValueError),
    Case("np.correlate(a, [1], 'all')", LONG, moves=0, layouts=FEW, raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("taps", [1, 4, 7])
def test_long_blocks_go_in_stretches_and_tiles(taps, monkeypatch):
    monkeypatch.setattr(correlation, "_LONG_BLOCK", 0)
    monkeypatch.setattr(type(line()._backend), "tile_elements", 1)
    check(every_mode, sample(1800), sample(taps, seed=1), moves=0.1, layouts=[*FEW, "rows"])
