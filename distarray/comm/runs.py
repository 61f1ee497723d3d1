"""Mail for thousands of peers that is handed to MPI without a loop over them."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.comm.messages import Mail, Message, message_bytes
from distarray.supervision.launch import load_mpi

_PRIME = 2**31 - 1
_FEW = 64
"""Python adds up fewer numbers than this sooner than NumPy does."""
_VERY_FEW = 12
"""Python works out a checksum over fewer numbers than this sooner than NumPy does."""


class Runs(Mapping[int, Message]):
    """Mail in which the message of member k is the next ``counts[k]`` rows from ``starts[k]`` on.

    By default the runs lie end to end in `block`. If that is contiguous and in host memory, the
    mail is its own envelope.
    """

    def __init__(self, block: Block, counts: Any, starts: Any = None) -> None:
        self.block, self.counts = block, np.asarray(counts)
        self.starts = self.counts.cumsum() - self.counts if starts is None else starts
        self._row_bytes = prod(block.shape[1:]) * block.itemsize

    def __getitem__(self, member: int) -> Message:
        start = self.starts.item(member)
        return [self.block[start : start + self.counts.item(member)]]

    def __iter__(self) -> Iterator[int]:
        return iter(self.counts.nonzero()[0].tolist())

    def __len__(self) -> int:
        return int(np.count_nonzero(self.counts))

    def without(self, member: int) -> "Runs":
        """This mail with nothing for `member`."""
        counts = self.counts.copy()
        counts[member] = 0
        return Runs(self.block, counts, self.starts)

    @property
    def nbytes(self) -> int:
        """The length of all messages."""
        counts = self.counts
        total = sum(counts.tolist()) if len(counts) < _FEW else counts.sum()
        return int(total * self._row_bytes)

    def checksum(self, rank: int, sending: bool) -> int:
        """A sum over the messages of `rank`, to which each adds the same at both of its ends."""

        def term(peer: Any, count: Any) -> Any:
            pair = (rank << 20) + peer if sending else (peer << 20) + rank
            return (pair % _PRIME + 1) ** 2 % _PRIME * (count * self._row_bytes % _PRIME) % _PRIME

        if len(self.counts) < _VERY_FEW:
            return sum(map(term, range(len(self.counts)), self.counts.tolist()))
        peers = self.counts.nonzero()[0]
        return int(term(peers, self.counts[peers].astype(np.int64)).sum())

    @property
    def is_envelope(self) -> bool:
        """Whether MPI can take the block as it is, with offsets of 32 bits."""
        block = self.block
        return type(block) is np.ndarray and block.flags.c_contiguous and block.nbytes < 1 << 31

    def pack(self, only: int | None = None) -> "Runs":
        """As an envelope's, but the messages are in place."""
        return self

    def unpack(self, but: int | None = None) -> None:
        """As an envelope's, but the messages are in place."""

    @property
    def vector(self) -> list[Any]:
        """The MPI buffer specification for a v-collective."""
        spans = np.array((self.counts, self.starts), np.int64) * self._row_bytes
        return [self.block.reshape(-1).view(np.uint8), tuple(spans.tolist()), load_mpi().BYTE]


def mail_bytes(mail: Mail) -> int:
    """The length of all messages of `mail`."""
    return mail.nbytes if type(mail) is Runs else sum(map(message_bytes, mail.values()))
