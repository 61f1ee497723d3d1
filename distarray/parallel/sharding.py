"""Sharding by hand: one parameter, or the output of one module."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.layout.plans.cells import leading_grid
from distarray.nn import Linear, Module, Unallocated
from distarray.nn.kernels import round_last
from distarray.primitives.movement.meshes import onto


def placed_along(x: Any, mesh: DeviceMesh, placement: Any) -> Any:
    """`x` with `placement` along the one dimension of `mesh`, and as it was along any others."""
    top, (dim,) = mesh._parent or (mesh, (0,))
    if not isinstance(x, DistArray) or (x._layout.replicated and x.mesh not in (mesh, top)):
        return da.distribute(x, mesh, placement)
    if x.mesh == mesh:
        return x if x.placements == (placement,) else x.redistribute(placement)
    if (x.mesh.parent or x.mesh)._transport is not top._transport:
        raise da.MeshError(
            f"an input that is sharded over {x.mesh!r} cannot meet parameters on {mesh!r}; "
            "distribute it over their mesh, or over the one which that was taken from"
        )
    layout = onto(x, top)._layout
    current = layout.placements or leading_grid(layout, x.ndim - 1).placements
    wanted = (*current[:dim], placement, *current[dim + 1 :])
    return x if (x.mesh, x.placements) == (top, wanted) else x.redistribute(wanted, mesh=top)


def sharded(parameter: Any, mesh: DeviceMesh, placements: Any, root: int | None = None) -> Any:
    """A distributed copy of `parameter`. An unallocated one stays so, and records the layout."""
    if not isinstance(parameter, Unallocated):
        return da.distribute(parameter, mesh, placements, root=root)
    spec = da.empty(parameter.shape, bool, mesh=mesh, placements=placements).spec
    return replace(parameter, mesh=mesh, spec=spec)


def shard_parameter(
    module: Module,
    name: str,
    placements: Any,
    *,
    mesh: DeviceMesh | None = None,
    root: int | None = None,
) -> None:
    """Replace the parameter `name` by one that is distributed by `placements` or a spec.

    The name may be dotted, and parameters of `module` that are tied to it stay tied. `mesh`
    defaults to the parameter's own, else the default mesh. Each rank keeps its part of its own copy
    and nothing is sent, unless `root` names the rank whose values count, or they are sharded.
    """
    state = module.state_dict()
    if name not in state:
        raise AttributeError(
            f"{type(module).__name__} has no parameter {name!r} to shard, only {list(state)}"
        )
    mesh = mesh or getattr(state[name], "mesh", None) or da.default_mesh()
    module.replace_parameters({name: sharded(state[name], mesh, placements, root)})


class ModuleResharder(Module):
    """`original_module`, followed by a reshard of its output. See `reshard_output`."""

    def __init__(
        self, original_module: Module, placements: Any, *, use_local_output: bool = False
    ) -> None:
        self.original_module = original_module
        self.placements = placements
        self.use_local_output = use_local_output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        layer = partial(self.original_module, *args, **kwargs)
        place = partial(_each_array, lambda x: x.redistribute(self.placements))
        if isinstance(self.original_module, Linear):
            output = round_last(layer, place)
        else:
            with da.keep_partial():
                output = layer()
            output = place(output)
        return _each_array(lambda x: x.to_local(), output) if self.use_local_output else output


def _each_array(change: Callable[[Any], Any], output: Any) -> Any:
    if type(output) in (tuple, list):
        return type(output)([_each_array(change, item) for item in output])
    return change(output) if hasattr(output, "placements") else output


def reshard_output(
    module: Module, placements: Any, *, use_local_output: bool = False
) -> ModuleResharder:
    """`module`, with its output redistributed by `placements` or a spec.

    The module runs inside `keep_partial`, so a last sum that is wanted sharded costs one
    reduce-scatter. With `use_local_output` the result is this rank's plain block. In a tuple or
    list each distributed array is resharded; plain outputs pass unchanged.
    """
    return ModuleResharder(module, placements, use_local_output=use_local_output)
