"""What the engine knows of arrays that are still in their files. `streaming/` has the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from distarray.graph.storage import Pending
from distarray.layout.boxes import Box, Shape


class Unread(Pending, ABC):
    """The blocks do not exist: the array is read, or computed from files, a piece at a time."""

    is_unread = True
    form: Any
    """The array's form. No other array that shares its storage has the same."""

    @abstractmethod
    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make a call that has unread operands. NotImplemented leaves it to its routine."""

    @abstractmethod
    def read_in(self, x: Any) -> None:
        """Give `x` blocks. If it is a view, they are those of its base, which is read too."""

    @abstractmethod
    def filled(self, value: Any) -> Any:
        """An array like this one, but with the 0-d NumPy array `value` everywhere."""

    @abstractmethod
    def chunk(self) -> Shape:
        """The shape of the pieces that are best asked for whole."""

    @abstractmethod
    def tiles(self, rounds: Iterable[Sequence[Box]]) -> Iterator[list[Any]]:
        """For each round, the values in the boxes that this rank names. Collective."""


def unread_among(arrays: Iterable[Any]) -> Unread | None:
    """The state of the first of `arrays` that is unread."""
    for x in arrays:
        if (pending := x._storage.pending) and pending.is_unread and x._form is pending.form:
            found: Unread = pending
            return found
    return None
