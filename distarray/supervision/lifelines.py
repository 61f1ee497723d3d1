"""Learn that a host has died or been cut off, which MPI and its launchers wait out for ever.

A silent rank proves nothing: compiled code may hold Python's lock for hours. But a host's kernel
answers TCP's keepalive probes whatever its processes do. So neighbouring hosts keep idle
connections, their lifelines. The hosts form a binary tree, so that none has more than a few.
"""

import fcntl
import math
import os
import secrets
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address
from typing import Any, NamedTuple

_SETUP_SECONDS = 2.0
_PROBES = 12
_MOST_LINES = 4
"""Between two hosts, each to another address."""
_SIOCGIFADDR = 0x8915
_TOKEN_BYTES = 16


class Lifeline(NamedTuple):
    """A connection to the rank `peer` of a communicator."""

    connection: socket.socket
    peer: int
    address: str
    port: int


class _Offer(NamedTuple):
    addresses: set[str]
    port: int


def _own_addresses() -> set[str]:
    found = set()
    with suppress(OSError), socket.socket() as probe:
        for _, name in socket.if_nameindex() if sys.platform == "linux" else ():
            with suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", os.fsencode(name)))
                found.add(socket.inet_ntoa(answer[20:24]))
    return {address for address in found if not address.startswith("127.")}


def pairs(hosts: Sequence[str]) -> dict[int, int]:
    """For the first rank of each host but the first: that of the host above it in the tree."""
    leaders = sorted({host: rank for rank, host in reversed(list(enumerate(hosts)))}.values())
    return {leader: leaders[k // 2] for k, leader in enumerate(leaders[1:])}


def _nearest_first(theirs: set[str], ours: set[str]) -> list[str]:
    """`theirs`, with those first that share the most leading bits with one of `ours`."""
    numbers = {each: int(IPv4Address(each)) for each in theirs | ours}

    def distance(address: str) -> int:
        return min([numbers[address] ^ numbers[own] for own in ours], default=0)

    return sorted(sorted(theirs), key=distance)


def _call(peer: int, address: str, port: int) -> Lifeline | None:
    with suppress(OSError):
        connection = socket.create_connection((address, port), _SETUP_SECONDS)
        return Lifeline(connection, peer, address, port)
    return None


def _answer(listener: socket.socket, peer: int, count: int) -> Iterator[tuple[bytes, Lifeline]]:
    listener.settimeout(_SETUP_SECONDS)
    with suppress(OSError):
        for _ in range(count):
            connection, origin = listener.accept()
            yield (token := secrets.token_bytes(_TOKEN_BYTES)), Lifeline(connection, peer, *origin)
            connection.sendall(token)


def _token(line: Lifeline) -> bytes:
    with suppress(OSError):
        return line.connection.recv(_TOKEN_BYTES)
    return b""


def tie(comm: Any, hosts: Sequence[str], seconds: float) -> list[Lifeline]:
    """This rank's lifelines, which break after about `seconds` of silence. Collective.

    A host that cannot be reached, as behind a firewall, gets none. An address may lead to some
    other machine, so a line counts only if MPI shows that both its ends have the same token.
    """
    partners, addresses, listener, offer = pairs(hosts), _own_addresses(), None, None
    with ExitStack() as stack:
        if comm.rank in partners:
            with suppress(OSError):
                listener = stack.enter_context(socket.create_server(("", 0)))
                offer = _Offer(addresses, listener.getsockname()[1])
        wanted = [
            (peer, address, offered.port)
            for peer, offered in enumerate(comm.allgather(offer))
            if offered and partners[peer] == comm.rank
            for address in _nearest_first(offered.addresses - addresses, addresses)[:_MOST_LINES]
        ]
        pool = stack.enter_context(ThreadPoolExecutor(2 * _MOST_LINES))
        lines = list(filter(None, pool.map(lambda each: _call(*each), wanted)))
        called = comm.allgather([line.peer for line in lines])
        ends = list(zip(pool.map(_token, lines), lines))
        if listener:
            caller = partners[comm.rank]
            ends = list(_answer(listener, caller, called[caller].count(comm.rank)))
    tokens, kept = comm.allgather([token for token, _ in ends]), []
    for token, line in ends:
        if token in tokens[line.peer]:
            _keep_alive(line.connection, seconds)
            kept.append(line)
        else:
            line.connection.close()
    return kept


def _keep_alive(connection: socket.socket, seconds: float) -> None:
    interval = min(max(math.ceil(seconds / _PROBES), 1), 32767)
    count = min(max(round(seconds / interval) - 1, 1), 127)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {"KEEPIDLE": interval, "KEEPINTVL": interval, "KEEPCNT": count}.items():
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{option}"), value)
    # Probes stop while something that was sent is unacknowledged, so that needs a limit too.
    milliseconds = min(interval * (count + 1) * 1000, 2**31 - 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    connection.settimeout(None)
