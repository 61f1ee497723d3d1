"""Each rank's record of the collectives that it has entered. Keeping it sends nothing."""

import threading
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from distarray.supervision.callers import locate_call

Group = tuple[int, ...]
"""The ranks, in COMM_WORLD, among which a collective runs."""


class Entry(NamedTuple):
    """One collective."""

    number: int
    history: int
    """A hash of this collective and all before it."""
    balance: int
    """Hashes of the messages sent in exchanges so far, less those of the messages expected."""
    label: str
    nbytes: int
    line: str | None
    digest: int
    """A hash of the lineages of the calls that made this collective and all before it."""


Rows = tuple[tuple[Any, ...], ...]
"""Entries as plain tuples, which are ten times as quick to make, and to receive from many ranks."""
NUMBER, HISTORY, BALANCE = range(3)

_REMEMBERED = 128
_MILESTONES, _LONGEST_STRETCH = 64, 1 << 12
_LINES_PER_SAMPLE = 32
"""Finding the user's line takes microseconds, so in a tight loop few entries have it."""


class _Current(threading.local):
    operation: Any = None
    """The function that the user called, while it runs."""
    call: Any = None
    """Its lineage, and the transport whose members must agree on that, if any."""


current = _Current()


def name_of(function: Any) -> str:
    """What a user calls `function`, as in ``sum`` or ``add.reduce``."""
    owner = getattr(function, "__self__", None)
    name: str = getattr(function, "__name__", type(function).__name__).strip("_")
    return f"{owner.__name__}.{name}" if owner and type(owner).__name__ == "ufunc" else name


@lru_cache(1024)
def label(operation: Any, collective: str, detail: Any, dtype: Any) -> tuple[str, int]:
    """A description, and a code for it that unlike ``hash`` is the same in every process."""
    words = [collective]
    if detail is not None:
        words.append(f"by {detail}" if isinstance(detail, str) else f"with root {detail}")
    if dtype is not None:
        words.append(f"of {dtype}")
    if operation is not None:
        words.append(f"for {name_of(operation)}")
    text = " ".join(words)
    return text, crc32(text.encode())


class Ledger:
    """The latest collectives of one group. In a correct program all members write the same."""

    __slots__ = ("_lines_left", "_milestones", "_next_milestone", "entries")

    def __init__(self, group: Group) -> None:
        self._lines_left = _LINES_PER_SAMPLE
        # Making the communicator is the group's first collective.
        self.entries: deque[tuple[Any, ...]] = deque(
            [(1, 0, 0, "making a mesh", 0, None, 0)], _REMEMBERED
        )
        # Ranks that are running report at different moments, but all pass the same milestones.
        self._milestones: deque[tuple[int, int]] = deque(maxlen=_MILESTONES)
        self._next_milestone = 2
        if len(group) > 1:
            ledgers[group] = self

    def enter(
        self,
        operation: Any,
        collective: str,
        nbytes: int,
        detail: Any,
        dtype: Any,
        balance: int = 0,
        lineage: int = 0,
    ) -> int:
        """Note a collective, and return its number. `detail` is any root or operator that it has.

        All members must give the same arguments, except for `balance`: theirs must add up to 0.
        """
        text, code = label(operation, collective, detail, dtype)
        last, line = self.entries[-1], None
        if self._lines_left:
            self._lines_left, line = self._lines_left - 1, locate_call()
        number: int = last[0] + 1
        history, digest = hash((last[1], code, nbytes)), hash((last[6], lineage))
        self.entries.append((number, history, last[2] + balance, text, nbytes, line, digest))
        if number == self._next_milestone:
            self._milestones.append((number, digest))
            self._next_milestone += min(number // 32 + 1, _LONGEST_STRETCH)
        return number

    def digests(self) -> dict[int, int]:
        """The digest now and at the latest milestones, by the number of the collective."""
        last = self.entries[-1]
        return dict(self._milestones.copy()) | {last[0]: last[6]}

    def sample(self) -> int:
        """How many collectives have been entered. The next few will note their lines."""
        self._lines_left = _LINES_PER_SAMPLE
        return int(self.entries[-1][0])

    def snapshot(self) -> Rows:
        """The entries. It is safe to ask from any thread."""
        return tuple(self.entries.copy())


ledgers: dict[Group, Ledger] = {}
