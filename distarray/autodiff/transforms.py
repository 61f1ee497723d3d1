"""Functions that turn a function into its derivative."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any

import numpy as np

from distarray.arrays.nests import leaves, map_some, map_tree, matching_leaves
from distarray.arrays.tracing import is_traced, recorder, value_now
from distarray.autodiff.aliases import Withdrawals
from distarray.autodiff.arguments import OtherArguments
from distarray.autodiff.cotangents import Home, gradients
from distarray.autodiff.keeping import Seal, copy_of, is_sparse
from distarray.autodiff.operands import check_constant, known
from distarray.autodiff.recomputing import current_tape
from distarray.autodiff.recording import prepare_write, read
from distarray.autodiff.sweep import sweep
from distarray.autodiff.tape import (
    Memory,
    Node,
    NotDifferentiableError,
    Tape,
    is_array,
    is_inexact,
)
from distarray.autodiff.traced import Traced, recorder_of
from distarray.autodiff.writes import is_scalar
from distarray.settings import mode


class Differentiation:
    """One forward pass, and the backward passes of it."""

    def __init__(self, *, lasting: bool = False) -> None:
        self.tape = Tape(Traced, lasting=lasting)
        self._inputs: dict[Node, Any] = {}
        self._patterns: dict[Node, Any] = {}
        """The sparse matrices whose values are inputs."""
        self._seals: list[Seal] = []
        self.unused: list[bool] = []
        """After `backward`, for each input whether the value did not depend on it."""

    def __enter__(self) -> "Differentiation":
        return self

    def __exit__(self, *_: object) -> None:
        self.tape.live = False

    def input(self, value: Any) -> Any:
        """`value` as an array to differentiate by. Writes to that do not reach `value`."""
        if is_sparse(value) and value.format in ("csr", "csc", "coo", "dia"):
            pattern = value.copy()
            data = self.input(pattern.data)
            self._patterns[data._node] = pattern
            return _with_values(pattern, data)
        if isinstance(value, (float, complex)) and not isinstance(value, np.generic):
            value = np.asarray(value)[()]
        is_subclass = isinstance(value, (np.ma.MaskedArray, np.matrix))
        if is_subclass or not is_inexact(value):
            kind = "" if is_subclass else getattr(value, "dtype", "")
            raise TypeError(
                "only floats, and plain or distributed arrays of floats, can be differentiated by; "
                f"got {type(value).__name__} {kind}".strip()
            )
        if self.tape.lasting or not Seal.can_take(value):
            value, memory = copy_of(known(value)), Memory.OWN
        else:
            self._seals.append(Seal(value))
            memory = Memory.BORROWED
        leaf = Node(Home(value))
        self._inputs[leaf] = value
        return self.tape.wrap(value, leaf, memory)

    @contextmanager
    def forward(self, withdrawals: Withdrawals | None = None) -> Iterator[None]:
        """The forward pass runs in here."""
        try:
            with mode(recorder, recorder_of(self.tape)), mode(current_tape, self.tape):
                yield
        except (AttributeError, TypeError, ValueError) as error:
            # NumPy hides an error from ``float(x)`` behind one about sequences.
            if isinstance(error.__cause__, NotDifferentiableError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            if withdrawals:
                withdrawals.explain(error)
            raise

    def output(self, tree: Any) -> Any:
        """`tree` without this tape's tracing. The program may write to what it gets."""

        def untraced(x: Any) -> Any:
            prepare_write(x)
            return x._value

        return map_some(self.tape.traces, untraced, tree)

    def node(self, x: Any) -> Node | None:
        """The node of an output."""
        if self.tape.traces(x):
            return read(x)
        if not (is_inexact(x) or isinstance(x, (float, complex))):
            check_constant(x, "the function")  # It might hide traced arrays.
        return None

    def backward(self, seeds: Sequence[tuple[Node | None, Any]], *, partial: bool) -> list[Any]:
        """The cotangent of each input. With `partial` they stay as they came, and in float32."""
        self.tape.live = False
        if self.tape.refusal:
            raise self.tape.refusal
        with np.errstate(all="ignore"):  # Rules may pass through 0 * inf, and mend the result.
            totals = sweep(self.tape, [(n, g) for n, g in seeds if n is not None], self._inputs)
            self.unused, values = [t.is_empty() for t in totals], list(self._inputs.values())
            found = gradients(totals, values, partial=partial)
        for seal in self._seals:
            seal.get()
        found = found if partial else list(map(_as_value_is, found, values))
        patterns = map(self._patterns.get, self._inputs)
        return [g if like is None else _with_values(like, g) for like, g in zip(patterns, found)]

    def scalar_gradients(self, result: Any, has_aux: bool, *, partial: bool) -> tuple[Any, Any]:
        """The `result` of a function with a scalar value, untraced, and the inputs' gradients."""
        value = _scalar_of(result, has_aux)
        node = self.node(value)
        seed = None if node is None else np.ones((), node.home.dtype)[()]
        return self.output(result), self.backward([(node, seed)], partial=partial)


def _with_values(pattern: Any, data: Any) -> Any:
    return import_module("distarray.autodiff.rules.scipy.building").with_values(pattern, data)


def _as_value_is(g: Any, value: Any) -> Any:
    g = g.astype(value.dtype, copy=False)
    return g[()] if is_scalar(value) else g


