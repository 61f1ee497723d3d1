"""An exchange of halos among neighbours, which is planned once and made at every step of a loop."""

from collections.abc import Sequence
from math import prod
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import HOST, Backend, Block, DType
from distarray.comm.requests import Persistent, arrivals
from distarray.comm.transport import Transport
from distarray.layout.boxes import Shape
from distarray.layout.caches import charge
from distarray.settings import config
from distarray.supervision import trace
from distarray.supervision.deadlock import Wait
from distarray.supervision.status import blocking

_SMALL_BYTES = 1 << 20
"""A strip up to this size is never cut into portions, unless ``max_message_bytes`` says so."""
_CHANNEL_BYTES = 1 << 10


class Strip(NamedTuple):
    """What is sent to, or received from, the member `peer` of a group."""

    peer: int
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        """Its length."""
        return prod(self.shape) * self.dtype.itemsize


class _Channel:
    """Host memory for the strips of one exchange at a time, with persistent requests on it."""

    def __init__(
        self, comm: Any, sends: Sequence[Strip], receives: Sequence[Strip], backend: Backend
    ) -> None:
        self._backend = backend
        self._going, self._coming = (list(map(self._buffer, own)) for own in (sends, receives))
        self.places = list(map(self._place, self._coming))
        self.requests = Persistent(
            comm,
            zip([x.peer for x in sends], self._going),
            zip([x.peer for x in receives], self._coming),
        )
        self.watched = self.requests, *self.places
        self.idle = sum(map(getrefcount, self.watched))
        """There are more references while strips travel, or any work has yet to read one."""

    def _buffer(self, strip: Strip) -> Any:
        return np.empty(strip.shape, strip.dtype)

    def _place(self, buffer: Any) -> Block:
        return buffer

    def pack(self, strips: Sequence[Block]) -> list[Any]:
        """Make the requests ready to start. Returns what is to be unpacked once they complete."""
        for buffer, strip in zip(self._going, strips):
            buffer[...] = strip
        return []


class _StagedChannel(_Channel):
    """The same for strips on a GPU, which are copied to and from page-locked memory."""

    _backend: Any
    _last_copy: Any = None
    """The event of its end. Those before it were queued earlier, on `_stream`."""
    _stream: Any = None

    def _buffer(self, strip: Strip) -> Any:
        return self._backend.pinned(strip.nbytes).view(strip.dtype).reshape(strip.shape)

    def _place(self, buffer: Any) -> Block:
        return self._backend.empty(buffer.shape, buffer.dtype)

    def _take_over(self) -> None:
        """Arrays of one form share channels, so another stream may still be using this one."""
        before, self._stream = self._stream, self._backend.current_stream()
        if before is not None and before is not self._stream:
            before.synchronize()

    def pack(self, strips: Sequence[Block]) -> list[Any]:
        self._take_over()
        for buffer, strip in zip(self._going, strips):
            self._last_copy = self._backend.stage_out(strip.plain(), buffer)
        if self._last_copy is not None:
            self._last_copy.synchronize()
        return [self]

    def unpack(self) -> None:
        """Start to copy what has arrived to its places."""
        self._take_over()
        for buffer, place in zip(self._coming, self.places):
            self._last_copy = self._backend.stage_in(buffer, place)


class Swap:
    """One rank's share of the exchange. Members that have no strips make it too."""

    def __init__(
        self, group: Transport, sends: Sequence[Strip], receives: Sequence[Strip], backend: Backend
    ) -> None:
        self._group, self._sends, self._receives, self._backend = group, sends, receives, backend
        going, coming = ([(x.peer, x.nbytes) for x in own] for own in (sends, receives))
        self._sent, self._received = (sum([n for _, n in own]) for own in (going, coming))
        self._largest = max([nbytes for _, nbytes in going + coming], default=0)
        self._balance = sum([hash((group.rank, peer, nbytes)) for peer, nbytes in going])
        self._balance -= sum([hash((peer, group.rank, nbytes)) for peer, nbytes in coming])
        on_host = backend is HOST or not backend.support.direct
        self._has_channels = on_host and self._largest <= _SMALL_BYTES
        self._channels: list[_Channel] = []
        arrivals.prepare()

    @property
    def awaited(self) -> Wait:
        """The collective that this rank entered last."""
        return self._group.awaited

    @blocking
    def start(self, strips: Sequence[Block], wait: bool) -> list[Block]:
        """Send `strips` as they are now. Returns the blocks that the `arrivals` are to fill."""
        group = self._group
        awaited = group.members, group._enter("send_receive", 0, None, None, self._balance)
        if trace.traces.get():
            joined = bool(arrivals.pending) and not wait
            trace.record("send_receive", self._sent, self._received, joined)
        if self._has_channels and self._largest <= config.max_message_bytes:
            channel = self._idle_channel()
            places: list[Block] = channel.places
            arrivals.pending.append((awaited, channel.requests, channel.pack(strips), places))
            for request in channel.requests:
                request.Start()
        else:
            places = [self._backend.empty(x.shape, x.dtype) for x in self._receives]
            strips = [x if wait or x.base is None else x.copy() for x in strips]
            sends = [(x.peer, (strip,)) for x, strip in zip(self._sends, strips)]
            receives = [(x.peer, (place,)) for x, place in zip(self._receives, places)]
            posted = group.post_strips(sends, receives, self._backend)
            arrivals.pending.append((awaited, *posted, places))
        if wait:
            arrivals.wait()
        return places

    def _idle_channel(self) -> _Channel:
        for channel in self._channels:
            if sum(map(getrefcount, channel.watched)) == channel.idle:
                return channel
        charge(_CHANNEL_BYTES + self._sent + self._received)
        kind = _Channel if self._backend is HOST else _StagedChannel
        self._channels.append(kind(self._group.comm, self._sends, self._receives, self._backend))
        return self._channels[-1]
