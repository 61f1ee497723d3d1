"""What each line of the program has passed to its calls, to tell where ranks parted ways.

This only serves the message. That they have parted is told by the arrays' lineages.
"""

import os
from collections.abc import Mapping
from functools import partial
from itertools import repeat
from types import CodeType, FrameType
from typing import NamedTuple

from distarray.supervision.callers import user_frame
from distarray.supervision.ledger import Group

ADVICE = (
    "Their blocks do not belong to one array. Scalars and plain arrays must be the same on every "
    "rank: seed random generators, or make the value with on_root(). Loop over sorted(...) and not "
    "over a set, and catch no error that only some ranks see. For each rank's own data use "
    "DistArray.from_local() or to_local(). DISTARRAY_CHECK=1 stops at the line itself."
)

_MOST_LINES = 1 << 12

is_early = partial(next, repeat(True, 20_000), False)
"""True for the first calls. Of later ones, only those with scalars or plain arrays are noted."""


class _Line:
    """One call in the user's code. A line of text may have several."""

    __slots__ = ("code", "count", "inputs", "lineages", "marks", "number")

    def __init__(self, frame: FrameType) -> None:
        self.code: CodeType = frame.f_code  # It keeps the id in the table's key from being reused.
        self.number = frame.f_lineno
        self.count = self.inputs = self.lineages = 0
        self.marks: dict[int, tuple[int, int]] = {}
        """The two hashes after 1, 2, 4... calls, for ranks that have not come equally far."""

    @property
    def place(self) -> str:
        """The file and the line."""
        return f"{os.path.basename(self.code.co_filename)}:{self.number}"

    def note(self, inputs: int, lineage: int) -> None:
        """The call has been made once more."""
        count = self.count = self.count + 1
        self.inputs, self.lineages = hash((self.inputs, inputs)), hash((self.lineages, lineage))
        if not count & (count - 1):
            self.marks[count] = self.inputs, self.lineages


class Summary(NamedTuple):
    """What a rank tells of one call in the code."""

    place: str
    group: Group
    hashes: dict[int, tuple[int, int]]
    """After so many calls: a hash of their scalars and plain arrays, and one of all operands."""


Summaries = dict[tuple[str, int, Group], Summary]
"""In the order in which the calls were first made."""

_lines: dict[tuple[int, int, int], tuple[_Line, Group]] = {}


def line_of(frame: FrameType, group: Group) -> _Line:
    """The call that `frame` is making, or is working for, on arrays of `group`."""
    found = _lines.get((id(frame.f_code), frame.f_lasti, id(group)))
    if found is None:
        frame = user_frame(frame)
        found = _lines.get(key := (id(frame.f_code), frame.f_lasti, id(group)))
        if found is None:
            found = _Line(frame), group
            if len(_lines) < _MOST_LINES:
                _lines[key] = found
    return found[0]


def summaries() -> Summaries:
    """This rank's lines. It is safe to ask from any thread."""
    return {
        (line.place, offset, group): Summary(
            line.place, group, line.marks | {line.count: (line.inputs, line.lineages)}
        )
        for (_, offset, _), (line, group) in _lines.copy().items()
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
