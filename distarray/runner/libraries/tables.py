"""pandas, which takes only NumPy's own arrays for masks."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.runner import step


def _adapt(common: Any) -> None:
    def plain_key(original: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        """Every key of a frame or a series, and of their indexers, passes through here."""
        key = original(key, *args, **kwargs)
        return np.asarray(key) if type(key) is DistArray else key

    step.replace(common, "apply_if_callable", plain_key)


ADAPTERS = {"pandas.core.common": _adapt}
