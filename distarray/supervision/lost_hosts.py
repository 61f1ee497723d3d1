"""Decide that a host is lost, and never take a busy one for it.

A lifeline that falls silent proves little, since MPI may use another network. So the rank at its
other end is pinged through MPI. (A ping to a rank that we have never talked to can crash MPICH.)
No answer proves little too, since compiled code may hold Python's lock for hours. The host is lost
only if the ping goes unanswered for long, and all that time either

- every lifeline to it is silent, so that not even its kernel answers; or
- its watchdog says, over a lifeline that is left, that it is looking for messages.

A lifeline that is closed or reset starts nothing: a firewall may have done that, and a rank that
has died is the launcher's to notice.
"""

import selectors
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from distarray.supervision.lifelines import Lifeline

_ROUND_SECONDS = 1.0
_FEWEST_ROUNDS = 15
_WARNING_ROUND = 3
"""MPI may crash on a lost host before we are sure of it, so the cause is named early."""

_ARE_YOU_POLLING, _POLLING, _NOT_POLLING, _ENDING = b"?+-x"


class Pinger(Protocol):
    """The side of the watchdog that calls MPI. Such a call may never return, so we make none."""

    released: bool
    polls: int

    def ping(self, peer: int) -> None:
        """Ask `peer` for a sign that MPI reaches it."""

    def has_answered(self, peer: int) -> bool:
        """Whether it has given that."""


class Loss(NamedTuple):
    """A host that is lost, and an address of it that has fallen silent."""

    host: str
    address: str


@dataclass(eq=False)
class _Neighbour:
    host: str
    rank: int
    lines: list[Lifeline] = field(default_factory=list)
    """Those that are still open."""
    was_reset: bool = False
    """Whether a line was closed, so that nothing is known of the network that it ran over."""
    silent: str | None = None
    """An address that has fallen silent, for as long as no ping has been answered since."""
    rounds: int = 0
    """In how many rounds it should have answered."""
    grace: float = 0
    """How many rounds its other lines still get to fall silent too. Asking would delay that."""
    asked: bool = False
    """Whether it has yet to say if it is polling."""
    polls: int = 0
    """How often we had polled when it last asked us."""


class HostGuard:
    """Watches the lifelines of one rank."""

    def __init__(
        self, lines: Sequence[Lifeline], hosts: Sequence[str], seconds: float, pinger: Pinger
    ) -> None:
        self._pinger = pinger
        self._patience = max(seconds / 2 / _ROUND_SECONDS, _FEWEST_ROUNDS)
        self._grace = seconds / 6 / _ROUND_SECONDS + 1
        self._selector = selectors.DefaultSelector()
        self._neighbours: dict[int, _Neighbour] = {}
        for line in lines:
            neighbour = _Neighbour(hosts[line.peer], line.peer)
            self._neighbours.setdefault(line.peer, neighbour).lines.append(line)
            self._selector.register(line.connection, selectors.EVENT_READ, line)

    def wait(self, warn: Callable[[Loss, float], object]) -> Loss | None:
        """Return once the job has to end: with the loss, or None if a neighbour has told us so.

        `warn` is told of a host that is likely to be lost, and how many seconds it has left.
        """
        neighbours = self._neighbours.values()
        while True:
            doubted = [each for each in neighbours if each.silent]
            # Rounds are counted and not timed, as this thread too may have been kept waiting.
            time.sleep(_ROUND_SECONDS if doubted else 0)
            for key, _ in self._selector.select(0 if doubted else None):
                if _ENDING in self._receive(key.data):
                    # If it has lost us, its own message may not get through.
                    sender = self._neighbours[key.data.peer]
                    return self._spread(Loss(sender.host, sender.silent) if sender.silent else None)
            for neighbour in doubted:
                if loss := self._examine(neighbour, warn):
                    return self._spread(loss)

    def _receive(self, line: Lifeline) -> bytes:
        neighbour = self._neighbours[line.peer]
        try:
            words = line.connection.recv(64)
        except ConnectionError:
            words = b""
        except OSError:
            self._drop(line)
            self._pinger.ping(neighbour.rank)
            neighbour.silent, neighbour.grace = neighbour.silent or line.address, self._grace
            return b""
        if not words:
            self._drop(line)
            neighbour.was_reset = True
        if _ARE_YOU_POLLING in words:
            polling, neighbour.polls = self._pinger.polls > neighbour.polls, self._pinger.polls
            _send([line], _POLLING if polling else _NOT_POLLING)
        if neighbour.asked and (_POLLING in words or _NOT_POLLING in words):
            neighbour.asked = False
            neighbour.rounds += _POLLING in words
        return words

    def _drop(self, line: Lifeline) -> None:
        neighbour = self._neighbours[line.peer]
        self._selector.unregister(line.connection)
        line.connection.close()
        neighbour.lines.remove(line)
        neighbour.asked = False

    def _examine(self, neighbour: _Neighbour, warn: Callable[[Loss, float], object]) -> Loss | None:
        assert neighbour.silent
        if self._pinger.released or self._pinger.has_answered(neighbour.rank):
            neighbour.silent, neighbour.rounds = None, 0
        elif neighbour.rounds >= self._patience:
            return Loss(neighbour.host, neighbour.silent)
        elif not neighbour.lines:
            neighbour.rounds += not neighbour.was_reset
            if neighbour.rounds == _WARNING_ROUND and not neighbour.was_reset:
                left = (self._patience - neighbour.rounds) * _ROUND_SECONDS
                warn(Loss(neighbour.host, neighbour.silent), left)
        elif neighbour.grace > 0:
            neighbour.grace -= 1
        elif not neighbour.asked:
            neighbour.asked = True
            _send(neighbour.lines[:1], _ARE_YOU_POLLING)
        return None

    def _spread(self, loss: Loss | None) -> Loss | None:
        """Have the neighbours that are in reach end their ranks too."""
        for neighbour in self._neighbours.values():
            _send(neighbour.lines, _ENDING)
        return loss


def _send(lines: Sequence[Lifeline], word: int) -> None:
    for line in lines:
        with suppress(OSError):
            line.connection.send(bytes([word]))
