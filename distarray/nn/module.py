"""Modules: trees of named parameters."""

import operator
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple, Self, overload

from distarray.nn.parameters import Unallocated, fill, holders, initialized, is_parameter
from distarray.nn.stored import stored_state


class IncompatibleKeys(NamedTuple):
    """The names that only the module, and that only the loaded state, had."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of layers and models. Calling one calls its `forward`.

    Its attributes that are arrays are its parameters, and those that are modules its submodules,
    unless they are buffers or their names start with an underscore. An array that has several names
    is a tied parameter, and stays one when it is sharded or loaded.

    Examples
    --------
    >>> class Residual(da.nn.Module):
    ...     def __init__(self):
    ...         self.inner = da.nn.Linear(4, 4)
    ...
    ...     def forward(self, x):
    ...         return x + self.inner(x)
    >>> list(Residual().state_dict())
    ['inner.weight', 'inner.bias']
    """

    training = True
    """Set by `train` and `eval`. `Dropout` reads it."""
    _buffers: Mapping[str, bool] = MappingProxyType({})
    """The attributes that are buffers, and whether each is in the `state_dict`."""
    _frozen: frozenset[str] = frozenset()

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
        """For each parameter and buffer: its dotted name, module, name there, and value."""
        for prefix, module in self.named_modules():
            for name, value in module._attributes():
                if is_parameter(value):
                    yield _join(prefix, name), module, name, value

    def _named(self, buffers: bool, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        first: dict[int, tuple[str, Any]] = {}
        for name, module, own, value in self._slots():
            if (own in module._buffers) == buffers and (recurse or "." not in name):
                first.setdefault(id(value), (_join(prefix, name), value))
        return iter(first.values())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Each parameter once, under the first of its dotted names; or only the module's own."""
        return self._named(False, prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        """Each parameter once."""
        return (value for _, value in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Each buffer once, under the first of its dotted names; or only the module's own."""
        return self._named(True, prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Any]:
        """Each buffer once."""
        return (value for _, value in self.named_buffers(recurse=recurse))

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Make `name` an attribute that is state, but no parameter: it gets no gradient.

        Parameters
        ----------
        name : str
            Whatever array the attribute is later bound to is the buffer.
        tensor : array or None
            Its value.
        persistent : bool
            Whether it is in the `state_dict`.

        Examples
        --------
        >>> from distarray import nn
        >>> module = nn.Module()
        >>> module.register_buffer("mean", np.zeros(2))
        >>> list(module.state_dict()), list(module.parameters())
        (['mean'], [])
        """
        if not name or "." in name or name.startswith("_"):
            raise KeyError(f"a buffer's name has no dot and no leading underscore: got {name!r}")
        if tensor is not None and not is_parameter(tensor):
            raise TypeError(f"a buffer is an array or None, not {tensor!r}")
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def requires_grad_(self, requires_grad: bool = True, pattern: str = "*") -> Self:
        """Freeze parameters, or thaw them. A frozen one gets no gradient and no optimiser state.

        Parameters
        ----------
        requires_grad : bool
            False to freeze.
        pattern : str
            Which parameters of this module and those below it, as a shell pattern of dotted names.

        Examples
        --------
        >>> from distarray import nn
        >>> layer = nn.Linear(3, 2).requires_grad_(False, "bias")
        >>> list(nn.value_and_grad(layer, lambda: layer(np.ones(3)).sum())()[1])
        ['weight']
        """
        slots = list(self._slots())
        chosen = {id(value) for name, _, _, value in slots if fnmatchcase(name, pattern)}
        if not chosen and pattern != "*":
            raise ValueError(f"{pattern!r} matches none of {[name for name, *_ in slots]}")
        for _, module, name, value in slots:
            if id(value) in chosen:
                module._frozen = (
                    module._frozen - {name} if requires_grad else module._frozen | {name}
                )
        return self

    def _trainable(self) -> dict[str, Any]:
        """The `named_parameters` that are floats, and are frozen under none of their names."""
        frozen = {id(value) for _, module, name, value in self._slots() if name in module._frozen}
        named = self.named_parameters()
        return {n: x for n, x in named if id(x) not in frozen and x.dtype.kind not in "biu"}

    def state_dict(self) -> dict[str, Any]:
        """The parameters and buffers themselves, not copies, under all of their dotted names."""
        return {name: x for name, module, own, x in self._slots() if module._buffers.get(own, True)}

    def replace_parameters(self, replacements: Mapping[str, Any]) -> None:
        """Rebind parameters, given by dotted name, under all the names that they are tied to."""
        state = {name: value for name, _, _, value in self._slots()}
        new = {id(state[name]): value for name, value in replacements.items()}
        for _, module, name, value in list(self._slots()):
            if id(value) in new:
                setattr(module, name, new[id(value)])

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | str | os.PathLike[str], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters, which keep their layouts and dtypes. Collective.

        A value is a distributed array, or anything with a `shape` that takes slices, such as a
        memory map or an HDF5 dataset: of that, each rank reads only its own part. So it does if
        `state_dict` is the path of a safetensors file, or of an index of them. One name of a tied
        parameter is enough. Names and shapes are checked before anything is written.
        """
        if isinstance(state_dict, (str, os.PathLike)):
            state_dict = stored_state(os.fspath(state_dict), self.state_dict().values())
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

    def initialize(self) -> Self:
        """Give `Unallocated` parameters their first values. Sends nothing.

        A rank allocates only its own shards. The values are those that the layers would have drawn
        outside `unallocated`, whatever the layouts.

        Examples
        --------
        >>> from distarray import nn
        >>> with nn.unallocated():
        ...     layer = nn.Linear(3, 2)
        >>> layer.initialize().weight.shape
        (2, 3)
        """
        waiting = {n: x for n, x in self.named_parameters() if isinstance(x, Unallocated)}
        self.replace_parameters(initialized(waiting))
        return self

    def __repr__(self) -> str:
        shapes = [f"{name}={p.shape}" for name, p in self._attributes() if is_parameter(p)]
        children = "".join(f"\n{name}: {child!r}" for name, child in self.named_children())
        return f"{type(self).__name__}({', '.join(shapes)}){textwrap.indent(children, '  ')}"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class ModuleList(Module):
    """Submodules named "0", "1" and so on.

    Parameters
    ----------
    modules : iterable of Module, optional
        The first ones.

    Examples
    --------
    >>> layers = da.nn.ModuleList(da.nn.Linear(2, 2, bias=False) for _ in range(2))
    >>> list(layers.state_dict())
    ['0.weight', '1.weight']
    """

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

    Parameters
    ----------
    *modules : Module
        The steps, in order.

    Examples
    --------
    >>> model = da.nn.Sequential(da.nn.Linear(4, 8), da.nn.ReLU(), da.nn.Linear(8, 2))
    >>> model(da.ones((6, 4))).shape
    (6, 2)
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
