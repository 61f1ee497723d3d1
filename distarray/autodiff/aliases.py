"""Arrays that are traced under one name while the program may still know them under others.

A read through another name would count as a constant, and drop a gradient. So such an array is
*withdrawn* while the function runs: any use of it raises.
"""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.reach import views_within_reach
from distarray.autodiff.tape import NotDifferentiableError, refuse
from distarray.backends.host import HOST
from distarray.graph.storage import Pending, storage_of
from distarray.supervision.callers import locate_call

_FIELD = "withdrawn"
_NUMPY_REFUSALS = (
    _FIELD,
    "not supported for the input types",
    "not available for this data type",
    "void",
    "Void",
    "to float: b",
    "'tuple' object has no attribute 'conjugate'",
)
"""What NumPy's errors say of an array that has such a field for its dtype."""


class _Withdrawn(Pending):
    def __init__(self, reason: str) -> None:
        self._reason = reason

    def complete(self, x: Any) -> None:
        refuse(self._reason)


def stand_in(x: Any) -> Any:
    """An array with the memory of `x`, which stays usable when `x` is withdrawn."""
    if not isinstance(x, DistArray):
        return x.view()
    made = x._make(x._mesh, x._layout, x._block, x._form)
    made._scalar = x._scalar
    return made


def _set_dtype(x: Any, dtype: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        x.dtype = dtype


def _whole_block(x: Any) -> Any:
    block = x._held if isinstance(x, DistArray) and x._layout.replicated else x
    return block if isinstance(block, np.ndarray) else None


class Withdrawals:
    """The arrays that one differentiation has withdrawn, for the same `reason`.

    The engine refuses a distributed array, and its views. NumPy has no hook on reading, so a plain
    array gets a dtype that no arithmetic takes. Its views have to be looked for.
    """

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._storages: list[tuple[Any, Pending | None]] = []
        self._plain: list[tuple[Any, Any]] = []
        self._by_owner: dict[int, list[Any]] = {}

    def add(self, x: Any) -> None:
        """Withdraw `x`, and have `check` refuse what shares its memory."""
        self._withdraw(x)
        if (block := _whole_block(x)) is not None:
            self._by_owner.setdefault(id(HOST.root(block)), []).append(block)

    def _withdraw(self, x: Any) -> None:
        if isinstance(x, DistArray):
            if not isinstance(x._storage.pending, _Withdrawn):
                x.wait()
            storage = storage_of(x)
            self._storages.append((storage, storage.pending))
            storage.pending = _Withdrawn(self._reason)
        elif isinstance(x, np.ndarray):
            self._plain.append((x, x.dtype))
            _set_dtype(x, np.dtype([(_FIELD, f"V{x.itemsize}")]))

    def add_with_views(self, arrays: Iterable[Any], *roots: Any) -> None:
        """Withdraw `arrays`, and those of their views that can be reached from `roots`."""
        taken = {id(x): x for x in arrays}
        for x in taken.values():
            self.add(x)
        owners = [HOST.root(blocks[0]) for blocks in self._by_owner.values()]

        def is_view(x: Any) -> bool:
            return id(x) not in taken and self._is_alias(x)

        for x in views_within_reach(roots, owners, is_view) if owners else ():
            self._withdraw(x)  # It may be a base, whose other parts stay usable.

    def _is_alias(self, x: Any) -> bool:
        block = _whole_block(x)
        others = () if block is None else self._by_owner.get(id(HOST.root(block)), ())
        return any([HOST.overlaps(block, other) for other in others])

    def check(self, constants: Iterable[Any]) -> None:
        """Refuse constants that share memory with a withdrawn array."""
        if any(map(self._is_alias, constants)):
            refuse(self._reason)

    def explain(self, error: BaseException) -> None:
        """If `error` is NumPy's refusal of a withdrawn array, raise one that says so."""
        if not self._plain or isinstance(error, NotDifferentiableError):
            return
        text, last = f"{error} {error.__cause__}", error.__traceback__
        if last and any([words in text for words in _NUMPY_REFUSALS]):
            while last.tb_next:
                last = last.tb_next
            where = locate_call(last.tb_frame)
            raise NotDifferentiableError(f"{where}: {self._reason}") from error

    def restore(self) -> None:
        """Make the arrays usable again."""
        for storage, pending in reversed(self._storages):
            storage.pending = pending
        for x, dtype in reversed(self._plain):
            _set_dtype(x, dtype)
        self._storages, self._plain, self._by_owner = [], [], {}
