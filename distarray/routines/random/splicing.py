"""Share out one draw of NumPy's among the ranks, though nobody knows where a sample starts.

Most samplers reject some numbers, so sample k starts at an unknown place in the generator's stream.
But two samplers that start at different places soon begin a sample at the same one, and are
identical from there on. So each rank jumps to its share of the stream, drops some samples, and
draws until it reaches the state from which the next rank began. Rank 0 begins where NumPy does.
If every rank meets its successor's very state, their samples end to end are NumPy's.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import HOST
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import replicate
from distarray.primitives.movement.gathering import from_each, from_one
from distarray.primitives.ordering.lines import line_of
from distarray.routines.random.stream import CAN_JUMP

State = dict[str, Any]

_DROPPED = 1 << 9
"""So many samples are all but sure to bring two samplers into step."""
_PROBE = 1 << 14
"""So many tell how much of the stream a sample takes, to well within `_MARGIN`."""
_MARGIN = 1.005
_STRETCH = 1 << 16
_PERIOD = 1 << 128


class _Walker:
    """A copy of a generator that can jump, and that knows how far it has come."""

    def __init__(self, source: Any, draw: Callable[[Any, int], Any]) -> None:
        self.origin: State = source.bit_generator.state
        self.bits = type(source.bit_generator)(0)
        self._generator, self._draw = np.random.Generator(self.bits), draw
        self.bits.state = {**self.origin, "state": {"state": 1, "inc": 0}}
        self._multiplier: int = self.bits.advance(1).state["state"]["state"]
        self.bits.state = self.origin
        self.dtype = self.draw(_PROBE).dtype
        self.rate = self.position() / _PROBE
        """About how many half words a sample takes."""

    def draw(self, count: int) -> Any:
        return self._draw(self._generator, count)

    def position(self) -> int:
        """How many half words lie between the origin and the present state."""
        state, origin, multiplier = self.bits.state, self.origin, self._multiplier
        at, increment, words, bit = origin["state"]["state"], origin["state"]["inc"], 0, 1
        # A jump of 2**k steps flips bit k of a congruential generator, and no lower one.
        while differing := at ^ state["state"]["state"]:
            if differing & bit:
                at, words = (at * multiplier + increment) % _PERIOD, words + bit
            increment, multiplier = (multiplier + 1) * increment % _PERIOD, multiplier**2 % _PERIOD
            bit *= 2
        return int(2 * words - state["has_uint32"] + origin["has_uint32"])

    def start_near(self, position: int) -> None:
        """Go to where a sample starts, a little after `position`; or to the origin, for 0."""
        self.bits.state = self.origin
        if position:
            # Jumping drops a buffered half word, which a sampler of whole words would have kept.
            self.bits.state = {
                **self.origin,
                "state": self.bits.advance(position // 2).state["state"],
            }
            self.draw(_DROPPED)

    def walk(self, start: int, stop: int) -> list[tuple[State, Any]] | None:
        """The samples between two starts, in stretches with their first states; None on a miss."""
        self.start_near(stop)
        goal, end = self.bits.state, self.position()
        self.start_near(start)
        stretches, caution = [], 1.1
        while (left := end - self.position()) > 0:
            before, count = self.bits.state, min(int(left / self.rate / caution) + 1, _STRETCH)
            values = self.draw(count)
            if count > 1 and self.position() > end:
                self.bits.state, caution = before, 2 * caution
            else:
                stretches.append((before, values))
        return stretches if stretches and self.bits.state == goal else None

    def end_after(self, stretches: list[tuple[State, Any]], count: int) -> State:
        """Shorten or lengthen `stretches` to `count` samples, and return the state after them."""
        have = sum([len(values) for _, values in stretches])
        while have > count:
            self.bits.state, values = stretches.pop()
            have -= len(values)
        stretches.append((self.bits.state, self.draw(count - have)))
        return dict(self.bits.state)


def spliced(
    source: Any, draw: Callable[[Any, int], Any], count: int, mesh: DeviceMesh
) -> DistArray | None:
    """``draw(source, count)`` as an uneven line, or None with `source` as it was. Collective."""
    if not isinstance(getattr(source, "bit_generator", None), CAN_JUMP):
        return None
    if mesh.size == 1 or count < 2 * _DROPPED * mesh.size:
        return None
    walker, rank = _Walker(source, draw), mesh._rank
    share = int(_MARGIN * walker.rate * count / mesh.size)
    share -= share % 24  # A sampler that always takes its words in pairs could not get into step.
    stretches = walker.walk(rank * share, (rank + 1) * share) or []
    counts = from_each(mesh, sum([len(values) for _, values in stretches]))
    if not all(counts):
        return None
    edges = np.minimum([0, *accumulate(counts[:-1]), count], count)
    sizes = np.diff(edges)
    last = int(sizes.nonzero()[0][-1])
    source.bit_generator.state = from_one(
        mesh, last, lambda: walker.end_after(stretches, int(sizes[last]))
    )
    drawn = HOST.empty((int(sizes[rank]),), walker.dtype)
    if len(drawn):
        np.concatenate([values for _, values in stretches], out=drawn)
    block = mesh._backend.adopt(drawn)
    return line_of(replicate(DistArray, mesh, block[:0]), block, sizes)
