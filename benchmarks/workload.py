"""What a workload is: one NumPy program, and the same by hand for a rank's rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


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
    target: float | None = None
    fused_target: float | None = None
    fuses: bool = False
    calls: int = 1
    peers: bool = True
    prepare: Callable[..., Any] | None = None
    """Turns a library's inputs into the program's arguments, outside the timing."""
