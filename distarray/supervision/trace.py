"""Watching and forbidding communication."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from distarray.errors import CommunicationForbiddenError
from distarray.settings import mode
from distarray.supervision.callers import describe_call


@dataclass(frozen=True)
class Event:
    """One collective, as this rank saw it. Bytes count the payload that left or reached it."""

    collective: str
    operation: str
    location: str
    bytes_sent: int
    bytes_received: int


@dataclass(eq=False)
class Trace:
    """This rank's communication inside a ``with trace_communication()`` block."""

    events: list[Event] = field(default_factory=list)
    bytes_staged: int = 0
    """What was copied between host and GPU, for messages, operands and detours alike."""
    detours: Counter[str] = field(default_factory=Counter)
    """How often each NumPy function ran on the host because CuPy could not run it."""

    @property
    def bytes_sent(self) -> int:
        """The total over all events."""
        return sum(event.bytes_sent for event in self.events)

    @property
    def bytes_received(self) -> int:
        """The total over all events."""
        return sum(event.bytes_received for event in self.events)

    def __str__(self) -> str:
        groups: dict[tuple[str, str, str], Trace] = {}
        for event in self.events:
            key = (event.location, event.operation, event.collective)
            groups.setdefault(key, Trace()).events.append(event)
        groups["total", "", ""] = self
        rows = [("location", "operation", "collective", "calls", "sent", "received")]
        for key, part in groups.items():
            sizes = format_bytes(part.bytes_sent), format_bytes(part.bytes_received)
            rows.append((*key, str(len(part.events)), *sizes))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>>", widths))
            for row in rows
        ]
        if self.bytes_staged:
            lines.append(f"staged between host and GPU: {format_bytes(self.bytes_staged)}")
        lines += [f"ran on the host: {name}, {n} calls" for name, n in self.detours.items()]
        return "\n".join(lines)


def format_bytes(count: float) -> str:
    """`count` in the largest binary unit that keeps it at 1 or more."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


traces: ContextVar[tuple[Trace, ...]] = ContextVar("traces", default=())
forbidden: ContextVar[bool] = ContextVar("forbidden", default=False)


@contextmanager
def trace_communication() -> Iterator[Trace]:
    """Record this rank's communication in a `Trace`. Not collective.

    Examples
    --------
    >>> x = da.ones(100)
    >>> with da.trace_communication() as trace:
    ...     total = x.sum()
    >>> trace.bytes_sent <= 8
    True
    """
    trace = Trace()
    with mode(traces, (*traces.get(), trace)):
        yield trace


@contextmanager
def forbid_communication() -> Iterator[None]:
    """Make any operation that has to communicate raise, on every rank, before it sends.

    Examples
    --------
    >>> x = da.ones(8)
    >>> with da.forbid_communication():
    ...     y = 2 * x + 1
    """
    with mode(forbidden, True):
        yield


def refuse(collective: str) -> None:
    """Raise because `collective` was reached while communication is forbidden."""
    operation, location = describe_call()
    raise CommunicationForbiddenError(
        f"{operation} at {location} needs communication ({collective}) "
        "inside forbid_communication()"
    )


def record(collective: str, sent: int, received: int, joined: bool = False) -> None:
    """Add an event to every open trace. A `joined` one completes together with the one before."""
    event = Event(collective, *describe_call(), sent, received)
    for trace in traces.get():
        if joined and trace.events and (last := trace.events[-1]).collective == collective:
            totals = last.bytes_sent + sent, last.bytes_received + received
            trace.events[-1] = replace(last, bytes_sent=totals[0], bytes_received=totals[1])
        else:
            trace.events.append(event)


def record_staging(nbytes: int) -> None:
    """Count a copy between host and GPU in every open trace."""
    for trace in traces.get():
        trace.bytes_staged += nbytes


def record_detour(function: Any) -> None:
    """Note in every open trace that `function` ran on the host for blocks on a GPU."""
    owner = getattr(getattr(function, "__self__", None), "__name__", None)
    name = ".".join(filter(None, [owner, getattr(function, "__name__", "a function")]))
    for trace in traces.get():
        trace.detours[name] += 1
