"""What a workload is: one NumPy program, and the same by hand for a rank's rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

STEPS = 10
"""Of the iterative programs."""
CHAIN_TARGETS, MOVEMENT_TARGETS = ((4096, 1.15), (512, 1.5)), ((4096, 1.05),)


class Workload(NamedTuple):
    name: str
    shapes: Callable[[int], Sequence[tuple[int, ...]]]
    """The inputs' shapes for a ``--size``. They are uniform random numbers, sharded by rows."""
    program: Callable[..., Any]
    """Takes a `libraries.Library` and its arrays."""
    by_hand: Callable[..., Callable[[], Any]] | None
    """Takes a communicator, NumPy or CuPy, and the rank's rows. Returns the work to be timed."""
    axis: int | None = 0
    """Along which the hand-written results join up; None if each rank has all."""
    compiled: str | None = None
    """The name of a function like `by_hand` in `compiled`."""
    targets: tuple[tuple[int, float], ...] = ()
    """Sizes, each with the most that distarray's time should be over the baseline's."""
    overwrites: int | None = None
    """The input that the program writes to and returns."""
    peers: bool = True
    prepare: Callable[..., Any] | None = None
    """Turns a library's inputs into the program's arguments, outside the timing."""
