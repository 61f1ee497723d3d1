"""Code that a rank runs by itself, such as a function on its block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from distarray.errors import CommunicationForbiddenError
from distarray.supervision.callers import describe_call


@dataclass(frozen=True, eq=False)
class Solo:
    """One call of a function that other ranks make on other data, or not at all."""

    caller: str
    """The operation that was given the function."""
    xp: Any
    """The library that makes arrays in there."""
    place: tuple[int, ...] | None
    """What tells this call from the others, if it may draw from a random stream of its own."""
    entropy: int | None = None
    """A random number that all ranks have, from which an unseeded stream starts."""
    streams: dict[Any, Any] = field(default_factory=dict)
    """That stream, for each generator that all ranks share."""


solo: ContextVar[Solo | None] = ContextVar("solo", default=None)
under_way: list[Solo] = []
"""Those of all threads. One that such a function starts does not inherit `solo`."""


@contextmanager
def alone(
    caller: str, xp: Any, place: tuple[int, ...] | None = None, entropy: int | None = None
) -> Iterator[None]:
    """Ranks go their own ways in here: new arrays are plain, and sharded ones are refused."""
    token = solo.set(running := Solo(caller, xp, place, entropy))
    under_way.append(running)
    try:
        yield
    finally:
        under_way.remove(running)
        solo.reset(token)


def refuse_alone(running: Solo) -> NoReturn:
    """Raise because the function that is `running` needs the other ranks."""
    operation, location = describe_call()
    raise CommunicationForbiddenError(
        f"{operation} at {location} uses a sharded array, or needs other ranks, inside a function "
        f"given to {running.caller}, which each rank runs by itself. Compute the value beforehand, "
        "or pass the array as an operand, so that the function gets its block"
    )


def refuse_sharded(*arrays: Any) -> None:
    """Raise if this rank runs by itself, and shares any of `arrays` with others."""
    running = solo.get()
    if running and any([not x._layout.replicated and x._mesh.size > 1 for x in arrays]):
        refuse_alone(running)
