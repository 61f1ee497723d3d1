"""Turn views of blocks into the contiguous bytes that MPI sends and receives, and back."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from distarray.backends import loops
from distarray.backends.host import Backend, Block
from distarray.layout.boxes import flat_range_boxes, within
from distarray.supervision.launch import load_mpi

Message = Sequence[Block]
"""Views whose elements travel end to end, each in C order whatever its strides."""

Mail = Mapping[int, Message]
"""A message for, or from, each of some peers."""

_BYTE = np.dtype(np.uint8)
_IN_PLACE_BYTES = 1 << 14
"""Below this, packing several messages is cheaper than finding their addresses."""


def message_bytes(message: Message) -> int:
    """The length of `message`."""
    return message[0].nbytes if len(message) == 1 else sum([view.nbytes for view in message])


def portion(message: Message, index: int, count: int) -> Message:
    """Portion `index` of `count`. It depends on sizes alone, so both ends cut alike."""
    if count == 1:
        return message
    views = []
    for view in message:
        start, stop = view.size * index // count, view.size * (index + 1) // count
        if view.flags.c_contiguous:
            views.append(view.reshape(-1)[start:stop])
        else:
            views += [view[within(box)] for box in flat_range_boxes(view.shape, start, stop)]
    return views


class Envelope:
    """Messages as one buffer with a count and an offset for each.

    Contiguous messages stay where they are. Otherwise the buffer is scratch space, filled by
    `pack` and emptied by `unpack`. The other end cannot tell which, so each rank chooses alone.
    """

    def __init__(
        self, messages: Sequence[Message], backend: Backend, *, copy: bool = False
    ) -> None:
        self._messages = messages
        self._scratch: Block = None
        self._filled = list(compress(range(len(messages)), messages))
        self.counts, self.offsets = [0] * len(messages), [0] * len(messages)
        for k in self._filled:
            self.counts[k] = message_bytes(messages[k])
        self.buffer: Any = None if copy else self._in_place(backend)
        if self.buffer is None:
            self.offsets[1:] = accumulate(self.counts[:-1])
            self.buffer = self._scratch = backend.empty((sum(self.counts),), _BYTE)

    def _in_place(self, backend: Backend) -> Any:
        filled = {k: self._messages[k] for k in self._filled if self.counts[k]}
        if not filled or not all(
            [len(m) == 1 and m[0].flags.c_contiguous for m in filled.values()]
        ):
            return None
        views = [message[0] for message in filled.values()]
        if len(views) == 1:
            return views[0].reshape(-1).view(_BYTE)
        base = views[0].base
        if sum(self.counts) < _IN_PLACE_BYTES or base is None:
            return None
        addresses = [backend.address(view) for view in views]
        first = min(addresses)
        span = max([address + view.nbytes for address, view in zip(addresses, views)]) - first
        if span >= 2**31 or any([view.base is not base for view in views]):
            return None
        for k, address in zip(filled, addresses):
            self.offsets[k] = address - first
        return load_mpi().buffer.fromaddress(first, span)

    def _slots(self, index: int) -> Iterator[tuple[Block, Block]]:
        offset = self.offsets[index]
        for view in self._messages[index]:
            if view.nbytes:
                slot = self._scratch[offset : offset + view.nbytes]
                yield view, slot.view(view.dtype).reshape(view.shape)
                offset += view.nbytes

    def pack(self, only: int | None = None) -> "Envelope":
        """Put the messages, or only one, into the buffer."""
        if self._scratch is not None:
            for index in self._filled if only is None else (only,):
                for view, slot in self._slots(index):
                    loops.copy(slot, view)
        return self

    def unpack(self, but: int | None = None) -> None:
        """Write the buffer to the views of the messages, or of all but one."""
        if self._scratch is not None:
            for index in self._filled:
                for view, slot in self._slots(index) if index != but else ():
                    loops.copy(view, slot)

    @property
    def single(self) -> list[Any]:
        """The MPI buffer specification of a lone message."""
        return [self.buffer, load_mpi().BYTE]

    @property
    def vector(self) -> list[Any]:
        """The MPI buffer specification for a v-collective."""
        return [self.buffer, (self.counts, self.offsets), load_mpi().BYTE]
