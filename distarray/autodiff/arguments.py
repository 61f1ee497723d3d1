"""The arguments that are not differentiated by. They are traced, so that they can take writes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.nests import leaves, replace_leaves
from distarray.autodiff.aliases import Withdrawals
from distarray.autodiff.keeping import copy_of, is_sharded
from distarray.autodiff.reach import running_locals
from distarray.autodiff.recording import can_take_gradient, read
from distarray.autodiff.tape import Memory, Tape, Variable, clock, innermost, is_array, refuse

_OTHER_NAME = (
    "the function has written a value with a gradient to one of its arguments, and also uses that "
    "array under another name, which is not traced. Use it through the argument alone"
)


def _owner(x: Any) -> int:
    base = innermost(x).base
    return id(base if is_array(base) else innermost(x))


class OtherArguments:
    """Traces the floating-point arrays in the caller's own lists and dicts, for one call.

    When one of them first takes a value with a gradient, the trace goes on with a copy. The
    caller's array is withdrawn until `give_back`, and holds NaN for any view that evades that.
    """

    def __init__(self, tape: Tape, function: Callable[..., Any]) -> None:
        self._function = function
        self._tape, self._taken = tape, list[tuple[Variable, Any]]()
        self._tree: Any = None
        self.withdrawals = Withdrawals(_OTHER_NAME)
        tape.take_over = self._take_over

    def trace(self, tree: Any) -> Any:
        """`tree`, with traced arrays."""
        arrays = {id(x): x for x in leaves(tree) if can_take_gradient(x)}
        owners = Counter(map(_owner, arrays.values()))

        def wrap(x: Any) -> Any:
            shares = owners[_owner(x)] > 1
            return self._tape.wrap(x, None, Memory.ESCAPED if shares else Memory.SHARED)

        traced = {key: wrap(x) for key, x in arrays.items()}
        self._tree = replace_leaves(tree, lambda x: traced.get(id(x), x))
        return self._tree

    def _take_over(self, root: Variable) -> None:
        original = root._value
        if isinstance(original, Variable):
            return
        working = copy_of(original)
        original[...] = np.nan
        self.withdrawals.add_with_views([original], self._function, *running_locals())
        self._taken.append((root, original))
        self._tape.observers.append(self.withdrawals.check)
        root._value, root._memory, root._version = working, Memory.OWN, next(clock)

    def give_back(self, untraced: Callable[[Any], Any]) -> bool:
        """Give the caller's arrays their last values. Tells whether another name wrote to one."""
        self.withdrawals.restore()
        self._tape.take_over, written = None, False
        for root, original in self._taken:
            written |= not is_sharded(original) and not np.isnan(original).all()
            read(root)
            original[...] = root._value
        originals = {id(root): original for root, original in self._taken}
        replace_leaves(
            self._tree, lambda x: originals[id(x)] if id(x) in originals else untraced(x)
        )
        self._tree = None
        return written

    def check(self, value: Any, written: bool) -> None:
        """Refuse a `value` that has met the NaN of a withdrawn array."""
        if self._taken and (written or np.isnan(innermost(value))):
            refuse(_OTHER_NAME if written else f"the value is NaN. Perhaps {_OTHER_NAME}")
