"""The tensors of a safetensors file as a state dict that reads only what is sliced from it."""

from typing import Any

import numpy as np

from distarray.io.safetensors import describe_all
from distarray.io.sources import Selected, Source


class _Stored:
    def __init__(self, source: Source) -> None:
        self._source, self.shape = source, source.shape

    def __getitem__(self, index: Any) -> Any:
        part = Selected(self._source, index)
        values = np.empty(part.shape, part.dtype)
        if values.size:
            part.read(tuple(map(range, part.shape)), values)
        return values


def stored_state(path: str) -> dict[str, Any]:
    """By name, the tensors of a ``.safetensors`` file or of a ``.safetensors.index.json``."""
    return {name: _Stored(source) for name, source in describe_all(path).items()}