def _scalar_of(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise TypeError(f"with has_aux the function must return a pair, not {result!r}")
    value = result[0] if has_aux else result
    if isinstance(value, float) or (
        is_inexact(value) and not value.shape and value.dtype.kind != "c"
    ):
        return value
    got = type(value).__name__
    if is_array(value) or isinstance(value, np.generic):
        got = f"shape {value.shape} and dtype {value.dtype}"
    raise TypeError(f"a gradient needs a function that returns a real scalar, not {got}; see vjp")


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the value of `f` and its gradient. It is collective if `f` is.

    Parameters
    ----------
    f : callable
        Returns a real scalar. It may write to arrays, but the caller's copy of an argument that
        is differentiated by never changes.
    argnums : int or sequence of int
        The positions of the arguments to differentiate by. Each is a float, a plain or distributed
        array, a sparse matrix, or lists, tuples and dicts of those. Its gradient has its structure,
        layouts and patterns.
    has_aux : bool
        Whether `f` returns a pair, of the scalar and of anything else. The value is then that pair.

    Examples
    --------
    >>> from distarray.autodiff import value_and_grad
    >>> value, slope = value_and_grad(lambda x: (x**2).sum())(da.arange(3.0))
    >>> float(value), slope.to_numpy()
    (5.0, array([0., 2., 4.]))
    """
    if not callable(f):
        raise TypeError(f"only a function can be differentiated, not {f!r}")
    several = isinstance(argnums, (tuple, list, range))
    listed: Any = argnums if several else [argnums]
    positions = list(map(operator.index, listed))

    @wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all([-len(args) <= k < len(args) for k in positions]):
            raise TypeError(f"argnums={argnums} needs more than {len(args)} positional arguments")
        chosen = list(dict.fromkeys([k % len(args) for k in positions]))
        with Differentiation() as run:
            rest = [None if k in chosen else x for k, x in enumerate(args)]
            inputs = {k: map_tree(run.input, args[k]) for k in chosen}
            others = OtherArguments(run.tape, f)
            given, kwargs = others.trace((tuple(rest), kwargs))
            try:
                with run.forward(others.withdrawals):
                    result = f(*[inputs.get(k, x) for k, x in enumerate(given)], **kwargs)
                value, found = run.scalar_gradients(result, has_aux, partial=False)
            finally:
                written = others.give_back(run.output)
        others.check(_scalar_of(value, has_aux), written)
        each = iter(found)
        slopes = {k: map_tree(lambda _: next(each), args[k]) for k in chosen}
        wanted = tuple([slopes[k % len(args)] for k in positions])
        return value, wanted if several else wanted[0]

    return differentiated


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `f`. It is collective if `f` is.

    Parameters
    ----------
    f : callable
        Returns a real scalar.
    argnums : int or sequence of int
        The positions of the arguments to differentiate by, as for `value_and_grad`.
    has_aux : bool
        Whether `f` returns the scalar and something else, which then follows the gradient.

    Examples
    --------
    >>> from distarray.autodiff import grad
    >>> grad(lambda x: np.diff(x).sum())(da.ones(3)).to_numpy()
    array([-1.,  0.,  1.])
    """
    both = value_and_grad(f, argnums, has_aux=has_aux)

    @wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slope = both(*args, **kwargs)
        return (slope, value[1]) if has_aux else slope

    return gradient


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``f(*primals)``, and a function that multiplies a cotangent of that by the Jacobian.

    That function takes arrays in the shapes and structure of the result, and returns a tuple with
    an entry for each of `primals`. It may be called many times.

    Parameters
    ----------
    f : callable
        Returns an array, or lists, tuples and dicts of them.
    *primals
        Its arguments, all of which are differentiated by.
    has_aux : bool
        Whether `f` returns its result and something else, which is then returned third.

    Examples
    --------
    >>> from distarray.autodiff import vjp
    >>> y, pullback = vjp(np.cumsum, da.ones(3))
    >>> pullback(da.ones(3))[0].to_numpy()
    array([3., 2., 1.])
    """
    with Differentiation(lasting=True) as run:
        given = map_tree(run.input, primals)
        with run.forward():
            result = f(*given)
        result, *aux = result if has_aux else (result,)
        nodes, values = list(map(run.node, leaves(result))), run.output(result)
        aux = run.output(aux)
    shapes = list(map(np.shape, leaves(values)))
    outline, inputs = (map_tree(lambda _: True, tree) for tree in (values, primals))

    def pullback(cotangent: Any) -> Any:
        seeds = matching_leaves(outline, cotangent, "the cotangent")
        seeds = [g if g is None or is_array(g) else np.asarray(g) for g in map(known, seeds)]
        for g, shape in zip(seeds, shapes):
            if g is not None and g.shape != shape:
                raise ValueError(f"a cotangent has shape {g.shape}, but its value has {shape}")
        pairs = [(node, g) for node, g in zip(nodes, seeds) if g is not None]
        each = iter(run.backward(pairs, partial=False))
        return map_tree(lambda _: next(each), inputs)

    return values, pullback, *aux


def stop_gradient(x: Any) -> Any:
    """The values of `x` as a constant: an ordinary plain or distributed array. Sends nothing.

    Parameters
    ----------
    x : array, or lists, tuples and dicts of them
        A traced array is copied. Anything else is returned as it is.

    Examples
    --------
    >>> from distarray.autodiff import grad, stop_gradient
    >>> float(grad(lambda x: x * stop_gradient(x))(3.0))
    3.0
    """

    def constant(each: Any) -> Any:
        value = value_now(each)
        return copy_of(value) if is_array(value) else value.copy() if is_sparse(value) else value

    return map_some(is_traced, constant, x)
