"""Modules: trees of named parameters."""

import operator
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from distarray.nn.parameters import Unallocated, fill, is_parameter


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

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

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

    def _slots(self) -> Iterator[tuple[str, "Module", str, Any]]:
        """For each parameter: its dotted name, its module, its name there, and its value."""
        for prefix, module in self.named_modules():
            for name, value in module._attributes():
                if is_parameter(value):
                    yield _join(prefix, name), module, name, value

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        """Each parameter once, under the first of its dotted names."""
        first: dict[int, tuple[str, Any]] = {}
        for name, value in self.state_dict().items():
            first.setdefault(id(value), (name, value))
        return iter(first.values())

    def parameters(self) -> Iterator[Any]:
        """Each parameter once."""
        return (value for _, value in self.named_parameters())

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

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> None:
        """Add `module` at the end."""
        self[len(self)] = module

    def __setitem__(self, index: int, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, not {module!r}")
        setattr(self, str(index if index == len(self) else range(len(self))[index]), module)

    def __getitem__(self, index: int) -> Module:
        return list(self)[operator.index(index)]

    def __iter__(self) -> Iterator[Module]:
        return (child for name, child in self.named_children() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Sequential(ModuleList):
    """Modules of which each is applied to the output of the one before."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
