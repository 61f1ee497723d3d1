"""The transport: every message passes through here, to be split, packed and recorded."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block
from distarray.backends.insides import take_flags
from distarray.backends.reducers import fold, is_inexact
from distarray.comm.float_errors import HeldErrors, holding_errors, may_have_erred, report
from distarray.comm.membership import Membership
from distarray.comm.messages import Envelope, Mail, Message, message_bytes, portion
from distarray.comm.pickles import check_seal, seal, unseal, unseal_all
from distarray.comm.requests import Flight, complete
from distarray.comm.runs import Runs, mail_bytes
from distarray.comm.staging import (
    DeviceEnvelope,
    bare,
    envelope_of,
    incoming,
    one_ahead,
    outgoing,
    prepared,
)
from distarray.layout.grid import unsplit
from distarray.settings import config
from distarray.supervision import trace
from distarray.supervision.launch import load_mpi
from distarray.supervision.status import blocking

_ROUND_BYTES = 1 << 23
_ROUND_BYTES_PER_PEER = 1 << 18
_DIRECT_GATHER_BYTES = 1 << 17
"""From here on, a rank's slot is sent straight to each peer. MPICH's Allgatherv is slower."""
_FEW = 4
"""So it is among this many ranks at any size, which saves packing."""
_GATHERED_REDUCTION_BYTES = 1 << 16

Addressed = Sequence[tuple[int, Message]]


class Transport(Membership):
    """Collectives among a fixed group of ranks, for any fixed-size dtype and any strides.

    A large transfer goes in rounds, which bounds the scratch space and keeps counts within 32 bits.
    All members must agree on the number of rounds, so it is derived from `volume`, a bound on any
    member's bytes that is equal on all. A group of one rank sends and records nothing.
    """

    def _rounds(self, volume: int, backend: Backend) -> int:
        if volume <= _ROUND_BYTES and volume <= config.max_message_bytes:
            return 1
        bound = max(_ROUND_BYTES, _ROUND_BYTES_PER_PEER * self.size)
        if any([ranks.issuperset(self.members) for ranks in backend.direct_groups]):
            bound = volume  # A CUDA-aware MPI cuts messages up by itself, and better.
        return max(-(-volume // max(min(bound, config.max_message_bytes), 1)), 1)

    def _envelope(self, mail: Mail, backend: Backend, index: int, rounds: int) -> Any:
        if type(mail) is Runs and rounds == 1 and backend is HOST and mail.is_envelope:
            return mail
        messages: list[Message] = [()] * self.size
        for peer, message in mail.items():
            messages[peer] = portion(message, index, rounds)
        return envelope_of(messages, backend)

    @blocking
    def barrier(self) -> None:
        """Wait for all members."""
        if self.size > 1:
            self._begin("barrier", (), ())
            self.comm.Barrier()

    @blocking
    def broadcast(self, message: Message, root: int, backend: Backend) -> None:
        """Fill every member's `message` from that of `root`."""
        if self.size > 1:
            self._enter("broadcast", nbytes := message_bytes(message), root)
            if trace.traces.get():
                trace.record("broadcast", *((nbytes, 0) if self.rank == root else (0, nbytes)))
            self._broadcast(message, root, backend)

    def _broadcast(self, message: Message, root: int, backend: Backend) -> None:
        rounds = self._rounds(message_bytes(message), backend)
        if rounds == 1 and (buffer := bare(message, backend)):
            self.comm.Bcast(buffer, root)
            return
        parts = [portion(message, index, rounds) for index in range(rounds)]
        if self.rank == root:
            for part in one_ahead(map(prepared, parts, repeat(backend)), backend):
                self.comm.Bcast(outgoing(part), root)
            return
        for part in parts:
            packed: list[Envelope] = []
            self.comm.Bcast(incoming(part, backend, packed), root)
            complete([], packed)

    @blocking
    def all_gather(self, slots: Mail, backend: Backend) -> None:
        """Fill slot k of every member from member k, which has filled its own."""
        if self.size > 1:
            volume = mail_bytes(slots)
            self._enter("all_gather", volume)
            if trace.traces.get():
                own = message_bytes(slots.get(self.rank, ()))
                trace.record("all_gather", own, volume - own)
            self._all_gather(slots, backend, volume)

    @blocking
    def tabulate(self, row: Sequence[int]) -> Any:
        """Every member's `row` of integers, as a table."""
        own = np.array(row, np.int64)
        if self.size == 1:
            return own[None]
        table = np.empty((self.size, len(row)), np.int64)
        self._enter("all_gather", table.nbytes)
        if trace.traces.get():
            trace.record("all_gather", own.nbytes, table.nbytes - own.nbytes)
        self.comm.Allgather(own, table)
        return table

    def _all_gather(self, slots: Mail, backend: Backend, volume: int) -> None:
        rounds, rank, size = self._rounds(volume, backend), self.rank, self.size
        if volume < _DIRECT_GATHER_BYTES * size and (size > _FEW or backend is not HOST):
            for index in range(rounds):
                envelope = self._envelope(slots, backend, index, rounds)
                self.comm.Allgatherv(load_mpi().IN_PLACE, envelope.pack(only=rank).vector)
                envelope.unpack(but=rank)
            return
        parts = [portion(slots.get(rank, ()), index, rounds) for index in range(rounds)]
        for index, own in enumerate(one_ahead(map(prepared, parts, repeat(backend)), backend)):
            requests, packed = [], list[Envelope]()
            for step in range(1, size):
                part = portion(slots.get(peer := (rank + step) % size, ()), index, rounds)
                requests.append(self.comm.Irecv(incoming(part, backend, packed), peer))
                requests.append(self.comm.Isend(outgoing(own), (rank - step) % size))
            complete(requests, packed)

    @blocking
    def all_to_all(
        self, sends: Mail, receives: Mail, backend: Backend, volume: int, name: str = "all_to_all"
    ) -> None:
        """Exchange a message with each peer."""
        if self.size > 1:
            self._begin_exchange(name, sends, receives, volume)
            self._all_to_all(sends, receives, backend, volume)

    def swap_runs(self, sends: Runs, receives: Runs, backend: Backend, volume: int) -> None:
        """An all-to-all in which this member's run for itself is copied."""
        receives[self.rank][0][...] = sends[self.rank][0]
        self.all_to_all(sends.without(self.rank), receives.without(self.rank), backend, volume)

    @blocking
    def transposed(self, numbers: Any) -> Any:
        """The entry for this member of each member's `numbers`."""
        result = numbers.copy()
        if self.size > 1:
            self._enter("all_to_all", numbers.nbytes)
            if trace.traces.get():
                others = numbers.nbytes // self.size * (self.size - 1)
                trace.record("all_to_all", others, others)
            self.comm.Alltoall(np.ascontiguousarray(numbers), result)
        return result

    def _all_to_all(self, sends: Mail, receives: Mail, backend: Backend, volume: int) -> None:
        def call(sent: Envelope, received: Envelope) -> None:
            self.comm.Alltoallv(sent.vector, received.vector)

        self._in_rounds(call, sends, receives, backend, volume)

    @blocking
    def scatter(
        self, sends: Mail, receives: Mail, backend: Backend, volume: int, root: int
    ) -> None:
        """An all-to-all in which only `root` sends."""

        def call(sent: Envelope, received: Envelope) -> None:
            self.comm.Scatterv(sent.vector, received.single, root)

        self._begin("scatter", sends.values(), receives.values(), volume, root)
        self._in_rounds(call, sends, receives, backend, volume)

    @blocking
    def gather(self, sends: Mail, receives: Mail, backend: Backend, volume: int, root: int) -> None:
        """An all-to-all in which only `root` receives."""

        def call(sent: Envelope, received: Envelope) -> None:
            self.comm.Gatherv(sent.single, received.vector, root)

        self._begin("gather", sends.values(), receives.values(), volume, root)
        self._in_rounds(call, sends, receives, backend, volume)

    def _in_rounds(
        self,
        call: Callable[[Envelope, Envelope], None],
        sends: Mail,
        receives: Mail,
        backend: Backend,
        volume: int,
    ) -> None:
        rounds = self._rounds(volume, backend)
        packing = (self._envelope(sends, backend, k, rounds).pack() for k in range(rounds))
        for index, sent in enumerate(one_ahead(packing, backend)):
            received = self._envelope(receives, backend, index, rounds)
            call(sent, received)
            received.unpack()
            del sent, received  # The next round takes their memory.

    @blocking
    def send_receive(self, sends: Mail, receives: Mail, backend: Backend) -> None:
        """Exchange messages with a few peers. Members without any call this too."""
        largest = self._begin_exchange("send_receive", sends, receives)
        if self._rounds(largest, backend) == 1:
            complete(*self._post(_prepare(sends.items(), backend), receives.items(), backend))
            return
        both = self._portions(sends, backend), self._portions(receives, backend)
        rounds = [
            [[(k, parts[index]) for k, parts in own if index < len(parts)] for own in both]
            for index in range(max([len(parts) for _, parts in both[0] + both[1]]))
        ]
        packing = ((_prepare(going, backend), coming) for going, coming in rounds)
        for going, coming in one_ahead(packing, backend):
            complete(*self._post(going, coming, backend))
            del going

    def post_strips(
        self, sends: Addressed, receives: Addressed, backend: Backend
    ) -> tuple[list[Any], list[Envelope]]:
        """Start the messages of a `Swap`, which has entered the collective. See `_post`."""
        going, coming = (
            [(k, part) for k, strip in own for part in self._portions({k: strip}, backend)[0][1]]
            for own in (sends, receives)
        )
        return self._post(_prepare(going, backend), coming, backend)

    def start_exchange(self, sends: Mail, receives: Mail, backend: Backend, name: str) -> Flight:
        """Start sending a snapshot of `sends`; `receives` are filled once the flight is awaited."""
        self._begin_exchange(name, sends, receives)
        going, coming = (
            [(k, part) for k, own in self._portions(mail, backend) for part in own]
            for mail in (sends, receives)
        )
        return Flight(self.awaited, *self._post(_prepare(going, backend, True), coming, backend))

    def _portions(self, mail: Mail, backend: Backend) -> list[tuple[int, list[Message]]]:
        counts = {k: self._rounds(message_bytes(message), backend) for k, message in mail.items()}
        return [(k, [portion(mail[k], i, n) for i in range(n)]) for k, n in counts.items()]

    def _post(
        self,
        sends: list[tuple[int, Any]],
        receives: Iterable[tuple[int, Message]],
        backend: Backend,
    ) -> tuple[list[Any], list[Envelope]]:
        """The requests, which keep their buffers alive, and the envelopes to unpack after them."""
        # One tag does: all ranks post in program order, and MPI messages do not overtake.
        requests, packed = [], list[Envelope]()
        for peer, message in receives:
            requests.append(self.comm.Irecv(incoming(message, backend, packed), peer))
        for peer, message in sends:
            requests.append(self.comm.Isend(outgoing(message), peer))
        return requests, packed

    @blocking
    def all_reduce(self, block: Block, op: str, backend: Backend) -> None:
        """Reduce the members' C-contiguous blocks in place, with NumPy's arithmetic.

        All members report its floating-point errors, once the last message has gone.
        """
        if self.size == 1:
            return
        nbytes, dtype = block.nbytes, block.dtype
        self._enter("all_reduce", nbytes, op, dtype)
        if trace.traces.get():
            trace.record("all_reduce", nbytes, nbytes)
        native = _native_op(op, dtype)
        if native is None:
            self._reduce_with_numpy(block, op, backend)
        elif backend is not HOST:
            parts = self._pieces(block, backend)
            packing = (DeviceEnvelope([[part]], backend).pack() for part in parts)
            for envelope in one_ahead(packing, backend):
                self.comm.Allreduce(load_mpi().IN_PLACE, envelope.exposed(block.dtype), native)
                envelope.unpack()
        else:
            if can_err := dtype.kind in "fc":
                take_flags()  # Those of earlier work do not count.
            if nbytes <= _ROUND_BYTES and nbytes <= config.max_message_bytes:
                self.comm.Allreduce(load_mpi().IN_PLACE, block, native)
            else:
                for part in self._pieces(block, backend):
                    self.comm.Allreduce(load_mpi().IN_PLACE, part, native)
            if can_err:
                self._share_flags(take_flags(), block)

    def _share_flags(self, flags: int, result: Block) -> None:
        """Report on all members what any has met. A small, finite `result` takes no message."""
        if may_have_erred(result):
            shared = np.array(flags, np.int64)
            self.comm.Allreduce(load_mpi().IN_PLACE, shared, load_mpi().BOR)
            report(int(shared))

    def start_all_reduce(self, block: Block, op: str, backend: Backend) -> Flight | None:
        """Start `all_reduce`. It runs at once, with no flight, if MPI's own arithmetic won't do."""
        native = _native_op(op, block.dtype)
        # Even a CUDA-aware MPI takes no device buffers in a non-blocking reduction.
        if self.size == 1 or native is None or backend is not HOST:
            self.all_reduce(block, op, backend)
            return None
        self._begin("all_reduce", ((block,),), ((block,),), block.nbytes, op, block.dtype)
        parts = self._pieces(block, backend)
        requests = [self.comm.Iallreduce(load_mpi().IN_PLACE, part, native) for part in parts]
        return Flight(self.awaited, requests, [])

    def _pieces(self, block: Block, backend: Backend) -> list[Block]:
        flat, rounds = block.reshape(-1), self._rounds(block.nbytes, backend)
        if rounds == 1 and flat.size:
            return [flat]
        step = max(-(-flat.size // rounds), 1)
        return [flat[start : start + step] for start in range(0, flat.size, step)]

    def _reduce_with_numpy(self, block: Block, op: str, backend: Backend) -> None:
        can_err = backend is HOST and op not in ("min", "max") and is_inexact(block.dtype)
        with holding_errors() if can_err else nullcontext(HeldErrors()) as held:
            for part in self._pieces(block, backend):
                self._reduce_by_exchange(part, op, backend)
        if can_err:
            self._share_flags(held.flags, block)

    def _reduce_by_exchange(self, flat: Block, op: str, backend: Backend) -> None:
        """Reduce in rank order with NumPy's own ufunc, which gives all members the same bits."""
        if flat.nbytes * self.size <= min(_GATHERED_REDUCTION_BYTES, config.max_message_bytes):
            parts = backend.empty((self.size, flat.size), flat.dtype)
            packed: list[Envelope] = []
            own = outgoing(prepared([flat], backend))
            self.comm.Allgather(own, incoming([parts], backend, packed))
            complete([], packed)
            fold(op, parts, flat)
            return
        shares = Runs(flat, unsplit(flat.size).cuts.divided(self.size).sizes)
        (own,) = shares[self.rank]
        parts = backend.empty((self.size, own.size), flat.dtype)
        parts[self.rank] = own
        receives = Runs(parts, np.ones(self.size, int)).without(self.rank)
        self._all_to_all(shares.without(self.rank), receives, backend, flat.nbytes)
        fold(op, parts, own)
        self._all_gather(shares, backend, flat.nbytes)

    @blocking
    def all_gather_objects(self, value: Any) -> list[Any]:
        """Every member's picklable `value`. If one cannot be pickled, all members raise."""
        if self.size == 1:
            return [value]
        self._enter("all_gather", 0, "pickle")
        payload = seal(value, self.rank)
        sizes = np.empty(self.size, np.int64)
        self.comm.Allgather(np.array(len(payload), np.int64), sizes)
        slots = Runs(np.empty(sizes.sum(), np.uint8), sizes)
        slots[self.rank][0][...] = np.frombuffer(payload, np.uint8)
        if trace.traces.get():
            trace.record("all_gather", len(payload), slots.nbytes - len(payload))
        self._all_gather(slots, HOST, slots.nbytes)
        return unseal_all(slots.block, slots.starts)

    @blocking
    def broadcast_object(self, value: Any, root: int) -> Any:
        """The picklable `value` of `root`. If it cannot be pickled, all members raise."""
        if self.size == 1:
            return value
        self._enter("broadcast", 0, root)
        mine = self.rank == root
        payload = seal(value, root) if mine else b""
        size = np.array(len(payload), np.int64)
        self.comm.Bcast(size, root)
        data = np.frombuffer(payload, np.uint8) if mine else np.empty(int(size), np.uint8)
        if trace.traces.get():
            trace.record("broadcast", data.size * mine, data.size * (not mine))
        self._broadcast([data], root, HOST)
        check_seal(data)
        return value if mine else unseal(data)


def _prepare(
    sends: Iterable[tuple[int, Message]], backend: Backend, snapshot: bool = False
) -> list[tuple[int, Any]]:
    return [(peer, prepared(message, backend, snapshot)) for peer, message in sends]


@lru_cache(256)
def _native_op(op: str, dtype: np.dtype[Any]) -> Any:
    """MPI's own reduction, if it does as NumPy would.

    MPI's MAX and MIN lose NaN, and give different ranks different answers. Open MPI's SUM
    saturates 8- and 16-bit integers. Bool, half precision and times have no SUM at all.
    """
    mpi = load_mpi()
    table = [("sum", mpi.SUM, "fdFDilqILQ"), ("prod", mpi.PROD, "fdilqILQ")]
    table += [("min", mpi.MIN, "ilq"), ("max", mpi.MAX, "ilq")]
    table += [("min", mpi.LAND, "?"), ("max", mpi.LOR, "?"), ("or", mpi.BOR, "lq")]
    fitting = (native for name, native, codes in table if name == op and dtype.char in codes)
    return next(fitting, None) if dtype.isnative else None
