"""``numpy.random`` for distributed arrays.

Values depend on the seed alone, not on rank count or layout, and without a seed all ranks share
one. docs/random.md says which values are NumPy's own.
"""

from typing import Any as _Any

from numpy.random import BitGenerator

from distarray.routines.random.generator import Generator, default_rng
from distarray.routines.random.legacy import FUNCTIONS as _FUNCTIONS
from distarray.routines.random.legacy import RandomState
from distarray.routines.random.seeding import MT19937, PCG64, PCG64DXSM, SFC64, Philox, SeedSequence

__all__ = [
    "MT19937",
    "PCG64",
    "PCG64DXSM",
    "SFC64",
    "BitGenerator",
    "Generator",
    "Philox",
    "RandomState",
    "SeedSequence",
    "default_rng",
]
__all__ += list(_FUNCTIONS)


def __getattr__(name: str) -> _Any:
    """Nothing falls through to NumPy, whose hidden state differs from rank to rank."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _FUNCTIONS[name]


def __dir__() -> list[str]:
    return sorted(__all__)
