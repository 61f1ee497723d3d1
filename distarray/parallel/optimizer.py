"""Optimisers whose state no two data-parallel ranks both hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.layout.box_layout import Layout
from distarray.layout.plans.cells import shared_layout
from distarray.nn import Module, Unallocated
from distarray.nn.parameters import fill
from distarray.primitives.movement.meshes import onto


def _check_rates(rule: Any, *names: str) -> None:
    for name in names:
        if not getattr(rule, name) >= 0:
            raise ValueError(f"{name} must not be negative, as it is in {rule}")


@dataclass
class SGD:
    """Gradient descent, perhaps with momentum, as ``torch.optim.SGD`` does it."""

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        _check_rates(self, "lr", "momentum", "weight_decay")
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum, and no dampening")

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays that are kept for each parameter."""
        return ("momentum_buffer",) if self.momentum else ()

    def update(self, value: Any, grad: Any, state: Mapping[str, Any], step: int) -> None:
        """Take step number `step`, counted from 1, in place on `value` and `state`."""
        if self.weight_decay:
            grad = grad + self.weight_decay * value
        if self.momentum:
            velocity = state["momentum_buffer"]
            velocity *= self.momentum
            velocity += grad if step == 1 else (1 - self.dampening) * grad
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        value -= self.lr * grad


@dataclass
class AdamW:
    """Adam with decoupled weight decay, as ``torch.optim.AdamW`` does it."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2

    def __post_init__(self) -> None:
        _check_rates(self, "lr", "eps", "weight_decay")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas must lie in [0, 1), not at {self.betas}")

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays that are kept for each parameter."""
        return "exp_avg", "exp_avg_sq"

    def update(self, value: Any, grad: Any, state: Mapping[str, Any], step: int) -> None:
        """Take step number `step`, counted from 1, in place on `value` and `state`."""
        first, second = self.betas
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean += (1 - first) * (grad - mean)
        square += (1 - second) * (grad * grad - square)
        spread = np.sqrt(square / (1 - second**step)) + self.eps
        value *= 1 - self.lr * self.weight_decay
        value -= self.lr / (1 - first**step) * mean / spread


def _state_site(parameter: DistArray, dp_dim: str | int) -> tuple[DeviceMesh, Layout]:
    """The parameter's boxes, each shared out among its replicas along `dp_dim`."""
    mesh: DeviceMesh = parameter.mesh.parent or parameter.mesh
    if dp_dim == "dp" and "dp" not in (mesh.names or ()):
        return parameter.mesh, parameter._layout.settled
    return mesh, shared_layout(onto(parameter, mesh)._layout.settled, mesh._dim(dp_dim))


def _by_name(parameters: Any) -> dict[str, Any]:
    if isinstance(parameters, Module):
        parameters = parameters.named_parameters()
    pairs = list(parameters.items() if isinstance(parameters, Mapping) else parameters)
    if not all([isinstance(pair, (tuple, list)) for pair in pairs]):
        raise TypeError("gradients are matched to parameters by name; pass named_parameters()")
    return dict(pairs)


class ShardedOptimizer:
    """Updates `named_parameters` in place by a `rule`, an `SGD` or an `AdamW`.

    A parameter's state is sharded as the parameter is, and further over the data-parallel
    dimension: `dp_dim` of its mesh, or of the mesh which that was taken from. Each rank updates its
    share and then all-gathers the result. To schedule the learning rate, set ``rule.lr``.
    """

    def __init__(
        self,
        named_parameters: Module | Mapping[str, Any] | Iterable[tuple[str, Any]],
        rule: SGD | AdamW,
        *,
        dp_dim: str | int = "dp",
    ) -> None:
        if not isinstance(rule, (SGD, AdamW)):
            raise TypeError(f"rule must be an instance such as SGD(lr) or AdamW(), not {rule!r}")
        self.rule = rule
        self._parameters = _by_name(named_parameters)
        first: dict[int, str] = {}
        for name, parameter in self._parameters.items():
            if isinstance(parameter, Unallocated):
                raise ValueError(f"{name} is unallocated; load the model before optimising it")
            if (other := first.setdefault(id(parameter), name)) != name:
                raise ValueError(f"{other} and {name} are one parameter; use named_parameters()")
        self._sites = {
            name: _state_site(parameter, dp_dim)
            for name, parameter in self._parameters.items()
            if isinstance(parameter, DistArray)
        }
        self._steps = dict.fromkeys(self._parameters, 0)
        self._state = {
            name: {slot: self._zeros(name) for slot in rule.slots} for name in self._parameters
        }

    def _zeros(self, name: str) -> Any:
        parameter, site = self._parameters[name], self._sites.get(name)
        if site is None:
            return np.zeros_like(parameter)
        return da.zeros(parameter.shape, parameter.dtype, mesh=site[0], placements=site[1])

    def _own_share(self, name: str, array: Any) -> Any:
        """`array`, laid out as the state of the parameter `name` is."""
        site = self._sites.get(name)
        if site is not None:
            return da.distribute(array, *site)
        return array.to_numpy() if isinstance(array, DistArray) else array

    def step(self, gradients: Mapping[str, Any]) -> None:
        """Update each parameter that has a gradient. Collective.

        Gradients may have any layout. One that is `Partial` over the data-parallel dimension, as
        `keep_partial` leaves it, is reduce-scattered, and so no rank receives all of it.
        """
        for name, grad in gradients.items():
            if name not in self._parameters:
                raise KeyError(f"{name!r} is not among the parameters {list(self._parameters)}")
            if grad.shape != self._parameters[name].shape:
                raise ValueError(
                    f"{name} has shape {self._parameters[name].shape}, "
                    f"but its gradient has {grad.shape}"
                )
        # In the parameters' order, which is the same on all ranks whatever the gradients' is.
        for name, parameter in self._parameters.items():
            if name in gradients:
                value, grad = (self._own_share(name, x) for x in (parameter, gradients[name]))
                self._steps[name] += 1
                self.rule.update(value, grad, self._state[name], self._steps[name])
                parameter[...] = value

    def state_dict(self) -> dict[str, dict[str, Any]]:
        """For each parameter its "step" and its state arrays, not copied. Fit for checkpoints."""
        return {name: {"step": self._steps[name], **own} for name, own in self._state.items()}

    def load_state_dict(self, state_dict: Mapping[str, Mapping[str, Any]]) -> None:
        """Copy in a `state_dict` of any layout and rank count. Collective."""

        def shapes(state: Mapping[str, Mapping[str, Any]]) -> set[tuple[str, str, Any]]:
            return {
                (name, key, np.shape(x)) for name, own in state.items() for key, x in own.items()
            }

        have, given = shapes(self.state_dict()), shapes(state_dict)
        if have != given:
            raise ValueError(
                f"load_state_dict: the state lacks {sorted(have - given)}, and the optimiser lacks "
                f"{sorted(given - have)}"
            )
        for name, own in self._state.items():
            self._steps[name] = int(state_dict[name]["step"])
            for slot, array in own.items():
                fill(array, state_dict[name][slot])
