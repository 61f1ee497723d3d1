"""``numpy.random`` for distributed arrays."""

from typing import Any

import numpy as np

from distarray.routines.random.generator import Generator, default_rng

__all__ = ["Generator", "default_rng"]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(np.random, name)
