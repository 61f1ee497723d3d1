"""`fuse`: defer within one function, whatever the settings say."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from distarray.graph.queue import synchronize
from distarray.primitives.mapping.arithmetic import fusing
from distarray.settings import mode

P = ParamSpec("P")
R = TypeVar("R")


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Defer the elementwise work in `function` even if ``config.defer`` is off.

    Parameters
    ----------
    function
        Any function. It runs as ordinary Python, and so do those that it calls.

    Returns
    -------
    callable
        The same function. When it returns, all deferred work has been done.

    Examples
    --------
    >>> distance = da.fuse(lambda a, b: ((a - b) ** 2).sum())
    >>> float(distance(da.ones(4), da.zeros(4)))
    4.0
    """
    if not callable(function):
        raise TypeError(f"fuse decorates a function, not {type(function).__name__!r}")

    @wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        if fusing.get():
            return function(*args, **kwargs)
        synchronize()
        try:
            with mode(fusing, True):
                return function(*args, **kwargs)
        finally:
            synchronize()

    return fused
