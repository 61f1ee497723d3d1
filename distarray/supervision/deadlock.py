"""The rule that tells a stuck job from a slow one, as pure functions of the ranks' reports.

A rank inside collective n of a group waits for each member that has entered fewer than n there.
The job is at fault if two members entered different things as their n-th, if what the members
send is not what they expect, if one has left without entering what another did, or if waits form a
cycle. A rank that is silent or running may yet arrive, so it proves nothing.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby

from distarray.supervision.ledger import BALANCE, HISTORY, NUMBER, Entry, Rows

Group = Sequence[int]
"""Ranks in COMM_WORLD. In reports they are `abridged`."""

Wait = tuple[Group, int]
"""A group, and the number of one of its collectives."""


@lru_cache(None)
def abridged(group: tuple[int, ...]) -> Group:
    """`group` as a range, if it is one: that is as quick to send and to hash at any size."""
    steps = range(group[0], group[-1] + 1, group[1] - group[0]) if len(group) > 1 else ()
    return steps if tuple(steps) == group else group


@dataclass(frozen=True)
class Report:
    """What a rank says of itself."""

    entries: Mapping[Group, Rows]
    """The latest collectives that it has entered in each of its groups."""
    place: str
    """Where it is, as in ``in sum at job.py:12``."""
    wait: Wait | None = None
    left: bool = False

    def count(self, group: Group) -> int:
        """How many of the group's collectives it has entered."""
        return int(self.entries[group][-1][NUMBER]) if group in self.entries else 0


Reports = Mapping[int, Report]


@dataclass(frozen=True)
class Fault:
    """A mistake from which the job cannot recover."""

    title: str
    involved: frozenset[int]
    """The ranks whose reports prove it."""
    details: tuple[str, ...] = ()


def find_fault(reports: Reports) -> Fault | None:
    """The fault that `reports`, which need not be of all ranks, prove."""
    groups = sorted({group for report in reports.values() for group in report.entries}, key=tuple)
    for find in (_mismatch, _early_exit):
        for group in groups:
            members = {rank: reports[rank] for rank in group if rank in reports}
            if fault := find(group, members):
                return fault
    return _cycle(reports)


def _mismatch(group: Group, members: Reports) -> Fault | None:
    ledgers = {rank: r.entries[group] for rank, r in members.items() if group in r.entries}
    # An entry's history covers all before it, so ranks that end alike need no more comparing.
    distinct = {own[-1][:2]: own for own in ledgers.values()}.values()
    histories: dict[int, set[int]] = {}
    for row in chain(*distinct):
        histories.setdefault(row[NUMBER], set()).add(row[HISTORY])
    suspects = [number for number, seen in histories.items() if len(seen) > 1]
    for number in sorted({*sorted(suspects)[:1], *_unbalanced(ledgers, len(group))}):
        entered = _entered(ledgers, number)
        if len({entry.history for entry in entered.values()}) > 1:
            # If these agree, the difference lies further back than the ledgers remember.
            alike = len({(entry.label, entry.nbytes) for entry in entered.values()}) == 1
            details = [] if alike else _sides(entered)
        elif len(entered) == len(group) and sum([e.balance for e in entered.values()]) != 0:
            details = [*_sides(entered), "what some of them send is not what the others expect"]
        else:
            continue
        details.append("DISTARRAY_CHECK=1 stops at the first line where they differ")
        return Fault("ranks made different collective calls", frozenset(entered), tuple(details))
    return None


def _entered(ledgers: Mapping[int, Rows], number: int) -> dict[int, Entry]:
    """Collective `number` of each rank that has entered it and still remembers it."""
    places = [(rank, own, number - own[0][NUMBER]) for rank, own in ledgers.items()]
    return {rank: Entry._make(own[k]) for rank, own, k in places if 0 <= k < len(own)}


def _unbalanced(ledgers: Mapping[int, Rows], size: int) -> list[int]:
    """The first collective after which what was sent and what was expected differ, if any."""
    if len(ledgers) < size:
        return []
    first = max([own[0][NUMBER] for own in ledgers.values()])
    shared = range(first, min([own[-1][NUMBER] for own in ledgers.values()]) + 1)

    def differs(number: int) -> bool:
        return bool(sum([own[number - own[0][NUMBER]][BALANCE] for own in ledgers.values()]))

    return list(shared[bisect_left(shared, True, key=differs) :][:1])


def _sides(entered: Mapping[int, Entry]) -> list[str]:
    return by_ranks({rank: f"entered {_show(entry)}" for rank, entry in entered.items()})


def _early_exit(group: Group, members: Reports) -> Fault | None:
    gone = {rank: report.count(group) for rank, report in members.items() if report.left}
    fewest = min(gone.values(), default=None)
    ahead = {r: m for r, m in members.items() if fewest is not None and m.count(group) > fewest}
    if fewest is None or not ahead:
        return None
    behind = [rank for rank, count in gone.items() if count == fewest]
    missed = list(_entered({r: m.entries[group] for r, m in ahead.items()}, fewest + 1).values())
    what = _show(missed[0]) if missed else "all of the collectives"
    return Fault(
        "deadlock" if any([report.wait for report in ahead.values()]) else "unmatched collective",
        frozenset([*behind, *ahead]),
        (f"{name_ranks(behind)} never joined {name_ranks(ahead)} in {what}",),
    )


def _cycle(reports: Reports) -> Fault | None:
    stuck = {rank: report.wait for rank, report in reports.items() if report.wait}
    awaited = {wait: _absent(wait, reports) for wait in set(stuck.values())}
    # Whoever waits for no stuck rank may go on, and so may those that wait for it, and so on.
    while free := {wait for wait, absent in awaited.items() if absent.isdisjoint(stuck)}:
        stuck = {rank: wait for rank, wait in stuck.items() if wait not in free}
        awaited = {wait: absent for wait, absent in awaited.items() if wait not in free}
    return Fault("deadlock", frozenset(stuck)) if stuck else None


def _absent(wait: Wait, reports: Reports) -> set[int]:
    group, number = wait
    return {rank for rank in group if rank in reports and reports[rank].count(group) < number}


def describe_ranks(reports: Reports) -> list[str]:
    """Lines that say where the ranks are."""
    waits = {report.wait for report in reports.values() if report.wait}
    absent = {wait: _absent(wait, reports) for wait in waits}
    awaited = {wait: f", for {name_ranks(ranks)}" for wait, ranks in absent.items() if ranks}

    def describe(report: Report) -> str:
        if report.wait:
            return f"waiting {report.place}{awaited.get(report.wait, '')}"
        return f"{'left' if report.left else 'running'} {report.place}"

    return by_ranks({rank: describe(report) for rank, report in reports.items()})


def _show(entry: Entry) -> str:
    size = f" ({entry.nbytes} bytes)" if entry.nbytes else ""
    return entry.label + size + (f" at {entry.line}" if entry.line else "")


def by_ranks(texts: Mapping[int, str]) -> list[str]:
    """One line for each distinct text, after the ranks that have it."""
    groups: dict[str, list[int]] = {}
    for rank in sorted(texts):
        groups.setdefault(texts[rank], []).append(rank)
    return [f"{name_ranks(ranks)}: {text}" for text, ranks in groups.items()]


def name_ranks(ranks: Iterable[int]) -> str:
    """As in ``rank 3`` or ``ranks 0, 1, 4-9``."""
    ordered, parts = sorted(ranks), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {', '.join(parts)}"
