"""Hold NumPy's floating-point errors back, so that a rank can first finish what others wait for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distarray.backends.insides import give_errors

Error = tuple[bytes, int]
"""The name of an operation, and the flag that it has raised."""

_FLAGS = {"divide by zero": 1, "overflow": 2, "underflow": 4, "invalid value": 8}


class HeldErrors(list[Error]):
    """Errors, in the order in which NumPy met them."""

    def write(self, text: str) -> None:
        """NumPy's way to log one."""
        kind, _, name = text.strip().removeprefix("Warning: ").partition(" encountered in ")
        self.append((name.encode(), _FLAGS[kind]))

    @property
    def flags(self) -> int:
        """Those of all the errors together."""
        return sum({flag for _, flag in self})


@contextmanager
def holding_errors() -> Iterator[HeldErrors]:
    """The errors that the program does not ignore are collected, and nothing else is done."""
    modes: Any = {kind: "log" for kind, way in np.geterr().items() if way != "ignore"}
    with np.errstate(call=(held := HeldErrors()), **modes):
        yield held


def release_errors(errors: Iterable[Error]) -> None:
    """Do about each what ``np.errstate`` says: warn, raise or call back."""
    for name, flag in dict.fromkeys(errors):
        give_errors(name, flag)
