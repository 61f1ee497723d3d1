"""An optimiser whose state no two data-parallel ranks both hold."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.autodiff.cotangents import is_partial
from distarray.nn import Module, Unallocated
from distarray.nn.kernels import beside, wide_type
from distarray.nn.parameters import fill, holders
from distarray.parallel.gradients import add_over_ranks, imbalance, placed, square
from distarray.parallel.sharding import shared_site
from distarray.parallel.updates import SGD, AdamW, GroupSchedule
from distarray.primitives.movement.buckets import Move, move_together
from distarray.primitives.movement.meshes import common_mesh, onto
from distarray.supervision.solo import solo

Rule = SGD | AdamW

_MASTER = "master"
"""In the state of a narrow parameter that has taken a step: its value in float32."""

_GRADIENTS_DIFFER = (
    "the ranks passed different gradients for {!r}, which is one parameter. Shard the batch over "
    "the data-parallel ranks, or pass each rank's term as Partial: DistArray.from_local(term, "
    "mesh, [Partial(), ...])"
)
_RULES_DIFFER = "the ranks have different learning rates or other settings for {!r}"
_VALUES_DIFFER = (
    "the ranks have different values for {!r}, which is one parameter. Draw first values from the "
    "same seed on all ranks. To train a model on each rank, do so inside `with` a mesh of that "
    "rank alone"
)


class NonFiniteGradientError(da.DistArrayError, FloatingPointError):
    """A gradient holds NaN or infinity, so `ShardedOptimizer.step` has changed nothing.

    All ranks raise it, so a program may catch it and go on with the next batch.

    Examples
    --------
    >>> from distarray.parallel import SGD, NonFiniteGradientError, ShardedOptimizer
    >>> weight = da.ones(2)
    >>> try:
    ...     ShardedOptimizer({"w": weight}, SGD()).step({"w": da.full(2, np.nan)})
    ... except NonFiniteGradientError:
    ...     print(weight.tolist())
    [1.0, 1.0]
    """


def _by_name(parameters: Any) -> dict[str, Any]:
    if isinstance(parameters, Module):
        parameters = parameters._trainable()
    pairs = list(parameters.items() if isinstance(parameters, Mapping) else parameters)
    if not all([isinstance(pair, (tuple, list)) for pair in pairs]):
        raise TypeError("gradients are matched to parameters by name; pass named_parameters()")
    first: dict[int, str] = {}
    for name, parameter in pairs:
        if isinstance(parameter, Unallocated):
            raise ValueError(f"{name} is unallocated; load the model before optimising it")
        if (other := first.setdefault(id(parameter), name)) != name:
            raise ValueError(f"{other} and {name} are one parameter; use named_parameters()")
    return dict(pairs)


class ShardedOptimizer:
    """Updates parameters in place.

    A parameter's state is sharded as the parameter is, and further over the data-parallel
    dimension. Each rank updates its share, and the shares are all-gathered. Parameters of float16
    or bfloat16 get float32 state and a float32 master copy.

    Parameters
    ----------
    named_parameters : Module, mapping or iterable of (name, array)
        What to update; of a module, what is not frozen. Shard the model first.
    rule : SGD or AdamW
        To schedule the learning rate, set ``rule.lr``.
    dp_dim : str or int
        The data-parallel dimension of the parameters' mesh, or of the one it was taken from.
    groups : mapping of str to rule, optional
        Other rules, for the names that match these shell patterns. The first match counts. When
        ``rule.lr`` is changed, their learning rates change in proportion, unless they are set too.
    max_norm : float, optional
        Scale the gradients down so that the 2-norm of all together is at most this.

    Examples
    --------
    >>> from distarray import nn
    >>> from distarray.parallel import AdamW, ShardedOptimizer
    >>> layer = nn.Linear(3, 2)
    >>> optimizer = ShardedOptimizer(layer, AdamW(), groups={"bias": AdamW(weight_decay=0)})
    >>> optimizer.step({"weight": np.ones((2, 3)), "bias": np.ones(2)})
    """

    def __init__(
        self,
        named_parameters: Module | Mapping[str, Any] | Iterable[tuple[str, Any]],
        rule: Rule,
        *,
        dp_dim: str | int = "dp",
        groups: Mapping[str, Rule] | None = None,
        max_norm: float | None = None,
    ) -> None:
        self.rule, self.groups, self.max_norm = rule, dict(groups or {}), max_norm
        for each in (rule, *self.groups.values()):
            if not isinstance(each, (SGD, AdamW)):
                raise TypeError(
                    f"rule must be an instance such as SGD(lr) or AdamW(), not {each!r}"
                )
        if max_norm is not None and not max_norm > 0:
            raise ValueError(f"max_norm must be positive, not {max_norm}")
        self._parameters = parameters = _by_name(named_parameters)
        self._patterns: dict[str, str] = {}
        for pattern in self.groups:
            if not (names := [name for name in parameters if fnmatchcase(name, pattern)]):
                raise ValueError(f"{pattern!r} matches none of the parameters {list(parameters)}")
            self._patterns = dict.fromkeys(names, pattern) | self._patterns
        self._sites = {name: shared_site(x, dp_dim) for name, x in parameters.items()}
        self._steps = dict.fromkeys(parameters, 0)
        self._state = {
            name: {slot: self._zeros(name) for slot in self._rule(name).slots}
            for name in parameters
        }
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self._stale: set[str] = set()
        self._is_new = True
        self._schedule = GroupSchedule()
        self._schedule.follow(rule, self.groups.values())
        holders.add(self)

    def _replaced(self, old: Any, new: Any) -> None:
        if id(old) in self._names:
            self._stale.add(self._names[id(old)])
        self._stale.discard(self._names.get(id(new), ""))

    def _rule(self, name: str) -> Rule:
        return self.groups[self._patterns[name]] if name in self._patterns else self.rule

    def _zeros(self, name: str) -> Any:
        parameter, site = self._parameters[name], self._sites[name]
        dtype = wide_type(parameter.dtype)
        if site is None:
            return np.zeros_like(parameter, dtype)
        return da.zeros(parameter.shape, dtype, mesh=site[0], placements=site[1])

    def _check(self, gradients: Mapping[str, Any]) -> None:
        for name, grad in gradients.items():
            if name not in self._parameters:
                raise KeyError(f"{name!r} is not among the parameters {list(self._parameters)}")
            if grad.shape != self._parameters[name].shape:
                raise ValueError(
                    f"{name} has shape {self._parameters[name].shape}, "
                    f"but its gradient has {grad.shape}"
                )
            if name in self._stale:
                raise ValueError(
                    f"the model has had a new array for {name} since this optimiser was built, so "
                    "a step would not reach it; build the optimiser after parallelize_module, "
                    "shard_parameter and the like"
                )

    def _mesh(self, gradients: Iterable[Any]) -> DeviceMesh | None:
        """The ranks that take the step together. A plain model is one that all ranks have."""
        spread = [x for x in gradients if isinstance(x, DistArray)]
        meshes = [site[0] for site in self._sites.values() if site]
        meshes += [common_mesh(spread)] if spread else []
        if meshes:
            return max(meshes, key=lambda mesh: mesh.size)
        return None if solo.get() else da.default_mesh()

    def _inspect(self, gradients: Mapping[str, Any], shares: Mapping[str, Any]) -> Any:
        """Each gradient's norm. Raises if a step would part replicas."""
        mesh, terms = self._mesh(gradients.values()), []
        rules = self.rule, *self.groups.values()
        settings = {id(rule): imbalance(np.hstack(astuple(rule)), mesh) for rule in rules}
        for name, parameter in self._parameters.items():
            own, share = [0.0] * 4, shares.get(name)
            if share is not None:
                given = share if is_partial(gradients[name]) else gradients[name]
                own[:2] = square(share, mesh), imbalance(given, mesh)
            own[2] = settings[id(self._rule(name))]
            if self._is_new and not is_partial(parameter):
                own[3] = imbalance(parameter, mesh)
            terms.append(own)
        totals = add_over_ranks(terms, mesh)
        for name, (_, gradient, rule, value) in zip(self._parameters, totals):
            if gradient or rule or value:
                cause = _VALUES_DIFFER if value else _RULES_DIFFER if rule else _GRADIENTS_DIFFER
                raise da.MismatchError(cause.format(name))
        self._is_new = False
        return np.sqrt([row[0] for row in totals])

    def _check_finite(self, norms: Any, scale: float) -> None:
        """Raise if a step with gradients of these `norms`, times `scale`, would spoil the model."""
        for rule in self.rule, *self.groups.values():
            if not np.isfinite(np.hstack(astuple(rule))).all():
                raise ValueError(f"the settings of {rule} are not finite; the step was not taken")
        for (name, parameter), norm in zip(self._parameters.items(), norms.tolist()):
            rule, limits = (
                self._rule(name),
                np.finfo(np.result_type(wide_type(parameter.dtype), 1.0)),
            )
            # AdamW keeps the squares of the gradient.
            if not norm * scale < float(limits.max) ** (0.5 if isinstance(rule, AdamW) else 1):
                raise NonFiniteGradientError(
                    f"the gradient of {name!r} is not finite, or too large for {limits.dtype}: its "
                    f"norm is {norm}. The step was not taken, and the model is as it was"
                )

    def step(self, gradients: Mapping[str, Any]) -> float | None:
        """Update each parameter that has a gradient. Collective.

        Parameters
        ----------
        gradients : mapping of str to array
            In any layout. Those that are `Partial` over the data-parallel dimension are
            reduce-scattered in buckets. A plain one must be the same on all ranks.

        Returns
        -------
        float or None
            With `max_norm`, the norm of the gradients before clipping.

        Raises
        ------
        NonFiniteGradientError
            If a gradient holds NaN or infinity. Nothing is changed.
        MismatchError
            If replicas of a gradient differ between ranks. Nothing is changed.
        """
        self._check(gradients)
        # In the parameters' order, which is the same on all ranks whatever the gradients' is.
        names = [name for name in self._parameters if name in gradients]
        shares = placed([gradients[name] for name in names], [self._sites[name] for name in names])
        self._schedule.follow(self.rule, self.groups.values())
        norms = self._inspect(gradients, dict(zip(names, shares)))
        norm = math.hypot(*norms)
        scale = 1.0 if self.max_norm is None else min(1.0, self.max_norm / (norm + 1e-6))
        self._check_finite(norms, scale)
        targets, moves = [], []
        for name, grad in zip(names, shares):
            target, site = self._parameters[name], self._sites[name]
            target = target if site is None else onto(target, site[0])
            in_place = site is None or site[1] is target._layout
            value = target if in_place or site is None else target.redistribute(site[1])
            self._update(name, value, beside(grad, value) if site is None else grad, scale)
            if not in_place:
                targets.append(target)
                moves.append(Move(value, target._layout.reduced))
        for k, value in move_together(moves):
            targets[k][...] = value
        return None if self.max_norm is None else norm

    def _update(self, name: str, value: Any, grad: Any, scale: float) -> None:
        state, dtype, master = self._state[name], wide_type(value.dtype), value
        if dtype != value.dtype:
            master = value.astype(dtype)
            if _MASTER in state:
                # Where the parameter has been written to since, as by loading, that counts.
                kept = state[_MASTER]
                master = np.where(kept.astype(value.dtype) == value, kept, master)
            state[_MASTER] = master
        if wide_type(grad.dtype) != grad.dtype:
            grad = grad.astype(dtype)
        for slot in [slot for slot in self._rule(name).slots if slot not in state]:
            state[slot] = self._zeros(name)  # A schedule has turned momentum on.
        self._steps[name] += 1
        self._rule(name).update(
            master, grad * scale if scale < 1 else grad, state, self._steps[name]
        )
        if master is not value:
            value[...] = master

    def state_dict(self) -> dict[str, dict[str, Any]]:
        """For each parameter its "step" and its state arrays, not copied. Fit for checkpoints."""
        return {name: {"step": self._steps[name], **own} for name, own in self._state.items()}

    def load_state_dict(self, state_dict: Mapping[str, Mapping[str, Any]]) -> None:
        """Copy in a `state_dict` of any layout, dtype and rank count. Collective."""

        def shapes(state: Mapping[str, Mapping[str, Any]]) -> set[tuple[str, str, Any]]:
            found = {(name, k, np.shape(x)) for name, own in state.items() for k, x in own.items()}
            return found - {(name, _MASTER, x.shape) for name, x in self._parameters.items()}

        have, given = shapes(self.state_dict()), shapes(state_dict)
        if have != given:
            raise ValueError(
                f"load_state_dict: the state lacks {sorted(have - given)}, and the optimiser lacks "
                f"{sorted(given - have)}"
            )
        for name, own in self._state.items():
            saved, dtype = state_dict[name], self._parameters[name].dtype
            self._steps[name] = int(saved["step"])
            own.pop(_MASTER, None)
            if _MASTER in saved and wide_type(dtype) != dtype:
                own[_MASTER] = self._zeros(name)
            for slot, array in own.items():
                fill(array, saved[slot])
