"""Functions whose derivative the program supplies."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import leaves, map_some, map_tree, matching_leaves
from distarray.arrays.tracing import recorder
from distarray.autodiff.cotangents import Home
from distarray.autodiff.keeping import Kept, Seal, copy_of, is_sparse, snapshot
from distarray.autodiff.operands import check_constant, known
from distarray.autodiff.recording import can_take_gradient, has_gradient, name_of, newest_tape, read
from distarray.autodiff.tape import Node, Tape, Variable, is_array, is_inexact, refuse
from distarray.settings import mode


class custom_vjp:
    """A function with a derivative of your own, which `defvjp` supplies. Use it as a decorator.

    The function and its two rules get ordinary arrays, so they may call anything: `map_blocks`,
    `map_overlap`, compiled code. They may not write to their arguments.

    Parameters
    ----------
    fun : callable
        It runs when no argument is being differentiated.
    nondiff_argnums : sequence of int
        The positions of arguments that get no cotangent. The backward rule takes them first.

    Examples
    --------
    >>> from distarray.autodiff import custom_vjp, grad
    >>> @custom_vjp
    ... def sine(x):
    ...     return da.map_blocks(np.sin, x)
    >>> sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * np.cos(x),))
    >>> grad(lambda x: sine(x).sum())(da.zeros(2)).to_numpy()
    array([1., 1.])
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, fun, updated=())
        self._fun, self._fixed = fun, tuple(nondiff_argnums)
        self._rules: tuple[Any, ...] = ()

    def defvjp(self, fwd: Callable[..., tuple[Any, Any]], bwd: Callable[..., Any]) -> None:
        """Supply the derivative.

        Parameters
        ----------
        fwd : callable
            Takes the function's arguments. Returns its result, and whatever `bwd` will need.
        bwd : callable
            Takes that and the result's cotangent. Returns a tuple with a cotangent for each
            argument, in which None stands for zero.
        """
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        found = [x for x in leaves((args, kwargs)) if isinstance(x, Variable)]
        if not found:
            with mode(recorder, None):
                return self._fun(*args, **kwargs)
        try:
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        except ValueError:  # Compiled functions have no signature.
            pass
        tape = newest_tape(found)
        active = any([tape.traces(x) and read(x) is not None for x in found])
        fixed = [k % len(args) for k in self._fixed]
        if active and any(map(has_gradient, leaves([kwargs, [args[k] for k in fixed]]))):
            refuse(f"{name_of(self)} gives no cotangent for one of its traced arguments")
        if active and not self._rules:
            refuse(f"{name_of(self)} has no derivative yet; call its defvjp")
        tape.observe(name_of(self), args, kwargs)
        lent = {id(x): _read_only(x._value) for x in found if tape.traces(x)}
        plain, named = map_some(tape.traces, lambda x: lent[id(x)], (args, kwargs))
        with mode(recorder, None):
            result = self._rules[0](*plain, **named) if active else (self(*plain, **named), ())
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"the forward rule of {name_of(self)} must return (result, residuals)")
        if any([tape.traces(x) and has_gradient(x) for x in leaves(result)]):
            refuse(f"{name_of(self)} uses a traced array that is none of its arguments; pass it in")
        returned, residuals = map_some(tape.traces, lambda x: x._value, result)
        tape.observe_results(returned, residuals)
        if not active:
            outputs = snapshot(returned)
            return map_some(can_take_gradient, tape.wrap, outputs) if tape.live else outputs
        outputs = map_tree(lambda x: _owned(x, name_of(self)), returned)
        traced = map_some(is_inexact, tape.wrap, outputs)
        # A residual that is an argument or a result needs no copy of its own.
        twins = {id(lent[id(x)]): x for x in found if tape.traces(x)}
        twins |= {id(x): y for x, y in zip(leaves(returned), leaves(traced)) if tape.traces(y)}
        self._record(tape, args, fixed, traced, map_tree(lambda x: twins.get(id(x), x), residuals))
        return traced

    def _record(
        self, tape: Tape, args: Sequence[Any], fixed: list[int], traced: Any, residuals: Any
    ) -> None:
        free = tuple([x for k, x in enumerate(args) if k not in fixed])
        parents = [x._node if tape.traces(x) else None for x in leaves(free)]
        scale = max([x.size for x, node in zip(leaves(free), parents) if node is not None])
        saved = [*[args[k] for k in sorted(fixed)], residuals]
        kept = map_tree(
            lambda x: tape.keep_sparse(x) if is_sparse(x) else tape.keep(x, scale), saved
        )
        homes = map_tree(lambda x: Home(x) if is_inexact(x) else False, traced)
        outline, backward, name = map_tree(lambda _: True, free), self._rules[1], name_of(self)

        def pullback(received: list[tuple[int, Any]]) -> list[Any]:
            given = dict(received)
            numbered = enumerate(leaves(homes))
            cotangents = (given[k] if k in given else h.zeros() if h else None for k, h in numbered)
            g = map_tree(lambda _: next(cotangents), homes)
            made = backward(*map_tree(_for_the_program, kept), g)
            what = f"what the backward rule of {name} returns"
            if not isinstance(made, (tuple, list)):
                raise TypeError(f"{what} must be a tuple, with a cotangent for each argument")
            return list(map(_checked, parents, matching_leaves(outline, made, what)))

        joint = Node(None, parents, pullback, "list")
        for k, x in enumerate(leaves(traced)):
            if tape.traces(x):
                x._node = Node(Home(x), [joint], _numbered(k), "own")


def _numbered(k: int) -> Callable[[Any], list[Any]]:
    return lambda g: [(k, g)]


def _checked(parent: Node | None, term: Any) -> Any:
    if parent is None or term is None:
        return None
    term = copy_of(term) if is_array(term := known(term)) else np.asarray(term)
    if term.shape != parent.home.shape:
        raise ValueError(
            f"a backward rule returned shape {term.shape} for an argument of {parent.home.shape}"
        )
    return term


def _read_only(x: Any) -> Any:
    if isinstance(x, Variable):
        return copy_of(x)
    if not isinstance(x, (np.ndarray, DistArray)) or getattr(x, "_scalar", False):
        return snapshot(x)
    view = x[...] if isinstance(x, DistArray) else x.view()
    view.flags.writeable = False
    return view


def _owned(x: Any, name: str) -> Any:
    """A result that the tape alone has. The function may use its buffer again."""
    x = np.asarray(x)[()] if isinstance(x, (float, complex)) else known(x)
    if not is_inexact(x):
        check_constant(x, name)
    return copy_of(x) if is_array(x) else x


def _for_the_program(kept: Kept) -> Any:
    """A residual that the backward rule can overwrite without harm to other nodes."""
    value = kept.get()
    if isinstance(kept, Seal):
        return _read_only(value)
    return value if is_sparse(value) else snapshot(value)
