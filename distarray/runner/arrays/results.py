"""SciPy's functions under ``config.small_bytes``."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from distarray.arrays import small


def following_policy(ours: Callable[..., Any], scipys: Any) -> Callable[..., Any]:
    """`ours`, which stands for `scipys`, with small results made plain."""

    @wraps(scipys)
    def function(*args: Any, **kwargs: Any) -> Any:
        return small.shrunk(ours(*args, **kwargs), [args, *kwargs.values()])

    function.__module__ = ours.__module__
    return function
