"""An exchange of halos among neighbours, which is planned once and made at every step of a loop."""

from collections.abc import Sequence
from typing import Any

from distarray.backends.host import HOST, Backend, Block
from distarray.comm.requests import arrivals, complete
from distarray.comm.transport import Transport
from distarray.settings import config
from distarray.supervision import trace
from distarray.supervision.deadlock import Wait
from distarray.supervision.launch import load_mpi
from distarray.supervision.status import blocking

Strips = Sequence[tuple[int, int]]
"""For each strip, the number of the other rank in the group, and its bytes."""

_BARE_BYTES = 1 << 20
"""A strip up to this size is never cut into portions, unless ``max_message_bytes`` says so."""


class Swap:
    """One rank's share of the exchange. Members that have no strips make it too."""

    def __init__(self, group: Transport, sends: Strips, receives: Strips, backend: Backend) -> None:
        self._group, self._backend, rank = group, backend, group.rank
        self._to, self._from = ([peer for peer, _ in own] for own in (sends, receives))
        self._sent, self._received = (sum([n for _, n in own]) for own in (sends, receives))
        self._largest = max([nbytes for _, nbytes in (*sends, *receives)], default=0)
        self._balance = sum([hash((rank, peer, nbytes)) for peer, nbytes in sends])
        self._balance -= sum([hash((peer, rank, nbytes)) for peer, nbytes in receives])
        self._byte = load_mpi().BYTE if backend is HOST and self._largest <= _BARE_BYTES else None
        arrivals.prepare()

    @property
    def awaited(self) -> Wait:
        """The collective that this rank entered last."""
        return self._group.awaited

    @blocking
    def start(self, strips: Sequence[Block], places: Sequence[Block], wait: bool) -> None:
        """Send `strips`, and fill `places`.

        Unless it is to `wait`, it joins the `arrivals`, and all must be C-ordered numbers.
        """
        group = self._group
        requests: list[Any] = []
        packed: Any = ()
        group._enter("send_receive", 0, None, None, self._balance)
        if trace.traces.get():
            joined = bool(arrivals.pending) and not wait
            trace.record("send_receive", self._sent, self._received, joined)
        if wait or self._byte is None or self._largest > config.max_message_bytes:
            sends = [(peer, (strip,)) for peer, strip in zip(self._to, strips)]
            receives = [(peer, (place,)) for peer, place in zip(self._from, places)]
            requests, packed = group.post_strips(sends, receives, self._backend)
        else:
            for peer, place in zip(self._from, places):
                requests.append(group.comm.Irecv((place, self._byte), peer))
            for peer, strip in zip(self._to, strips):
                requests.append(group.comm.Isend((strip, self._byte), peer))
        if wait:
            complete(requests, packed)
        else:
            arrivals.pending.append((group.awaited, requests, packed, places))
