"""Find two ranks whose ledgers hold different lineages, and have them say where they parted."""

import time
from collections.abc import Mapping

from distarray.supervision import lines
from distarray.supervision.deadlock import Group

TITLE = "ranks have computed different things"

Digests = Mapping[Group, Mapping[int, int]]
"""For each group of a rank: its digest of lineages after some numbers of collectives."""

_ANSWER_SECONDS = 3.0
_REMEMBERED = 256


class Parting:
    """What the ranks of a watch have reported of their digests."""

    def __init__(self) -> None:
        self.suspects: tuple[int, ...] = ()
        """Two ranks that differ, once there are any."""
        self.answers: dict[int, lines.Summaries] = {}
        self._seen: dict[Group, dict[int, tuple[int, int]]] = {}
        self._asked = 0.0

    def receive(self, rank: int, digests: Digests) -> None:
        """Compare a rank's digests with the first that were reported for the same collectives."""
        for group, own in digests.items():
            seen = self._seen.setdefault(group, {})
            for number, digest in own.items():
                other, expected = seen.setdefault(number, (rank, digest))
                if digest != expected and not self.suspects:
                    self.suspects = tuple(sorted([other, rank]))
            for number in sorted(seen)[:-_REMEMBERED]:
                del seen[number]

    def must_ask(self) -> bool:
        """True once: when the suspects are to be asked for their lines."""
        if self._asked or not self.suspects:
            return False
        self._asked = time.monotonic()
        return True

    def verdict(self) -> list[str] | None:
        """The lines of the message, once the suspects have answered or have had their time."""
        if len(self.answers) == 2:
            return lines.first_difference({k: self.answers[k] for k in self.suspects})
        if not self._asked or time.monotonic() < self._asked + _ANSWER_SECONDS:
            return None
        return ["ranks {} and {} differ".format(*self.suspects)]
