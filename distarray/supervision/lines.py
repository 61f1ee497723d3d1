"""What each line of the program has passed to its calls, to tell where ranks parted ways.

This only serves the message. That they have parted is told by the arrays' lineages.
"""

import os
from collections.abc import Mapping
from functools import partial
from itertools import repeat
from types import CodeType, FrameType
from typing import NamedTuple

from distarray.supervision.callers import line_number, user_frame
from distarray.supervision.ledger import Group

ADVICE = (
    "Their blocks do not belong to one array. Scalars and plain arrays must be the same on every "
    "rank: seed random generators, or make the value with on_root(). Loop over sorted(...) and not "
    "over a set, and catch no error that only some ranks see. For each rank's own data use "
    "DistArray.from_local() or to_local(). DISTARRAY_CHECK=1 stops at the line itself."
)

_MOST_LINES = 1 << 12
_BATCH = 32
"""A line's calls are hashed so many at a time."""

Hashes = dict[int, tuple[int, int]]
"""For some counts of a line's calls: a hash of their plain operands, and one of their lineages."""

is_early = partial(next, repeat(True, 20_000), False)
"""True for the first calls. Of later ones, only those with scalars or plain arrays are noted."""


class Line:
    """One call in the user's code. A line of text may have several."""

    __slots__ = ("_folded", "_marks", "_notes", "code", "offset")

    def __init__(self, frame: FrameType) -> None:
        self.code: CodeType = frame.f_code  # It keeps the id in the table's key from being reused.
        self.offset = frame.f_lasti
        self._notes: list[int] = []
        """The inputs and the lineage of each of the latest calls."""
        self._folded = 0, 0, 0
        """How many calls came before those, a hash of their inputs, and one of their lineages."""
        self._marks: Hashes = {}
        """The two hashes after 1, 2, 4... calls, for ranks that have not come equally far."""

    @property
    def place(self) -> str:
        """The file and the line."""
        return f"{os.path.basename(self.code.co_filename)}:{line_number(self.code, self.offset)}"

    def note(self, inputs: int, lineage: int) -> None:
        """The call has been made once more."""
        self._notes += inputs, lineage
        if len(self._notes) >= 2 * _BATCH:
            count, hashes = self._folded[0] + _BATCH, self._after(_BATCH)
            if not count & (count - 1):
                self._marks = self.hashes()
            self._folded, self._notes = (count, *hashes), []

    def _after(self, calls: int) -> tuple[int, int]:
        """The two hashes, with the first `calls` of the latest added."""
        (_, inputs, lineages), notes = self._folded, self._notes[: 2 * calls]
        if not notes:
            return inputs, lineages
        return hash((inputs, *notes[::2])), hash((lineages, *notes[1::2]))

    def hashes(self) -> Hashes:
        """The marks, and the hashes after all calls."""
        before, latest = self._folded[0], len(self._notes) // 2
        counts = [n for n in (1, 2, 4, 8, 16) if n < latest and not before]
        return self._marks | {before + n: self._after(n) for n in (*counts, latest)}


class Summary(NamedTuple):
    """What a rank tells of one call in the code."""

    place: str
    group: Group
    hashes: Hashes


Summaries = dict[tuple[str, int, Group], Summary]
"""In the order in which the calls were first made."""

_lines: dict[tuple[int, int, int], tuple[Line, Group]] = {}


def line_of(frame: FrameType, group: Group) -> Line:
    """The call that `frame` is making, or is working for, on arrays of `group`."""
    found = _lines.get((id(frame.f_code), frame.f_lasti, id(group)))
    if found is None:
        frame = user_frame(frame)
        found = _lines.get(key := (id(frame.f_code), frame.f_lasti, id(group)))
        if found is None:
            found = Line(frame), group
            if len(_lines) < _MOST_LINES:
                _lines[key] = found
    return found[0]


def summaries() -> Summaries:
    """This rank's lines. It is safe to ask from any thread."""
    found = [(line.place, line, group) for line, group in _lines.copy().values()]
    return {
        (place, line.offset, group): Summary(place, group, line.hashes())
        for place, line, group in found
    }


def first_difference(sides: Mapping[int, Summaries]) -> list[str]:
    """Lines for a message that say where the two ranks of `sides` first differ."""
    ranks = set(sides)
    tables = [
        {key: line for key, line in table.items() if ranks <= set(line.group)}
        for table in sides.values()
    ]
    who, (first, second) = "ranks {} and {}".format(*sides), tables
    shared = [key for key in first if key in second]

    def differing(part: int) -> list[tuple[str, int, Group]]:
        def differs(a: Summary, b: Summary) -> bool:
            return any([a.hashes[n][part] != b.hashes[n][part] for n in a.hashes.keys() & b.hashes])

        return [key for key in shared if differs(first[key], second[key])]

    if keys := differing(0):
        return [f"{who} first pass different scalars or plain arrays at {keys[0][0]}"]
    keys, found = differing(1)[:1], []
    for rank, own, other in zip(sides, tables, tables[::-1]):
        before = list(own)[: list(own).index(keys[0])] if keys else own
        # A rank may look at an array alone, so the last such line is the likeliest cause.
        alone = [key[0] for key in before if key not in other]
        found += [f"only rank {rank} made the call at {place}" for place in alone[-1:]]
    for key in () if found else shared:
        counts = max(first[key].hashes), max(second[key].hashes)
        if counts[0] != counts[1]:
            found = ["{} have made the call at {} {} and {} times".format(who, key[0], *counts)]
            break
    found[:0] = [f"{who} first work on different arrays at {key[0]}" for key in keys]
    return found or [f"{who} differ"]
