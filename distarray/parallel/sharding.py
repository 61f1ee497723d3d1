"""Sharding without a plan: one parameter, all over the data-parallel ranks, or an output."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.arrays.nests import map_some
from distarray.autodiff.tape import innermost
from distarray.layout.plans.cells import leading_grid, shared_layout
from distarray.nn import Linear, Module, Unallocated
from distarray.nn.kernels import round_last
from distarray.parallel.gradients import Site
from distarray.primitives.movement.meshes import onto

M = TypeVar("M", bound=Module)


def placed_along(x: Any, mesh: DeviceMesh, placement: Any) -> Any:
    """`x` with `placement` along the one dimension of `mesh`, and as it was along any others."""
    top, (dim,) = mesh._parent or (mesh, (0,))
    value = innermost(x)
    if not isinstance(value, DistArray) or (x._layout.replicated and x.mesh not in (mesh, top)):
        return da.distribute(x, mesh, placement)
    if x.mesh == mesh:
        return x if x.placements == (placement,) else x.redistribute(placement)
    if (x.mesh.parent or x.mesh)._transport is not top._transport:
        raise da.MeshError(
            f"an input that is sharded over {x.mesh!r} cannot meet parameters on {mesh!r}; "
            "distribute it over their mesh, or over the one which that was taken from"
        )
    layout = onto(value, top)._layout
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
    """Replace a parameter by a distributed one.

    Each rank keeps its part of its own copy and nothing is sent, unless `root` is given or the
    values are sharded.

    Parameters
    ----------
    module : Module
        Its parameters that are tied to this one stay tied.
    name : str
        The parameter's, which may be dotted.
    placements : placement, sequence of them, or a spec
        How it is cut.
    mesh : DeviceMesh, optional
        By default the parameter's own, else `default_mesh`.
    root : int, optional
        The rank whose values count.

    Examples
    --------
    >>> layer = da.nn.Linear(4, 6)
    >>> da.parallel.shard_parameter(layer, "weight", da.Shard(0))
    >>> layer.weight.placements
    (Shard(0),)
    """
    state = module.state_dict()
    if name not in state:
        raise AttributeError(
            f"{type(module).__name__} has no parameter {name!r} to shard, only {list(state)}"
        )
    mesh = mesh or getattr(state[name], "mesh", None) or da.default_mesh()
    module.replace_parameters({name: sharded(state[name], mesh, placements, root)})


def shared_site(parameter: Any, dp_dim: str | int) -> Site | None:
    """The parameter's boxes, each shared out among its replicas along `dp_dim`."""
    if not isinstance(parameter, DistArray):
        return None
    mesh: DeviceMesh = parameter.mesh.parent or parameter.mesh
    if dp_dim == "dp" and "dp" not in (mesh.names or ()):
        return parameter.mesh, parameter._layout.reduced
    return mesh, shared_layout(onto(parameter, mesh)._layout.reduced, mesh._dim(dp_dim))


def fully_shard(module: M, mesh: DeviceMesh) -> M:
    """Shard every parameter of `module` over the data-parallel ranks too, and return the module.

    A layer then gathers its own parameters for as long as it runs, in the forward and again in the
    backward pass, and reduce-scatters their gradients. Call it after `parallelize_module`. Each
    rank keeps a part of what it has, so nothing is sent.

    Parameters
    ----------
    module : Module
        Its parameters may be plain, unallocated, or sharded over a sub-mesh of `mesh`.
    mesh : DeviceMesh
        It has a dimension named "dp", over which the batch is to be sharded.

    Examples
    --------
    >>> from distarray import nn
    >>> from distarray.parallel import fully_shard
    >>> layer = fully_shard(nn.Linear(4, 8), da.DeviceMesh((-1,), "dp"))
    >>> layer.weight.mesh.names
    ('dp',)
    """
    if "dp" not in (mesh.names or ()):
        raise da.MeshError(f"fully_shard needs a mesh with a dimension named 'dp', not {mesh!r}")
    mesh, made = mesh.parent or mesh, {}
    for name, parameter in module.named_parameters():
        own = getattr(parameter, "mesh", None)
        if own is not None and (own.parent or own) != mesh:
            raise da.MeshError(f"{name} lies on {own!r}, which was not taken from {mesh!r}")
        placements = [da.Replicate()] * mesh.ndim if own is None else parameter.spec
        outline = da.empty(parameter.shape, bool, mesh=own or mesh, placements=placements)
        made[name] = sharded(
            parameter, mesh, shared_layout(onto(outline, mesh)._layout, mesh._dim("dp"))
        )
    module.replace_parameters(made)
    return module


class ModuleResharder(Module):
    """`original_module`, followed by a reshard of its output. See `reshard_output`.

    Parameters
    ----------
    original_module : Module
        The module that is run.
    placements : placement, sequence of them, or a spec
        Those of the output.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.

    Examples
    --------
    >>> layer = da.parallel.ModuleResharder(da.nn.ReLU(), da.Replicate())
    >>> layer(da.ones(4)).placements
    (Replicate(),)
    """

    def __init__(
        self, original_module: Module, placements: Any, *, use_local_output: bool = False
    ) -> None:
        self.original_module = original_module
        self.placements = placements
        self.use_local_output = use_local_output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        layer = partial(self.original_module, *args, **kwargs)
        each_array = partial(map_some, lambda x: hasattr(x, "placements"))
        place = partial(each_array, lambda x: x.redistribute(self.placements))
        if isinstance(self.original_module, Linear):
            output = round_last(layer, place)
        else:
            with da.keep_partial():
                output = layer()
            output = place(output)
        return each_array(lambda x: x.to_local(), output) if self.use_local_output else output


def reshard_output(
    module: Module, placements: Any, *, use_local_output: bool = False
) -> ModuleResharder:
    """`module`, with its output redistributed.

    The module runs inside `keep_partial`, so a last sum that is wanted sharded costs one reduce-
    scatter. In a tuple or list each distributed array is resharded; plain outputs pass unchanged.

    Parameters
    ----------
    module : Module
        The module that is run.
    placements : placement, sequence of them, or a spec
        Those of the output.
    use_local_output : bool
        Whether the output is this rank's block as a plain array.

    Examples
    --------
    >>> da.parallel.reshard_output(da.nn.ReLU(), da.Shard(1))(da.ones((4, 4))).placements
    (Shard(1),)
    """
    return ModuleResharder(module, placements, use_local_output=use_local_output)
