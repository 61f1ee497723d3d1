"""Gradients with respect to a module's parameters."""

from collections.abc import Callable
from typing import Any

from distarray.autodiff.transforms import Differentiation
from distarray.nn.module import Module
from distarray.nn.parameters import Unallocated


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
        Its parameters are traced while `f` runs.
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
        trainable, slots = module._trainable(), list(module._slots())
        with Differentiation() as run:
            for name, parameter in module.named_parameters():
                if isinstance(parameter, Unallocated):
                    raise ValueError(f"{name} is unallocated; load or initialize the model first")
                if name not in trainable:
                    run.tape.held.add(parameter)  # So that no layer has to keep a copy of it.
            traced = {id(parameter): run.input(parameter) for parameter in trainable.values()}
            slots = [slot for slot in slots if id(slot[3]) in traced]
            try:
                for _, owner, name, parameter in slots:
                    vars(owner)[name] = traced[id(parameter)]
                with run.forward():
                    result = f(*args, **kwargs)
                value, found = run.scalar_gradients(result, has_aux, partial=True)
            finally:
                for _, owner, name, parameter in slots:
                    vars(owner)[name] = parameter
                for _, owner, name, state in list(module._slots()):
                    vars(owner)[name] = run.output(state)
        return value, dict(zip(trainable, found))

    return differentiated
