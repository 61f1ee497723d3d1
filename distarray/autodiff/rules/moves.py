"""Changes of layout, whose pullback is the move back."""

from typing import Any

from distarray.arrays.construction import distribute
from distarray.autodiff.cotangents import is_partial
from distarray.autodiff.table import define
from distarray.autodiff.traced import redistribute


def moved_back(g: Any, home: Any) -> Any:
    """A partial cotangent waits for others, so that an all-gather's adjoint is a reduce-scatter."""
    if is_partial(g) and (home.mesh is None or g._mesh in (home.mesh, home.mesh.parent)):
        return g
    return home.place(g)


define(redistribute, "x placements mesh async_op", takes="terms", x=moved_back)
define(distribute, "array mesh placements", takes="terms", array=moved_back)
