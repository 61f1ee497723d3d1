"""Deferred calls as values that hold no memory, and the trie in which they are found again.

The queue keeps the calls' operands in one list, and a node names them by their *slots* in it. So
the node of ``b = a * 2`` is the same at every step of a loop, whatever `a` and the factor are.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from distarray.backends.host import Backend, DType
from distarray.backends.programs import Kernel
from distarray.graph.sites import Site, Watch
from distarray.graph.tokens import Token
from distarray.layout.boxes import Box
from distarray.layout.caches import charge, on_clearing

LONGEST = 512
"""The most nodes that may wait."""
LOOP_LENGTH = 32
"""After this many calls the queue runs when a loop comes round, so that the same chains recur."""

_NODE_BYTES = 1 << 10


@dataclass(eq=False, slots=True)
class Recipe:
    """A kernel over this rank's box, with all that follows from its operands' metadata."""

    kernel: Kernel
    operands: tuple[tuple[Box | None, ...], ...]
    """For each operand, the box of each piece: its own block, then its halo. A number has None."""
    box: Box
    order: tuple[int, ...]
    """The result's axes, from the slowest in memory to the fastest."""
    backend: Backend
    form: Any
    """The form of the result."""
    calls: int = 0
    """How often it has been asked for, if its blocks are small or it is a selection."""
    is_met: bool = False
    """Whether it has been asked for, if its blocks are large."""
    nodes: int = 0
    """How many of the trie's nodes it has needed."""


class Node(NamedTuple):
    """One call. It stands for the block of a deferred array, unless it `writes` to a stored one."""

    recipe: Recipe
    sources: tuple[int, ...]
    """The slot of each piece of each operand, and last that of the block written to."""
    tokens: tuple[Token | None, ...]
    """The token of each source; None for a number, or a block that nothing else can reach."""
    slot: int
    writes: bool
    site: Site
    watch: Watch
    computed: bool = False
    """Whether a pass has already computed it, without storing it."""

    @property
    def dtype(self) -> DType:
        """The dtype of the result."""
        return self.recipe.kernel.dtype

    @property
    def boxes(self) -> list[Box | None]:
        """The box of each of the `sources`."""
        read = [box for pieces in self.recipe.operands for box in pieces]
        return [*read, self.recipe.box] if self.writes else read


class Position:
    """A state of the queue: which nodes wait."""

    __slots__ = (
        "edges",
        "length",
        "loop_head",
        "node",
        "operands",
        "request",
        "schedules",
        "token",
    )

    def __init__(
        self, node: Any = None, token: Any = None, length: int = 0, loop_head: Site | None = None
    ) -> None:
        self.node: Node = node
        """The call that leads here."""
        self.token: Token = token
        """The token of that call's result."""
        self.length = length
        """How many calls have been made since the queue last ran."""
        self.loop_head = loop_head
        """The first site to have made two of those calls, which is taken as the top of a loop."""
        self.edges: dict[Any, Any] = {}
        """The position to which each call leads from here. `replay` keeps its edges here too."""
        self.request: tuple[Any, int] = None, 0
        """What the queue was last run for from here, and in which epoch."""
        self.schedules: dict[Any, Any] = {}
        """The ways in which the queue has been run from here."""
        self.operands: Any = None
        """See `aliasing.operands_of`. It is filled in when the queue first runs from here."""


EMPTY = Position()
"""The trie's root."""
FULL = Position()
"""Where a call leads if the queue is to run first."""

_resting: dict[Any, Position] = {}


def extend(position: Position, key: Any, node: Node, token: Token, waiting: list[Node]) -> Position:
    """Add the edge from `position`, at which the nodes `waiting` wait, for a new call."""
    charge(_NODE_BYTES)
    site, head, length = node.site, position.loop_head, position.length
    if head is None and site.nodes:
        head = site if site in [other.site for other in waiting[len(waiting) - length :]] else None
    # A step too long for the queue must be cut at the same sites each time, or it would not recur.
    site.is_cut |= len(waiting) >= LONGEST
    cut = (site is head or site.is_cut) and length >= LOOP_LENGTH
    reached = FULL if cut or len(waiting) >= LONGEST else Position(node, token, length + 1, head)
    position.edges[key] = reached
    node.recipe.nodes += 1
    site.nodes += 1
    return reached


def resting_position(waiting: tuple[Node, ...]) -> Position:
    """The position after a run that leaves `waiting`. A loop returns to it at every step."""
    if not waiting:
        return EMPTY
    if (position := _resting.get(waiting)) is None:
        charge(_NODE_BYTES * len(waiting))
        position = _resting[waiting] = Position()
    return position


def forget() -> None:
    """Start a new trie."""
    for position in (EMPTY, *_resting.values()):
        position.edges.clear()
        position.schedules.clear()
    _resting.clear()


on_clearing(forget)
