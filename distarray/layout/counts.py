"""How many elements a call of one of NumPy's creation functions asks for."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np


def _volume(shape: Any) -> Any:
    return prod(map(int, shape)) if np.iterable(shape) else shape


def _steps(start: Any = 0, stop: Any = None, step: Any = None, *_: Any, **__: Any) -> Any:
    return (start if stop is None else stop - start) / (1 if step is None else step)


def _points(start: Any, stop: Any, num: Any = 50, *_: Any, **__: Any) -> Any:
    return num * max(getattr(start, "size", 1), getattr(stop, "size", 1))


def _rectangle(N: Any, M: Any = None, *_: Any, **__: Any) -> Any:
    return int(N) * int(N if M is None else M)


def _like(a: Any = None, *_: Any, shape: Any = None, prototype: Any = None, **__: Any) -> Any:
    return np.size(prototype if a is None else a) if shape is None else _volume(shape)


COUNTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["zeros", "ones", "empty", "full"], lambda shape, *_, **__: _volume(shape)),
    **dict.fromkeys(["zeros_like", "ones_like", "empty_like", "full_like"], _like),
    **dict.fromkeys(["linspace", "logspace", "geomspace"], _points),
    **dict.fromkeys(
        ["bartlett", "blackman", "hamming", "hanning", "kaiser"], lambda M, *_, **__: M
    ),
    "arange": _steps,
    "eye": _rectangle,
    "tri": _rectangle,
    **dict.fromkeys(
        ["tril_indices", "triu_indices"], lambda n, k=0, m=None, **_: _rectangle(n, m) // 2
    ),
    "identity": lambda n, *_, **__: _rectangle(n),
    "indices": lambda dimensions, dtype=0, sparse=False: 0 if sparse else _volume(dimensions),
    "fromfunction": lambda function, shape, **_: _volume(shape),
    "meshgrid": lambda *xi, sparse=False, **_: 0 if sparse else prod(map(np.size, xi)),
}
"""How many elements each function is asked for."""


def grid_count(key: Any) -> Any:
    """How many elements ``np.mgrid[key]`` has."""
    items = key if isinstance(key, tuple) else (key,)
    return len(items) * prod(map(_length, items))


def _length(key: slice) -> Any:
    return (
        abs(key.step) if np.iscomplexobj(key.step) else _steps(key.start or 0, key.stop, key.step)
    )
