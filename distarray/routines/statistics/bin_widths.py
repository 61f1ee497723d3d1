"""The named rules that choose a histogram's bins from statistics of the sample."""

from collections.abc import Callable
from math import ceil, log2, pi, sqrt
from typing import Any

import numpy as np

from distarray.supervision.callers import warn


def _freedman_diaconis(x: Any) -> float:
    upper, lower = np.asarray(np.percentile(x, [75, 25]))
    return float(2.0 * (upper - lower) * x.size ** (-1 / 3))


def _doane(x: Any, spread: float) -> float:
    n, deviation = x.size, x.std()
    if n < 3 or not deviation > 0:
        return 0
    skew = float((((x - x.mean()) / deviation) ** 3).mean())
    return spread / (1 + log2(n) + log2(1 + abs(skew) / sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))))


def _stone(x: Any, spread: float, limits: Any) -> float:
    """The width whose leave-one-out estimate of the squared error is least."""

    def risk(bins: int) -> float:
        shares = np.asarray(np.histogram(x, bins, limits)[0]) / x.size
        return float((2 - (x.size + 1) * shares.dot(shares)) / (spread / bins))

    most = max(100, int(sqrt(x.size)))
    best = min(range(1, most + 1), key=risk)
    if best == most:
        warn("The number of bins estimated may be suboptimal.", RuntimeWarning)
    return spread / best


def _distance(low: Any, high: Any) -> Any:
    """``high - low``, which integers of a fixed size might not hold."""
    return int(high) - int(low) if np.result_type(low, high).kind in "iu" else high - low


def estimate_bins(x: Any, rule: str, limits: Any) -> int:
    """How many equal bins `rule` gives the values of `x` within `limits` (None: all)."""
    if limits is not None:
        if limits[0] == limits[1]:
            limits = limits[0] - 0.5, limits[1] + 0.5
        x = x[(x >= limits[0]) & (x <= limits[1])]
    if not x.size:
        return 1
    extremes = np.asarray(x.min())[()], np.asarray(x.max())[()]
    n, spread, limits = x.size, _distance(*extremes), extremes if limits is None else limits
    if not spread:
        return 1
    rules: dict[str, Callable[[], float]] = {
        "sqrt": lambda: spread / np.sqrt(n),
        "sturges": lambda: spread / (np.log2(n) + 1),
        "rice": lambda: spread / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * sqrt(pi) / n) ** (1 / 3) * float(x.std()),
        "fd": lambda: _freedman_diaconis(x),
        "doane": lambda: _doane(x, spread),
        "stone": lambda: _stone(x, spread, limits),
        "auto": lambda: min(max(rules["fd"](), rules["sqrt"]() / 2), rules["sturges"]()),
    }
    width = rules[rule]()
    if not width:
        return 1
    count: int = ceil(_distance(*limits) / (max(width, 1) if x.dtype.kind in "iu" else width))
    return count
