"""Print what NumPy would, once, moving only the items that are shown."""

import builtins
from typing import Any

from distarray.arrays.array import DistArray
from distarray.comm.mesh import DeviceMesh, default_mesh
from distarray.routines.text import Excerpt


def _prepared(value: Any, meshes: list[DeviceMesh]) -> Any:
    if isinstance(value, DistArray):
        meshes.append(value._mesh)
        return value if value._layout.replicated else Excerpt(value, root=0)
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

    Parameters
    ----------
    *values
        What to print.
    **options
        ``sep``, ``end``, ``file`` and ``flush``, as for the built-in.

    Examples
    --------
    >>> import io
    >>> da.print("x =", da.arange(4), file=io.StringIO())
    """
    meshes: list[DeviceMesh] = []
    shown = _prepared(values, meshes)
    tops = [mesh.parent or mesh for mesh in meshes] or [default_mesh()]
    if all(mesh.rank == 0 for mesh in tops):
        builtins.print(*shown, **{"flush": True, **options})
