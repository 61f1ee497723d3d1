"""Styles that cut no parameter, and only move what goes into a module or comes out of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from distarray import DeviceMesh
from distarray.nn import Module
from distarray.parallel.sharding import placed_along
from distarray.parallel.styles import ParallelStyle, check_placement, from_block


def _listed(placements: Any) -> list[Any]:
    return list(placements) if isinstance(placements, (tuple, list)) else [placements]


def _check(name: str, given: Any, desired: Any) -> None:
    for placement in (*_listed(given), *_listed(desired)):
        check_placement(f"each of {name} and desired_{name}", placement)
    if None not in (given, desired) and len(_listed(given)) != len(_listed(desired)):
        raise ValueError(f"{name} and desired_{name} differ in length: {given} and {desired}")


def _moved(x: Any, mesh: DeviceMesh, given: Any, desired: Any, local: bool) -> Any:
    if x is None or (given is None and desired is None):
        return x
    x = from_block(x, mesh, given)
    x = x if desired is None else placed_along(x, mesh, desired)
    return x.to_local() if local else x


def _all_moved(
    values: Any, mesh: DeviceMesh, given: Any, desired: Any, local: bool, what: str
) -> list[Any]:
    if given is None and desired is None:
        return list(values)
    count = len(_listed(desired if given is None else given))
    if count != len(values):
        raise ValueError(f"the style has {count} layouts for {len(values)} {what}; None skips one")
    pairs = zip(*[[None] * count if each is None else _listed(each) for each in (given, desired)])
    return [_moved(x, mesh, have, want, local) for x, (have, want) in zip(values, pairs)]


@dataclass(frozen=True, kw_only=True)
class PrepareModuleInput(ParallelStyle):
    """Move the arguments of any module before it runs, as to gather once for several layers.

    Parameters
    ----------
    input_layouts : placement, or tuple with a placement or None for each positional argument
        Along the tensor-parallel mesh. A plain argument that has one is this rank's block.
    desired_input_layouts : the same
        Where the module wants them.
    input_kwarg_layouts, desired_input_kwarg_layouts : mapping of str to placement
        The same for keyword arguments.
    use_local_output : bool
        Give the module this rank's plain blocks.
    output_layouts : None
        Refused; see `PrepareModuleOutput`.

    Examples
    --------
    >>> from distarray import nn
    >>> from distarray.parallel import PrepareModuleInput, parallelize_module
    >>> style = PrepareModuleInput(desired_input_layouts=da.Replicate())
    >>> parallelize_module(nn.ReLU(), da.default_mesh(), style)(da.ones(4)).placements
    (Replicate(),)
    """

    kinds = (Module,)

    desired_input_layouts: Any = None
    input_kwarg_layouts: Mapping[str, Any] = field(default_factory=dict)
    desired_input_kwarg_layouts: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check("input_layouts", self.input_layouts, self.desired_input_layouts)
        named = [*self.input_kwarg_layouts.values(), *self.desired_input_kwarg_layouts.values()]
        _check("input_kwarg_layouts", named, None)
        if self.output_layouts is not None:
            raise TypeError("PrepareModuleInput takes no output_layouts; see PrepareModuleOutput")

    def run(self, forward: Callable[..., Any], mesh: DeviceMesh, *args: Any, **kwargs: Any) -> Any:
        given, desired = self.input_layouts, self.desired_input_layouts
        local = self.use_local_output
        moved = _all_moved(args, mesh, given, desired, local, "positional arguments")
        given, desired = self.input_kwarg_layouts, self.desired_input_kwarg_layouts
        named = {k: _moved(x, mesh, given.get(k), desired.get(k), local) for k, x in kwargs.items()}
        return forward(*moved, **named)


@dataclass(frozen=True, kw_only=True)
class PrepareModuleOutput(ParallelStyle):
    """Move the result of any module, or each of a tuple of results.

    Parameters
    ----------
    output_layouts : placement, or tuple with a placement or None for each result
        Along the tensor-parallel mesh. A plain result that has one is this rank's block.
    desired_output_layouts : the same
        Where they are to go.
    use_local_output : bool
        Return this rank's plain blocks.
    input_layouts : None
        Refused; see `PrepareModuleInput`.

    Examples
    --------
    >>> from distarray import nn
    >>> from distarray.parallel import PrepareModuleOutput, parallelize_module
    >>> style = PrepareModuleOutput(desired_output_layouts=da.Replicate())
    >>> parallelize_module(nn.ReLU(), da.default_mesh(), style)(da.ones(4)).placements
    (Replicate(),)
    """

    kinds = (Module,)

    desired_output_layouts: Any = None

    def __post_init__(self) -> None:
        _check("output_layouts", self.output_layouts, self.desired_output_layouts)
        if self.input_layouts is not None:
            raise TypeError("PrepareModuleOutput takes no input_layouts; see PrepareModuleInput")

    def run(self, forward: Callable[..., Any], mesh: DeviceMesh, *args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        layouts = self.output_layouts, self.desired_output_layouts
        moved = _all_moved(_listed(output), mesh, *layouts, self.use_local_output, "results")
        return type(output)(moved) if type(output) in (tuple, list) else moved[0]
