"""Gradients with respect to a module's parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import leaves, map_some
from distarray.autodiff.aliases import Withdrawals, stand_in
from distarray.autodiff.keeping import checksum, is_sharded
from distarray.autodiff.tape import Tape, Variable, is_array, refuse
from distarray.autodiff.transforms import Differentiation
from distarray.backends.host import HOST
from distarray.comm.mesh import DeviceMesh
from distarray.errors import MismatchError
from distarray.nn.module import Module
from distarray.nn.parameters import Unallocated

_OTHER_NAME = (
    "this uses a parameter that was taken from its module before value_and_grad ran, or a view of "
    "one, and would give it no gradient. Take it from the module inside the function, as by "
    "calling parameters() there"
)


class _Batch:
    """The plain and replicated arrays that meet a distributed model, which all ranks must share."""

    def __init__(self, tape: Tape, mesh: DeviceMesh) -> None:
        self._tape, self._mesh = tape, mesh
        self._checksum: int | None = None
        tape.observers.append(self.observe)
        tape.compares_constants = True

    def observe(self, things: Sequence[Any]) -> None:
        for x in things:
            is_whole = is_array(x) and not isinstance(x, Variable) and not is_sharded(x)
            if is_whole and id(x) not in self._tape.frozen:
                self._checksum = checksum(x, self._checksum or 0)

    def compare(self) -> None:
        """Raise on all ranks if they differ. One small all-reduce, if there were such arrays."""
        self._tape.observers.remove(self.observe)
        if self._checksum is None:
            return
        extremes = np.array([self._checksum, -self._checksum], np.int64)
        self._mesh._transport.all_reduce(extremes, "max", HOST)
        if extremes[0] != -extremes[1]:
            raise MismatchError(
                "the ranks gave one model different batches. A plain array is the whole batch, and "
                "must be the same on all ranks. If each rank has its own rows, pass "
                "DistArray.from_local(rows, mesh, [Shard(0), ...])"
            )


def _watch_batch(tape: Tape, parameters: Mapping[str, Any]) -> _Batch | None:
    meshes = [x.mesh for x in parameters.values() if isinstance(x, DistArray) and x.mesh.size > 1]
    return _Batch(tape, max(meshes, key=lambda mesh: mesh.size)) if meshes else None


def _check_submodules(module: Module) -> None:
    """Refuse layers in a plain container, which would never be trained."""
    known = set(map(id, module.modules()))
    for owner in module.modules():
        for name, value in owner._attributes():
            if any([isinstance(x, Module) and id(x) not in known for x in leaves(value)]):
                refuse(
                    f"the modules in {type(owner).__name__}.{name} would get no gradient. Keep "
                    "them in an nn.ModuleList, or hide them with a leading underscore"
                )


class _TracedModule:
    """A module whose trainable parameters are traced arrays, until `restore`."""

    def __init__(self, module: Module, run: Differentiation) -> None:
        self._module, self._run = module, run
        self.trainable = module._trainable()
        self._slots = list(module._slots())
        for name, _, _, x in self._slots:
            if isinstance(x, Unallocated):
                raise ValueError(f"{name} is unallocated; load or initialize the model first")
            run.tape.frozen.add(id(x))
        self.traced = {id(x): run.input(stand_in(x)) for x in self.trainable.values()}
        self._nodes = {key: x._node for key, x in self.traced.items()}
        self.withdrawals = Withdrawals(_OTHER_NAME)
        self.rebound: dict[str, tuple[Module, str]] = {}
        """The parameters' names that the function has bound to other arrays."""
        run.tape.observers.append(self.withdrawals.check)
        for _, owner, name, x in self._slots:
            vars(owner)[name] = self.traced.get(id(x), x)

    def restore(self) -> None:
        """Give the module ordinary arrays again. Those that are new are state, and not trained."""
        self.withdrawals.restore()
        for dotted, owner, name, x in self._slots:
            if vars(owner).get(name) is self.traced.get(id(x), x):
                vars(owner)[name] = x
            elif id(x) in self.traced:
                self.rebound[dotted] = owner, name
        old = {(id(owner), name) for _, owner, name, _ in self._slots}
        for owner in self._module.modules():
            for name, x in owner._attributes():
                if isinstance(x, Variable):
                    vars(owner)[name] = self._run.output(x)
                if is_array(x) and (id(owner), name) not in old and name not in owner._buffers:
                    owner._buffers = {**owner._buffers, name: False}

    def keep_writes(self) -> None:
        """Pass on to the parameters what the function has written to them."""
        for x in self.trainable.values():
            if (traced := self.traced[id(x)])._node is not self._nodes[id(x)]:
                x[...] = traced._value

    def named(self, gradients: Sequence[Any]) -> dict[str, Any]:
        """`gradients` by name, but for attributes that have turned out to be state."""
        found, unused = dict(zip(self.trainable, gradients)), self._run.unused
        for dotted, (owner, name) in self.rebound.items():
            if dotted in found and not unused[list(self.trainable).index(dotted)]:
                refuse(
                    f"the function has replaced the parameter {dotted}, so its gradient would be "
                    "for an array that the model no longer has. Give the new value another name, "
                    "or make it state with register_buffer"
                )
            owner._buffers = {**owner._buffers, name: True}
            found.pop(dotted, None)
        return found


def value_and_grad(
    module: Module, f: Callable[..., Any], *, has_aux: bool = False
) -> Callable[..., tuple[Any, dict[str, Any]]]:
    """A function that gives the value of `f`, and its gradients by parameter name. Collective.

    A gradient that sums over a sharded batch is left `Partial`, for `ShardedOptimizer.step` to
    reduce with the others. That of a float16 or bfloat16 parameter is float32. Frozen parameters
    and buffers have none.

    Parameters
    ----------
    module : Module
        Its parameters are traced while `f` runs, and `f` must take them from it. Arrays that `f`
        leaves in new attributes become buffers.
    f : callable
        Calls the module, and returns a real scalar. It gets the arguments as they are given.
    has_aux : bool
        Whether `f` returns a pair, of the scalar and of anything else. The value is then that pair.

    Examples
    --------
    >>> from distarray import nn
    >>> layer = nn.Linear(3, 2)
    >>> loss, gradients = nn.value_and_grad(layer, lambda x: layer(x).sum())(np.ones((4, 3)))
    >>> gradients["bias"]
    array([4., 4.], dtype=float32)
    """
    if not isinstance(module, Module) or not callable(f):
        raise TypeError(f"value_and_grad takes a Module and a function, not {module!r} and {f!r}")

    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        _check_submodules(module)
        with Differentiation() as run:
            model = _TracedModule(module, run)
            try:
                model.withdrawals.add_with_views(model.trainable.values(), f, args, kwargs)
                batch, traced = _watch_batch(run.tape, model.trainable), model.traced
                given = map_some(lambda x: id(x) in traced, lambda x: traced[id(x)], (args, kwargs))
                with run.forward(model.withdrawals):
                    result = f(*given[0], **given[1])
                if batch:
                    batch.compare()
                value, found = run.scalar_gradients(result, has_aux, partial=True)
            finally:
                model.restore()
        model.keep_writes()
        return value, model.named(found)

    return differentiated
