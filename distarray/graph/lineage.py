"""Notice ranks that part ways, by a hash of how each sharded array was made.

Ranks cannot compare their blocks, but they can compare an array's *lineage*: a hash of the function
that made it, its scalars and plain operands, and the lineages of its other operands. After
``y = x + rank`` each rank has another lineage for `y`, and so for all that is computed from it.

Keeping it sends nothing. A call that communicates adds its lineage to the ledger, which the
watchdog compares, and a save compares the lineages of what it stores. So an array that one rank
makes for itself raises no alarm, and nor does the order in which independent arrays are made.

An array and its views share a `_history`, which each write changes. A view's `_path` is a hash of
how it was taken, and the array's own is 0. The lineage is the sum of the two.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident, main_thread
from typing import Any, TypeVar

import numpy as np

from distarray.backends.host import HOST
from distarray.comm.transport import Transport
from distarray.graph.fingerprints import of_array, of_number, of_text
from distarray.graph.links import tree_of
from distarray.graph.sharded import NO_HISTORY, Sharded
from distarray.layout.caches import Cache
from distarray.settings import CHECK
from distarray.supervision import lines
from distarray.supervision.ledger import current, name_of

T = TypeVar("T")

enabled = not CHECK
"""Lineages are not kept in check mode, or under the runner, where rank 0 makes all calls."""

MAIN_THREAD = main_thread().ident

_NUMBERS = (int, float, complex, np.number, np.bool_)
_NO_BOUND = 1 << 60

_codes: Cache[Any, int] = Cache()


def lineage_of(x: Sharded) -> int:
    """The lineage of a sharded array."""
    return x._history[0] + x._path


def code_of(function: Any) -> int:
    """A hash of the name of `function`, with which the lineage of each of its calls starts."""
    return _codes.get(function) or _codes.keep(function, of_text(name_of(function)))


def call_lineage(
    function: Any, parents: Iterable[int], inputs: Sequence[int], group: Transport, depth: int
) -> int:
    """The lineage of a call on arrays of `group`, which the program made `depth` or more calls out.

    `parents` are the lineages of its sharded operands, and `inputs` are hashes of the others. The
    result is 0 for a call that is not followed, such as one inside another.
    """
    if current.call or not enabled or group.size == 1:
        return 0
    lineage = hash((_codes.get(function) or code_of(function), *parents))
    plain = hash(tuple(inputs)) if inputs else 0
    if plain or lines.is_early():
        lines.line_of(sys._getframe(depth + 1), group.members).note(plain, lineage)
    return lineage + plain


def note_view(view: Sharded, x: Sharded, step: int) -> None:
    """Note that `view` shares the elements of `x`. `step` is a hash of how it was taken."""
    if x._history is NO_HISTORY:
        x._history = [0]
    view._history, view._path = x._history, x._path + (step | 1)


def note_result(x: Sharded, lineage: int) -> None:
    """All of `x` has been written to, by a call with that `lineage`."""
    if get_ident() != MAIN_THREAD:
        return  # Threads may write to parts of one array in any order.
    if x._history is NO_HISTORY:
        x._history = [lineage]
    elif x._path:
        x._history[0] = hash((x._history[0], x._path, lineage))
    else:
        x._history[0] = lineage


def run_as(lineage: int, group: Transport | None, function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``, as a call with that `lineage`. The calls inside it do not count.

    A call on arrays of a `group` that has no lineage is not followed, and is simply made.
    """
    if not lineage and (group or current.call):
        return function(*args)
    try:
        current.call = lineage, group
        return function(*args)
    finally:
        current.call = None


def input_hashes(values: Iterable[Any], names: bool = False) -> list[int]:
    """Hashes of what must be the same on all ranks among `values`, besides the sharded arrays.

    Text counts only if it `names` fields. Other objects, such as functions, do not count.
    """
    found = []
    for value in values:
        if value is None:
            continue
        if type(value) is float or type(value) is int:
            found.append(of_number(value))
        elif isinstance(value, Sharded):
            if value._layout.replicated and _is_cheap_to_read(value):
                found.append(of_array(value._block, sampled=True))
        elif isinstance(value, (np.ndarray, np.datetime64, np.timedelta64)):
            found.append(of_array(value))
        elif isinstance(value, _NUMBERS):
            found.append(of_number(value))
        elif isinstance(value, (list, tuple)):
            found += input_hashes(value, names)
        elif isinstance(value, (slice, range)):
            bounds = value.start, value.stop, value.step
            found += input_hashes([_NO_BOUND if each is None else each for each in bounds])
        elif isinstance(value, np.random.Generator):
            found += input_hashes([_leaves(value.bit_generator.state)])
        elif isinstance(value, np.random.RandomState):
            found += input_hashes([_leaves(value.get_state(legacy=False))])
        elif names and isinstance(value, str):
            found.append(of_text(value))
    return found


def _leaves(state: Any) -> Any:
    return [_leaves(part) for part in state.values()] if isinstance(state, dict) else state


def _is_cheap_to_read(x: Sharded) -> bool:
    """A replicated array has no lineage, since one rank may work on it alone. Its values count."""
    return x._mesh._backend is HOST and tree_of(x) is None
