"""``numpy.testing``, whose assertions here take distributed arrays too.

They gather their arguments, under ``config.gather_limit``, and so fail on all ranks alike.
"""

from collections.abc import Callable as _Callable
from functools import wraps as _wraps
from typing import Any as _Any

import numpy as _np

from distarray.arrays.nests import map_nested as _map_nested
from distarray.arrays.operands import plain_value as _plain_value

_COMPARISONS = ("_equal", "_allclose", "_less", "_ulp", "_nulp", "_compare")
"""How the names end of the assertions that compare values; others pass their arguments on."""


def _plain(value: _Any) -> _Any:
    if isinstance(value, dict):
        return {key: _map_nested(_plain, item) for key, item in value.items()}
    return _plain_value(value)


def _gathering(assertion: _Callable[..., _Any]) -> _Callable[..., _Any]:
    @_wraps(assertion)
    def on_plain_arrays(*args: _Any, **kwargs: _Any) -> _Any:
        __tracebackhide__ = True
        return assertion(*_map_nested(_plain, args), **_plain(kwargs))

    return on_plain_arrays


def __getattr__(name: str) -> _Any:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'distarray.testing' has no attribute {name!r}")
    value = getattr(_np.testing, name)
    return _gathering(value) if name.startswith("assert") and name.endswith(_COMPARISONS) else value


def __dir__() -> list[str]:
    return sorted(_np.testing.__all__)
