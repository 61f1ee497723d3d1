"""Print what NumPy would, once, moving only the items that are shown."""

import builtins
from itertools import product
from typing import Any

import numpy as np

from distarray.core.array import DistArray
from distarray.core.construction import empty
from distarray.layout.grid import owned_layout
from distarray.runtime.mesh import DeviceMesh, default_mesh


class _Shown:
    """Stands in for an array, with the text that NumPy gives it."""

    def __init__(self, x: DistArray) -> None:
        options = np.get_printoptions()
        self._shape, self._scalar = x.shape, x._scalar
        self._summarised = x.size > options["threshold"]
        corners = _corners(x, options["edgeitems"]) if self._summarised else x
        self._items = corners.to_numpy(root=0)

    def _text(self, show: Any) -> str:
        if not self._summarised:
            return str(show(self._items[()] if self._scalar else self._items))
        with np.printoptions(threshold=0):
            text: str = show(self._items)
        return text.replace(f"shape={self._items.shape}", f"shape={self._shape}")

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)


def _corners(x: DistArray, edge: int) -> DistArray:
    """The leading and trailing items along each axis, on rank 0, and one between to elide."""
    shape = tuple([min(n, 2 * edge + 1) for n in x.shape])
    corners = empty(x._mesh, owned_layout(x._mesh._shape, shape, 0), x.dtype)
    corners[...] = np.zeros((), x.dtype)
    ends = [
        [(slice(edge),) * 2, (slice(edge + 1, None), slice(n - edge, None))]
        if n > 2 * edge
        else [(slice(None),) * 2]
        for n in x.shape
    ]
    for pairs in product(*ends):
        corners[tuple([here for here, _ in pairs])] = x[tuple([there for _, there in pairs])]
    return corners


def _prepared(value: Any, meshes: list[DeviceMesh]) -> Any:
    if isinstance(value, DistArray):
        meshes.append(value._mesh)
        return value if value._layout.replicated else _Shown(value)
    if type(value) is dict:
        return {key: _prepared(item, meshes) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_prepared(item, meshes) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([_prepared(item, meshes) for item in value])
    return value


def print(*values: Any, **options: Any) -> None:
    """As the built-in ``print``, but once, and with sharded arrays shown as NumPy would.

    Collective. Rank 0 of the arrays' mesh prints, or without arrays rank 0 of the default mesh.
    """
    meshes: list[DeviceMesh] = []
    shown = _prepared(values, meshes)
    tops = [mesh._parent[0] if mesh._parent else mesh for mesh in meshes] or [default_mesh()]
    if all(mesh.rank == 0 for mesh in tops):
        builtins.print(*shown, **{"flush": True, **options})
