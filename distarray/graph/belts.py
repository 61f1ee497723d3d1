"""Sweep through a result that the program has dropped, without storing all of it.

Take ``flux = u[1:] - u[:-1]`` and then ``flux[1:] - flux[:-1]``. If nothing else has `flux` when
the sweep begins, only the rows between its writer and its last reader matter at any time. A *belt*
keeps moving those back to the start of their memory, which so stays in the cache. The rest of that
memory is never touched.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from distarray.backends.host import HOST
from distarray.graph.wavefront import Lagging, Span


class Belt:
    """Moves rows within the stretch of `memory` that the first of its `users` has yet to fill.

    `users` are the passes that touch `memory`, in order, each with the span that it touches.
    """

    def __init__(self, memory: Any, users: Sequence[tuple[Lagging, Span]]) -> None:
        self._bytes, self._users = memory.reshape(-1).view("u1"), users
        self._writer, self._span = writer, span = users[0]
        self._start = span.low + writer.done[0] * span.stride
        self._stop = span.low + (writer.rows - writer.done[1]) * span.stride
        self.memory, self.shift = memory, 0
        """The rows that matter lie `shift` bytes before their own place in `memory`."""

    def prepare(self, targets: Mapping[Lagging, int]) -> None:
        """Make room for the passes to run up to these rows."""
        low, high = self._live()
        ends = [s.high + (targets[x] - 1) * s.stride for x, s in self._users if x in targets]
        if low < self._start or max(ends, default=low) > self._stop:
            self.move(0)  # These rows reach data that was there before.
        elif low - self.shift - self._start >= 2 * (high - low):
            self.move(low - self._start)

    def move(self, shift: int) -> None:
        """Put the rows that matter `shift` bytes before their own place."""
        if shift != self.shift:
            low, high = (address - HOST.address(self._bytes) for address in self._live())
            rows = self._bytes[low - self.shift : high - self.shift]
            self._bytes[low - shift : high - shift], self.shift = rows, shift

    def _live(self) -> tuple[int, int]:
        """The addresses between which bytes have been written that may yet be read."""
        high = self._span.low + self._writer.done[0] * self._span.stride
        lows = [s.low + x.done[0] * s.stride for x, s in self._users if sum(x.done) < x.rows]
        return min([high, *lows]), high


def belt_for(memory: Any, passes: Sequence[Lagging]) -> Belt | None:
    """None unless the first pass to use `memory` fills one stretch of it, and reads none."""
    root = id(HOST.root(memory))
    users = [(each, span) for each in passes for span in each.spans[0] if span.root == root]
    first, span = users[0]
    if first.launch.fold:
        return None  # A reduction adds to what its partials hold already.
    own = [x for x in first.parts if getattr(x, "base", None) is memory]
    is_filled = len(own) == 1 and span.writes and own[0].nbytes == first.rows * span.stride
    return Belt(memory, users) if is_filled and span.high - span.low == span.stride else None
