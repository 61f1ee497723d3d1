"""Functions that look at shapes and dtypes alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.core.array import DistArray
from distarray.core.dispatch import map_nested
from distarray.core.operands import proxy
from distarray.core.registry import routine


def _on_proxies(function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(value: Any) -> Any:
        return proxy(value) if isinstance(value, DistArray) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: stand_in(value) for name, value in kwargs.items()}
        return function(*map_nested(stand_in, args), **keywords)

    return call


for _function in (
    np.can_cast,
    np.common_type,
    np.iscomplexobj,
    np.isrealobj,
    np.ndim,
    np.result_type,
    np.shape,
    np.size,
):
    routine(_function, metadata=True)(_on_proxies(_function))
