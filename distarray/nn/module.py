"""Modules: trees of named parameters."""

import operator
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple, Self, overload

from distarray.nn.parameters import Unallocated, fill, holders, is_parameter


class IncompatibleKeys(NamedTuple):
    """The names that only the module, and that only the loaded state, had."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of layers and models. Calling one calls its `forward`.

    Its attributes that are arrays are its parameters, and those that are modules its submodules,
    unless their names start with an underscore. An array that has several names is a tied
    parameter, and stays one when it is sharded or loaded.
    """

    training = True
    """Set by `train` and `eval`, for a model's own use. No layer of this package reads it."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if old is not value and is_parameter(old) and not name.startswith("_"):
            for holder in holders:
                holder._replaced(old, value)
        super().__setattr__(name, value)

    def _attributes(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if not name.startswith("_")]

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """The direct submodules."""
        return (pair for pair in self._attributes() if isinstance(pair[1], Module))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module, named `prefix`, and all below it, under each of their dotted names."""
        yield prefix, self
        for name, child in self.named_children():
            yield from child.named_modules(_join(prefix, name))

    def children(self) -> Iterator["Module"]:
        """Each direct submodule once."""
        return iter({id(child): child for _, child in self.named_children()}.values())

    def modules(self) -> Iterator["Module"]:
        """This module and each one below it, once."""
        return iter({id(module): module for _, module in self.named_modules()}.values())

    def add_module(self, name: str, module: "Module") -> None:
        """Make `module` the submodule `name`."""
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, not {module!r}")
        if not name or "." in name or name.startswith("_"):
            raise KeyError(f"a submodule's name has no dot and no leading underscore: got {name!r}")
        setattr(self, name, module)

    def get_submodule(self, target: str) -> "Module":
        """The module with the dotted name `target`."""
        modules = dict(self.named_modules())
        if target not in modules:
            raise AttributeError(
                f"{type(self).__name__} has no submodule {target!r}, only {list(modules)[1:]}"
            )
        return modules[target]

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and all below it."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``."""
        return self.train(False)

    def _slots(self) -> Iterator[tuple[str, "Module", str, Any]]:
        """For each parameter: its dotted name, its module, its name there, and its value."""
        for prefix, module in self.named_modules():
            for name, value in module._attributes():
                if is_parameter(value):
                    yield _join(prefix, name), module, name, value

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Each parameter once, under the first of its dotted names; or only the module's own."""
        first: dict[int, tuple[str, Any]] = {}
        for name, value in self.state_dict().items():
            if recurse or "." not in name:
                first.setdefault(id(value), (_join(prefix, name), value))
        return iter(first.values())

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        """Each parameter once."""
        return (value for _, value in self.named_parameters(recurse=recurse))

    def state_dict(self) -> dict[str, Any]:
        """The parameters themselves, not copies, under all of their dotted names."""
        return {name: value for name, _, _, value in self._slots()}

    def replace_parameters(self, replacements: Mapping[str, Any]) -> None:
        """Rebind parameters, given by dotted name, under all the names that they are tied to."""
        state = self.state_dict()
        new = {id(state[name]): value for name, value in replacements.items()}
        for _, module, name, value in list(self._slots()):
            if id(value) in new:
                setattr(module, name, new[id(value)])

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters, which keep their layouts and dtypes. Collective.

        A value is a distributed array, or anything with a `shape` that takes slices, such as a
        memory map or an HDF5 dataset: of that, each rank reads only its own part. One name of a
        tied parameter is enough. Names and shapes are checked before anything is written.
        """
        own = self.state_dict()
        given = {id(own[name]): name for name in state_dict if name in own}
        keys = IncompatibleKeys(
            [name for name, parameter in own.items() if id(parameter) not in given],
            [name for name in state_dict if name not in own],
        )
        if strict and any(keys):
            raise ValueError(
                f"load_state_dict: the state lacks {keys.missing_keys}, and the module lacks "
                f"{keys.unexpected_keys}; pass strict=False to load the rest"
            )
        values = {name: state_dict[name] for name in given.values()}
        misfits = [
            f"{name} has shape {own[name].shape}, not {tuple(value.shape)}"
            for name, value in values.items()
            if tuple(value.shape) != own[name].shape
        ]
        if misfits:
            raise ValueError(f"load_state_dict: {'; '.join(misfits)}")
        allocated = {n: own[n].allocate() for n in values if isinstance(own[n], Unallocated)}
        for name, value in values.items():
            fill(allocated.get(name, own[name]), value)
        self.replace_parameters(allocated)
        return keys

    def __repr__(self) -> str:
        shapes = [f"{name}={p.shape}" for name, p in self._attributes() if is_parameter(p)]
        children = "".join(f"\n{name}: {child!r}" for name, child in self.named_children())
        return f"{type(self).__name__}({', '.join(shapes)}){textwrap.indent(children, '  ')}"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class ModuleList(Module):
    """Submodules named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def append(self, module: Module) -> Self:
        """Add `module` at the end."""
        name = next(name for name in map(str, count(len(self))) if name not in vars(self))
        self.add_module(name, module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add `modules` at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(list(self.named_children())[operator.index(index)][0], module)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "ModuleList": ...
    def __getitem__(self, index: int | slice) -> Module:
        return self._slice(index) if isinstance(index, slice) else list(self)[index]

    def _slice(self, index: slice) -> "ModuleList":
        return ModuleList(list(self)[index])

    def __iter__(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Sequential(ModuleList):
    """Modules of which each is applied to the output of the one before.

    A single mapping gives them names. A slice shares its modules, and keeps their names.
    """

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            super().__init__(modules)

    def _slice(self, index: slice) -> "Sequential":
        return Sequential(dict(list(self.named_children())[index]))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
