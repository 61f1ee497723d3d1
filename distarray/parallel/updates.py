"""The rules by which an optimiser updates a parameter."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def _check_rates(rule: Any, *names: str) -> None:
    for name in names:
        if not getattr(rule, name) >= 0:
            raise ValueError(f"{name} must not be negative, as it is in {rule}")


@dataclass
class SGD:
    """Gradient descent, perhaps with momentum, as ``torch.optim.SGD`` does it.

    Parameters
    ----------
    lr : float
        The learning rate.
    momentum, dampening : float
        The share of the old velocity that is kept, and of the gradient that is left out.
    weight_decay : float
        This multiple of a parameter is added to its gradient.
    nesterov : bool
        Whether momentum is Nesterov's.

    Examples
    --------
    >>> weight = da.ones(2)
    >>> optimizer = da.parallel.ShardedOptimizer({"w": weight}, da.parallel.SGD(lr=0.5))
    >>> _ = optimizer.step({"w": da.ones(2)})
    >>> weight.tolist()
    [0.5, 0.5]
    """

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
    """Adam with decoupled weight decay, as ``torch.optim.AdamW`` does it.

    Parameters
    ----------
    lr : float
        The learning rate.
    betas : (float, float)
        How slowly the means of the gradient and of its square forget.
    eps : float
        It is added to the denominator.
    weight_decay : float
        Each step shrinks a parameter by the share ``lr * weight_decay``.

    Examples
    --------
    >>> optimizer = da.parallel.ShardedOptimizer({"w": da.ones(2)}, da.parallel.AdamW(lr=0.1))
    >>> _ = optimizer.step({"w": da.ones(2)})
    """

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


class GroupSchedule:
    """Keeps the learning rates of parameter groups in proportion to that of the main rule."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[SGD | AdamW, float, float | None]] = {}
        """For each group's rule: the rate that it was left with, and its share of the main one."""
        self._main: float | None = None

    def follow(self, main: SGD | AdamW, groups: Iterable[SGD | AdamW]) -> None:
        """Bring the rates of `groups` up to date. One that the program has set stays."""
        for rule in [rule for rule in groups if rule is not main]:
            _, last, share = self._known.get(id(rule), (rule, None, None))
            if rule.lr == last and share is not None:
                rule.lr = last if main.lr == self._main else main.lr * share
            elif main.lr:
                share = rule.lr / main.lr
            elif rule.lr:
                share = None  # There is no proportion to zero.
            elif share is None:
                share = 1.0
            self._known[id(rule)] = rule, rule.lr, share
        self._main = main.lr
