"""Update the arrays' lineages (see `graph.lineage`) at each call that the program makes."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from threading import get_ident
from typing import Any, TypeVar, cast

import numpy as np

from distarray.arrays.nests import NESTS, find_arrays, lists_numbers
from distarray.comm.transport import Transport
from distarray.graph import lineage
from distarray.graph.fingerprints import of_text
from distarray.graph.lineage import (
    call_lineage,
    input_hashes,
    lineage_of,
    note_result,
    note_view,
    run_as,
)
from distarray.graph.links import tree_of
from distarray.graph.sharded import Sharded
from distarray.graph.storage import DEFERRED, UNSHARED
from distarray.supervision.ledger import current, name_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_OUTPUTS = frozenset(["out", "output", "dst"])
_CHANGE_FIRST = "setitem at copyto fill_diagonal place put put_along_axis putmask resize shuffle"
"""The functions that write to their first operand."""

_serials: dict[Transport, tuple[int, int]] = {}


def followed(function: F, own_data: bool = False) -> F:
    """`function`, with each call passing through `follow`. With a ``root``, ranks' data differ."""

    @wraps(function)
    def following(*args: Any, **kwargs: Any) -> Any:
        differs = own_data or kwargs.get("root") is not None
        return follow(function, args, kwargs, lambda: function(*args, **kwargs), differs)

    return cast(F, following)


def follow(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    run: Callable[[], T],
    own_data: bool = False,
    depth: int = 1,
) -> T:
    """``run()``: the call of `function` that the program made, `depth` or more calls further out.

    The calls inside it do not count. With `own_data`, the arguments that are not sharded may differ
    between ranks.
    """
    if current.call or not lineage.enabled:
        return run()
    arrays: list[Any] = []
    others: list[Any] = []
    has_unread = 0 <= _unread_place(function) < len(args)
    _sort_out(_operands(function, args, kwargs) if kwargs or has_unread else args, arrays, others)
    has_outs = kwargs and not _OUTPUTS.isdisjoint(kwargs)
    outs = _sharded_in([kwargs[name] for name in kwargs if name in _OUTPUTS]) if has_outs else []
    if not (arrays or outs):
        result = run_as(0, None, run)
        if made := _sharded_in((result,)):
            _note_created(made, function, None if own_data else others)
        return result
    group, parents = (arrays or outs)[0]._mesh._transport, []
    for x in arrays[1:] + outs:
        if x._mesh._transport.size > group.size:
            group = x._mesh._transport
    if group.size == 1:
        return run()
    for x in arrays:  # Each sub-mesh may run its own program, so its lineages stay within it.
        if x._mesh._transport is group:
            parents.append(x._history[0] + x._path)
    keyed = function is operator.getitem or function is operator.setitem
    inputs = input_hashes(others, keyed) if others and not own_data else []
    code = call_lineage(function, parents, inputs, group, depth + 1)
    result = run_as(code, group, run)

    if result is None and _changes_first(function):
        outs += _sharded_in(args[:1])
    for x in _sharded_in((result,)):
        if _is_among(x, arrays):
            outs += [] if args and x is args[0] else [x]  # A positional `out`.
        elif outs and _is_among(x, outs):
            continue
        elif (source := _source_of(x, arrays)) is not None:
            note_view(x, source, code := code + 2)
        elif function is np.copy:  # So it makes no difference if some ranks work on a copy.
            x._history, x._path = [lineage_of(arrays[0])], 0
        elif x._mesh._transport.lies_within(group):
            code += 2
            x._history, x._path = [code + (_code_of_dtype(x.dtype) if own_data else 0)], 0
        else:
            x._history, x._path = [0], 0
    for x in outs:
        note_result(x, code)
    return result


def _note_created(made: list[Any], function: Any, operands: Sequence[Any] | None) -> None:
    """Give lineages to new arrays. `operands` is None if each rank had data of its own."""
    if (group := made[0]._mesh._transport).size == 1:
        return
    inputs = [_next_serial(group)] if operands is None else input_hashes(operands)
    code = call_lineage(function, [], inputs, group, 2)
    for k, x in enumerate(made):
        if not lineage_of(x):  # Else it was only unwrapped, as from one of xarray's arrays.
            note_result(x, code + k + _code_of_dtype(x.dtype))


@lru_cache(256)
def _code_of_dtype(dtype: Any) -> int:
    """A function on blocks may give each rank another dtype, and nothing is sent to compare."""
    return of_text(dtype.str)


def _operands(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that a call reads, whether they are passed by position or by name."""
    unread = _unread_place(function)
    read = list(args)
    if 0 <= unread < len(read):
        read[unread] = _sharded_in((read[unread],))
    for name in sorted(kwargs):
        if name not in _OUTPUTS:
            read.append(kwargs[name])
        elif "where" in kwargs:
            read += _sharded_in((kwargs[name],))
    return read


@lru_cache(1024)
def _unread_place(function: Any) -> int:
    """Which positional argument may be uninitialised memory; -1 if none."""
    if _changes_first(function) or name_of(function).endswith("_like"):
        return 0
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # Older releases of NumPy give none for functions in C.
        names = ["a", "b", "out"] if function in (np.dot, np.concatenate) else []
    return next((k for k, name in enumerate(names) if name in _OUTPUTS), -1)


@lru_cache(1024)
def _changes_first(function: Any) -> bool:
    return name_of(function).rpartition(".")[2] in _CHANGE_FIRST.split()


def _sort_out(values: Any, arrays: list[Any], others: list[Any]) -> None:
    """Add each of `values`, nested to any depth, to the sharded `arrays` or the `others`."""
    for x in values:
        if isinstance(x, Sharded):
            (others if x._layout.replicated else arrays).append(x)
        elif isinstance(x, NESTS) and lists_numbers(x):
            others.append(np.array(x))
        elif isinstance(x, NESTS):
            _sort_out(x, arrays, others)
        elif x is not None:
            others.append(x)


def _sharded_in(values: Any) -> list[Any]:
    return [x for x in find_arrays(values, []) if not x._layout.replicated]


def _is_among(x: Sharded, arrays: Sequence[Sharded]) -> bool:
    return id(x) in map(id, arrays)


def _source_of(x: Sharded, arrays: Sequence[Sharded]) -> Sharded | None:
    """The one of `arrays` that `x` is a view of, or is linked to. Ranks can differ in which way."""
    if x._storage is UNSHARED or x._storage is DEFERRED:
        return None
    tree = tree_of(x)
    for other in arrays:
        if other._storage is x._storage or (tree is not None and tree is tree_of(other)):
            return other
    return None


def _next_serial(group: Transport) -> int:
    """The next number for an array that ranks make from data of their own.

    Numbers restart at each collective. So if one rank makes an array alone, the ranks' numbers
    disagree only until then.
    """
    if get_ident() != lineage.MAIN_THREAD:
        return 0
    number, (since, count) = group.awaited[1], _serials.get(group, (0, 0))
    _serials[group] = serial = number, count + 1 if since == number else 0
    return hash(serial)


def lineage_within(tree: Any, group: Transport) -> int:
    """One hash for the arrays of `group` in nested dictionaries, lists and tuples."""
    if isinstance(tree, Mapping):
        parts = {of_text(str(key)): lineage_within(item, group) for key, item in tree.items()}
    elif isinstance(tree, (list, tuple)):
        parts = {k: lineage_within(item, group) for k, item in enumerate(tree)}
    else:
        own = isinstance(tree, Sharded) and tree._mesh._transport is group
        return lineage_of(tree) if own and not tree._layout.replicated else 0
    return sum([hash(pair) for pair in parts.items() if pair[1]])
