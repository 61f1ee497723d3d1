"""The CRC-32 of a file whose pieces pass through different ranks, in any order.

A CRC is a remainder of polynomials over GF(2), and so linear: that of the whole is the sum of those
of its pieces, each multiplied by x to the power of the number of bits that follow it.
"""

import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from operator import xor
from typing import Any

from distarray.comm.agreement import from_all
from distarray.comm.transport import Transport
from distarray.io.transfer import BUFFER_BYTES
from distarray.layout.boxes import split_evenly

# Polynomials are written as zlib writes them, with the constant term in the highest bit.
_MODULUS, _ONE, _X = 0xEDB88320, 1 << 31, 1 << 30
_PERIOD = 2**32 - 1
"""The powers of x repeat with this period, which gives negative ones a meaning."""


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_MODULUS if b & 1 else 0)
    return product


@lru_cache(1024)
def _power(exponent: int) -> int:
    if not exponent:
        return _ONE
    square = _multiply(*[_power(exponent // 2)] * 2)
    return _multiply(square, _X) if exponent % 2 else square


class Checksum:
    """One rank's share of a file's CRC-32."""

    def __init__(self) -> None:
        self._value = self._position = 0

    def add(self, offset: int, data: Any) -> None:
        """Count the bytes `data`, which lie at `offset`."""
        end = offset + len(data)
        self._value, self._position = self.share(end) ^ zlib.crc32(data), end

    def share(self, size: int) -> int:
        """What the bytes counted add to the checksum of a file of `size` bytes."""
        if not self._value:
            return 0
        return _multiply(self._value, _power(8 * (size - self._position) % _PERIOD))


def combine(shares: Iterable[int]) -> int:
    """The CRC-32 of a file, from shares that count each of its bytes once."""
    return reduce(xor, shares)


def file_checksum(group: Transport, opener: Callable[[], Any], start: int, size: int) -> int:
    """The CRC-32 of `size` bytes of a file, from `start`. Collective; each rank reads a part."""

    def share() -> int:
        checksum = Checksum()
        first, stop = split_evenly((0, size), group.size)[group.rank]
        step = BUFFER_BYTES // 16
        with opener() as file:
            file.seek(start + first)
            for offset in range(first, stop, step):
                checksum.add(offset, file.read(min(step, stop - offset)))
        return checksum.share(size)

    return combine(from_all(group, share))
