"""A rank's place in a group, and the gate through which it enters each collective."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import Any

from distarray.backends.threads import Affinity, own_affinity
from distarray.comm.messages import Mail, Message, message_bytes
from distarray.comm.runs import Runs
from distarray.settings import CHECK
from distarray.supervision import trace, turns
from distarray.supervision.callers import locate_call
from distarray.supervision.comparison import Call, require_agreement
from distarray.supervision.deadlock import Wait
from distarray.supervision.ledger import Group, Ledger, current, label
from distarray.supervision.solo import refuse_alone, solo
from distarray.supervision.status import blocking

gates: list[Callable[[Group, str], None]] = []
"""Each is called with the members and a description before a collective, and may refuse it."""


class Membership:
    """The base of `Transport`: it forbids, compares, notes and traces collectives."""

    comparisons = 0
    """How often the members have compared their calls."""

    def __init__(self, members: Group, rank: int, affinities: Sequence[Affinity]) -> None:
        self.comm: Any = None
        """A communicator of our own, or None without MPI."""
        self.members = members
        """Each member's rank in COMM_WORLD."""
        self.affinities = affinities
        self.rank = rank
        self.size = len(members)
        self.entropy = secrets.randbits(32)
        """A random number, which is the same on all members once they have met."""
        self._ledger = Ledger(members)
        self._within: dict[Membership, bool] = {self: True}

    @blocking
    def connect(self, make_comm: Callable[[], Any]) -> None:
        """Get the communicator, and learn where the members sit unless that is known."""
        turns.refuse_in_child()
        self.comm = make_comm()
        self.affinities = self.affinities or self.comm.allgather(own_affinity())

    @property
    def awaited(self) -> Wait:
        """The collective that this rank entered last."""
        return self.members, self._ledger.entries[-1][0]

    @property
    def digest(self) -> int:
        """A hash of the lineages of all calls that have communicated among the members."""
        return int(self._ledger.entries[-1][-1])

    def lies_within(self, other: "Membership") -> bool:
        """Whether all members belong to `other` too."""
        if other not in self._within:
            self._within[other] = set(self.members) <= set(other.members)
        return self._within[other]

    def _enter(
        self,
        collective: str,
        nbytes: int = 0,
        detail: Any = None,
        dtype: Any = None,
        balance: int = 0,
    ) -> int:
        """Every member calls this once per collective, before it sends. See `Ledger.enter`."""
        if running := solo.get():
            refuse_alone(running)
        if get_ident() != turns.holder:
            turns.take()
        if trace.forbidden.get():
            trace.refuse(collective)
        for gate in gates:
            text, _ = label(current.operation, collective, detail, dtype)
            gate(self.members, f"{text}, {nbytes}")
        if CHECK:
            text, _ = label(current.operation, collective, detail, dtype)
            self.compare(text, {"bytes": str(nbytes)} if nbytes else {})
        call = current.call
        is_ours = call and (call[1] is self or (call[1] and self.lies_within(call[1])))
        lineage = call[0] if is_ours else 0
        operation = current.operation
        return self._ledger.enter(operation, collective, nbytes, detail, dtype, balance, lineage)

    @blocking
    def compare(self, operation: str, facts: dict[str, str]) -> None:
        """Raise on all members unless all pass the same. It is neither traced nor forbidden."""
        if running := solo.get():
            refuse_alone(running)
        turns.take()
        self.comparisons += 1
        self._ledger.enter(None, "a DISTARRAY_CHECK comparison", 0, None, None)
        mine = Call(operation, facts, locate_call())
        require_agreement(self.members, self.comm.allgather(mine))

    def _begin(
        self, collective: str, sent: Iterable[Message], received: Iterable[Message], *same: Any
    ) -> None:
        self._enter(collective, *same)
        if trace.traces.get():
            trace.record(
                collective, sum(map(message_bytes, sent)), sum(map(message_bytes, received))
            )

    def _begin_exchange(self, name: str, sends: Mail, receives: Mail, volume: int = 0) -> int:
        """Returns a bound on the bytes of this rank's longest message."""
        balance, largest, rank = 0, 0, self.rank
        if type(sends) is Runs and type(receives) is Runs:
            balance = sends.checksum(rank, True) - receives.checksum(rank, False)
            self._enter(name, volume, None, None, balance)
            if trace.traces.get():
                trace.record(name, sends.nbytes, receives.nbytes)
            return max(sends.nbytes, receives.nbytes)
        for peer, message in sends.items():
            if size := message_bytes(message):
                balance, largest = balance + hash((rank, peer, size)), max(largest, size)
        for peer, message in receives.items():
            if size := message_bytes(message):
                balance, largest = balance - hash((peer, rank, size)), max(largest, size)
        self._begin(name, sends.values(), receives.values(), volume, None, None, balance)
        return largest
