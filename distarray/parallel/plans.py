"""Apply a plan, which maps patterns of module names to styles."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from distarray import DeviceMesh, LayoutError, MeshError, Replicate
from distarray.nn import Module
from distarray.parallel.sharding import sharded
from distarray.parallel.styles import ParallelStyle

M = TypeVar("M", bound=Module)

_BLOCK_NUMBER = re.compile(r"\b\d+(?=\.)")


def parallelize_module(
    module: M, mesh: DeviceMesh, plan: ParallelStyle | Mapping[str, ParallelStyle]
) -> M:
    """Shard `module` in place over `mesh` as `plan` says, and return it.

    Plain parameters that no style cuts become replicated. They must be the same on all ranks: each
    keeps its part, and nothing is sent. After an error the module is unchanged.

    Parameters
    ----------
    module : Module
        The model.
    mesh : DeviceMesh
        It has one dimension, or one named "tp".
    plan : mapping of patterns to styles, or a style
        A pattern is a dotted name with shell wildcards between the dots, such as
        ``"layers.*.mlp.up"``. A bare style is for `module` itself.

    Examples
    --------
    >>> from distarray.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
    >>> mlp = da.nn.Sequential(da.nn.Linear(4, 16), da.nn.ReLU(), da.nn.Linear(16, 4))
    >>> plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    >>> parallelize_module(mlp, da.default_mesh(), plan)(np.ones((2, 4))).shape
    (2, 4)
    """
    mesh = _tensor_mesh(mesh)
    styled = _match(module, {"": plan} if isinstance(plan, ParallelStyle) else plan)
    layouts = _layouts(styled, mesh)
    made = {}
    for name, parameter in module.named_parameters():
        if id(parameter) in layouts:
            made[name] = sharded(parameter, mesh, layouts[id(parameter)][1])
        elif getattr(parameter, "mesh", None) is None:
            made[name] = sharded(parameter, mesh, Replicate())
    module.replace_parameters(made)
    for _, layer, style in styled:
        vars(layer)["forward"] = partial(style.run, layer.forward, mesh)
    return module


def _tensor_mesh(mesh: DeviceMesh) -> DeviceMesh:
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"parallelize_module needs a DeviceMesh, not {mesh!r}")
    if mesh.ndim > 1 and "tp" not in (mesh.names or ()):
        raise MeshError(
            f"parallelize_module needs one dimension of {mesh!r}: pass a sub-mesh, or name one 'tp'"
        )
    return mesh if mesh.ndim == 1 else mesh["tp"]


def _matches(name: str, pattern: str) -> bool:
    if not name:
        return not pattern
    words, wanted = name.split("."), pattern.split(".")
    return len(words) == len(wanted) and all(map(fnmatchcase, words, wanted))


def _listing(modules: Mapping[str, Module], kinds: tuple[type[Module], ...] = (Module,)) -> str:
    """The modules of these `kinds`, with the numbers of repeated blocks folded into a wildcard."""
    described = (
        f"{_BLOCK_NUMBER.sub('*', name)!r} ({type(module).__name__})"
        for name, module in modules.items()
        if isinstance(module, kinds)
    )
    return ", ".join(dict.fromkeys(described)) or "none"


def _match(
    root: Module, plan: Mapping[str, ParallelStyle]
) -> list[tuple[str, Module, ParallelStyle]]:
    """Each module that the plan names, once, with its name and style."""
    modules = dict(root.named_modules())
    found: dict[int, tuple[str, Module, ParallelStyle]] = {}
    for pattern, style in plan.items():
        if not isinstance(style, ParallelStyle):
            raise TypeError(f"the plan maps {pattern!r} to {style!r}, which is no style instance")
        names = [name for name in modules if _matches(name, pattern)]
        if not names:
            raise ValueError(f"{pattern!r} matches no module; there are {_listing(modules)}")
        for name in names:
            module = modules[name]
            if not isinstance(module, style.kinds):
                raise TypeError(
                    f"{type(style).__name__} cannot shard {name!r}, a {type(module).__name__}; "
                    f"the modules that it can are {_listing(modules, style.kinds)}"
                )
            if "forward" in vars(module):
                raise ValueError(f"{name!r} has been parallelized already")
            other = found.setdefault(id(module), (name, module, style))[2]
            if other != style:
                raise ValueError(f"the plan gives {name!r} two styles: {other} and {style}")
    return list(found.values())


def _layouts(
    styled: list[tuple[str, Module, ParallelStyle]], mesh: DeviceMesh
) -> dict[int, tuple[str, Any]]:
    """By the id of each parameter that a style cuts: its layer's name, and its layout."""
    layouts: dict[int, tuple[str, Any]] = {}
    for name, module, style in styled:
        try:
            asked = style.layouts(module, mesh)
        except LayoutError as error:
            raise LayoutError(f"{style} cannot shard {name!r}: {error}") from None
        state = module.state_dict()
        for key, layout in asked.items():
            other, other_layout = layouts.setdefault(id(state[key]), (name, layout))
            if other_layout != layout:
                raise LayoutError(
                    f"{other!r} and {name!r} share a {key}, which their styles cut differently"
                )
    return layouts
