"""The tensors of a safetensors file as a state dict that reads only what is sliced from it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from distarray.io.safetensors import describe_all, describe_all_together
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


def stored_state(path: str, parameters: Iterable[Any]) -> dict[str, Any]:
    """By name, the tensors of a ``.safetensors`` file or of a ``.safetensors.index.json``.

    The ranks that hold `parameters` make sure that they all see the same files.
    """
    meshes = [mesh for x in parameters if (mesh := getattr(x, "mesh", None)) is not None]
    mesh = max(meshes, key=lambda mesh: mesh.size, default=None)
    sources = describe_all(path) if mesh is None else describe_all_together(path, mesh)
    return {name: _Stored(source) for name, source in sources.items()}
