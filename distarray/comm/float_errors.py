"""Report floating-point errors only once a rank has sent all that others wait for.

NumPy's are held back until then. Some arise only when the ranks' parts of a sum or product are
combined. MPI's arithmetic reports none, but it sets the processor's flags on the ranks that do it.
"""

from cmath import isfinite
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.backends.insides import ERROR_FLAGS, give_errors
from distarray.backends.programs import errstate_raises
from distarray.supervision.ledger import current

Error = tuple[bytes, int]
"""The name of an operation, and the flag that it has raised."""

_LARGE = 1 << 14
"""From so many elements on, it is quicker to share the flags than to look at the result."""

_NAMES: dict[Any, bytes] = {
    **dict.fromkeys([np.dot, np.inner, np.tensordot, np.linalg.norm, np.cov], b"dot"),
    **{ufunc: ufunc.__name__.encode() for ufunc in (np.matmul, np.vecdot, np.matvec, np.vecmat)},
    **dict.fromkeys([np.vdot, np.einsum, np.correlate, np.convolve, np.polymul], b""),
    **dict.fromkeys([np.bincount, np.histogram, np.histogram2d, np.histogramdd], b""),
}
"""What NumPy's message calls the sum in a function, if not "reduce". In some it reports nothing."""


class HeldErrors(list[Error]):
    """Errors, in the order in which NumPy met them."""

    raises = False
    """Whether the program has asked for exceptions. A GPU then has the host look for errors."""

    def write(self, text: str) -> None:
        """NumPy's way to log one."""
        kind, _, name = text.strip().removeprefix("Warning: ").partition(" encountered in ")
        self.append((name.encode(), ERROR_FLAGS[kind]))

    @property
    def flags(self) -> int:
        """Those of all the errors together."""
        return sum({flag for _, flag in self})


@contextmanager
def holding_errors() -> Iterator[HeldErrors]:
    """The errors that the program does not ignore are collected, and nothing else is done."""
    held = HeldErrors()
    held.raises = errstate_raises()
    modes: Any = {kind: "log" for kind, way in np.geterr().items() if way != "ignore"}
    with np.errstate(call=held, **modes):
        yield held


def release_errors(errors: Iterable[Error]) -> None:
    """Do about each what ``np.errstate`` says: warn, raise or call back."""
    for name, flag in dict.fromkeys(errors):
        give_errors(name, flag)


def may_have_erred(result: Block) -> bool:
    """Whether the flags are worth sharing. All ranks have the `result`, and so give one answer."""
    if (size := result.size) == 1:
        return not isfinite(result.item())
    return size >= _LARGE or bool(np.count_nonzero(np.isfinite(result)) < size)


def report(flags: int) -> None:
    """Warn or raise as ``np.errstate`` says, and as the function that is running would in NumPy."""
    if flags and (name := _NAMES.get(current.operation, b"reduce")):
        give_errors(name, flags)
