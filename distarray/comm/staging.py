"""Messages in device memory: handed to a CUDA-aware MPI, or else staged through pinned memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from distarray.backends.host import HOST, Backend, DType
from distarray.comm.messages import Envelope, Message
from distarray.supervision.launch import load_mpi

T = TypeVar("T")


class DeviceEnvelope(Envelope):
    """An envelope that is packed on the device. Unless MPI is CUDA-aware, it sees a host twin.

    Packing and unpacking only queue their copies. It waits when MPI is to get the buffer.
    """

    def __init__(self, messages: Sequence[Message], backend: Any, *, copy: bool = False) -> None:
        super().__init__(messages, backend, copy=copy)
        self._backend = backend
        self._arrival: Any = None
        direct = backend.support.direct and self.buffer.size
        self._twin = None if direct else backend.pinned(self.buffer.size)

    def _in_place(self, backend: Backend) -> Any:
        """Only a lone message: a span over several would stage the gaps between them too.

        One byte counts as contiguous with any stride, but mpi4py refuses a negative one.
        """
        buffer = super()._in_place(backend) if sum(map(bool, self.counts)) == 1 else None
        return buffer if buffer is not None and buffer.strides == (1,) else None

    def _span(self, index: int) -> slice:
        return slice(self.offsets[index], self.offsets[index] + self.counts[index])

    def pack(self, only: int | None = None) -> "DeviceEnvelope":
        super().pack(only)
        span = slice(None) if only is None else self._span(only)
        if self._twin is not None and self._twin[span].size:
            self._arrival = self._backend.stage_out(self.buffer[span], self._twin[span])
        return self

    def unpack(self, but: int | None = None) -> None:
        if self._twin is not None:
            own = slice(0, 0) if but is None else self._span(but)
            for span in (slice(own.start), slice(own.stop, None)):
                if self._twin[span].size:
                    self._backend.stage_in(self._twin[span], self.buffer[span])
        super().unpack(but)

    def exposed(self, dtype: DType | None = None) -> Any:
        """The buffer for MPI, which no queued work still uses."""
        buffer = self.buffer if self._twin is None else self._twin
        buffer = buffer if dtype is None else buffer.view(dtype)
        if self._twin is None:
            self._backend.synchronize()
        elif self._arrival is not None:
            self._arrival.synchronize()
        return buffer

    @property
    def single(self) -> list[Any]:
        return [self.exposed(), load_mpi().BYTE]

    @property
    def vector(self) -> list[Any]:
        return [self.exposed(), (self.counts, self.offsets), load_mpi().BYTE]


def envelope_of(messages: Sequence[Message], backend: Backend, *, copy: bool = False) -> Envelope:
    """The envelope that suits `backend`."""
    if backend is not HOST:
        return DeviceEnvelope(messages, backend, copy=copy)
    return Envelope(messages, backend, copy=copy)


def bare(message: Message, backend: Backend) -> Any:
    """The buffer specification of the commonest message, which needs no envelope; else None."""
    if backend is HOST and len(message) == 1:
        view = message[0]
        if view.flags.c_contiguous and view.dtype.char in "dfl?DFiqbhBHILQe":
            return view, load_mpi().BYTE
    return None


def prepared(message: Message, backend: Backend, snapshot: bool = False) -> Any:
    """`message`, on its way to where MPI can send it from. `outgoing` takes it from there."""
    buffer = None if snapshot else bare(message, backend)
    return buffer or envelope_of([message], backend, copy=snapshot).pack()


def outgoing(message: Any) -> Any:
    """What to give MPI to send a `prepared` message."""
    return message if type(message) is tuple else message.single


def one_ahead(rounds: Iterable[T], backend: Backend) -> Iterable[T]:
    """`rounds`. If they are staged, each is packed early, so as to be copied while MPI works."""
    return rounds if backend.support.direct else _early(rounds)


def _early(rounds: Iterable[T]) -> Iterator[T]:
    held: list[T] = []
    for each in rounds:
        held.append(each)
        if len(held) > 1:
            yield held.pop(0)
    yield from held


def incoming(message: Message, backend: Backend, packed: list[Envelope]) -> Any:
    """What to give MPI to receive `message`. An envelope to unpack afterwards joins `packed`."""
    if buffer := bare(message, backend):
        return buffer
    packed.append(envelope_of([message], backend))
    return packed[-1].single
