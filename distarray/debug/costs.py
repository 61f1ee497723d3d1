"""What each line has cost the job, from the records of all ranks, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from distarray.debug.recording import COLLECTIVE, COMPUTING, REPEATED, Record, Tally
from distarray.debug.reports import Place, SourceLine
from distarray.supervision.deadlock import Wait
from distarray.supervision.trace import format_bytes

_SHORT_MESSAGE = 1 << 14
"""Below this, a message takes as long as an empty one."""
_MANY = 100
"""Runs or collectives of one line, from which on it is worth vectorising."""
_SHORT_SECONDS = 1e-4
"""An operation on arrays that takes less than this is mostly overhead."""


@dataclass(frozen=True)
class Line(SourceLine):
    """What one line of the user's has cost. Times are in seconds, and are means over the ranks."""

    filename: str
    number: int
    runs: int
    computing: float
    """On this rank's own share of distributed arrays."""
    communicating: float
    waiting: float
    """In collectives, for ranks that came later."""
    repeated: float
    """On what every rank does whole: Python, plain arrays and other libraries."""
    imbalance: float
    """How much longer the busiest rank computed than the mean."""
    collectives: int
    bytes_sent: int
    """By all ranks together."""
    peak_bytes: int
    """The most memory that any rank had resident."""
    gathers: int
    reasons: tuple[str, ...]
    """Why large work was left to NumPy."""
    replayed: int
    planned: int
    """How many of all ranks' elementwise calls were replayed, and how many were not."""

    @property
    def seconds(self) -> float:
        """All of its time."""
        return self.computing + self.communicating + self.waiting + self.repeated


def _shares_of_waiting(records: Sequence[Record]) -> dict[Place, float]:
    """The rank that comes last to a collective waits for none, so its time is the cost itself."""
    shortest: dict[Wait, float] = {}
    for record in records:
        for key, (_, seconds) in record.collectives.items():
            shortest[key] = min(seconds, shortest.get(key, seconds))
    waited: dict[Place, float] = defaultdict(float)
    spent: dict[Place, float] = defaultdict(float)
    for record in records:
        for key, (place, seconds) in record.collectives.items():
            waited[place] += seconds - shortest[key]
            spent[place] += seconds
    return {place: waited[place] / seconds for place, seconds in spent.items() if seconds}


def lines_of(records: Sequence[Record]) -> list[Line]:
    """The lines that any rank has run, the costliest first."""
    shares, lines = _shares_of_waiting(records), []
    for place in sorted({place for record in records for place in record.tallies if place[0]}):
        tallies = [record.tallies.get(place) or Tally() for record in records]
        means = [fmean([tally.seconds[k] for tally in tallies]) for k in range(3)]
        busy = [tally.seconds[COMPUTING] + tally.seconds[REPEATED] for tally in tallies]
        waiting = means[COLLECTIVE] * shares.get(place, 0)
        lines.append(
            Line(
                *place,
                runs=max([tally.runs for tally in tallies]),
                computing=means[COMPUTING],
                communicating=means[COLLECTIVE] - waiting,
                waiting=waiting,
                repeated=means[REPEATED],
                imbalance=max(max(busy) - fmean(busy), 0),
                collectives=max([tally.collectives for tally in tallies]),
                bytes_sent=sum([tally.bytes_sent for tally in tallies]),
                peak_bytes=max([tally.peak_bytes for tally in tallies]),
                gathers=max([tally.gathers for tally in tallies]),
                replayed=sum([tally.replayed for tally in tallies]),
                planned=sum([tally.planned for tally in tallies]),
                reasons=tuple(sorted(set().union(*[tally.reasons for tally in tallies]))),
            )
        )
    return sorted(lines, key=lambda line: -line.seconds)


def remedies(line: Line, ranks: int) -> Iterator[tuple[float, str]]:
    """Each change that `line` suggests, with the most seconds that it could gain."""
    shared = line.repeated * (1 - 1 / max(ranks, 2))
    traffic = f"{format_bytes(line.bytes_sent)} in {line.collectives} collectives"
    is_short = line.bytes_sent < _SHORT_MESSAGE * ranks * line.collectives
    if line.reasons:
        causes = " and ".join(line.reasons)
        text = f"{causes} cannot be distributed; use NumPy's functions on whole, plain arrays"
        yield line.communicating + shared, text
    elif line.gathers:
        text = "gathers a whole array on every rank; reduce or thin it first, or do so less often"
        yield line.communicating + shared, text
    elif line.collectives > _MANY and is_short:
        text = f"sends {traffic}; work on whole arrays, not on an element or a row at a time"
        overhead = line.computing if line.computing < _SHORT_SECONDS * line.collectives else 0
        yield line.communicating + overhead, text
    elif line.collectives and not is_short:
        text = f"moves {traffic}; work along the axes that are not split (the first one is)"
        yield line.communicating, text
    if line.runs > _MANY and line.repeated < _SHORT_SECONDS * line.runs:
        yield (
            line.repeated,
            f"every rank runs it {line.runs} times; make the loop one array operation",
        )
    else:
        yield (
            shared,
            "every rank repeats this work, which is plain Python, NumPy or another library",
        )
    if line.computing > line.repeated:
        text = "some ranks hold more of its arrays than others; rebalance() after masks and slices"
        yield line.imbalance, text
    yield line.computing / 2, "is distributed already; twice as many ranks would halve it"
