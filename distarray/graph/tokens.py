"""The queue identifies memory by a `Storage`, which views share, and a `Token` for each view."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import ref

from distarray.backends.host import Backend, Block
from distarray.layout.caches import charge, on_clearing

_NOTABLE_BYTES, _TOKEN_BYTES = 1 << 20, 1 << 9

deaths: deque[Any] = deque(maxlen=1)
"""Not empty if a large array that the queue has met has since been dropped."""


class Storage:
    """One set of blocks. `pending` is None for as long as they are sure to be ready."""

    __slots__ = (
        *("address", "copy", "lendings", "nbytes", "owner", "pending", "root", "version"),
        "__weakref__",
    )
    address: int
    nbytes: int
    owner: Callable[[], Any]
    """These three are set with `root`."""

    def __init__(self, pending: Any = None) -> None:
        self.pending = pending
        self.version = 0
        """How often the blocks have been written to. All ranks count alike."""
        self.lendings = 0
        """How often this rank has handed them to the program."""
        self.copy: Any = None
        """The blocks in another layout, if they are kept."""
        self.root = 0
        """What identifies the allocation, once the queue has met it. See `anchor`."""


class Token:
    """What a call is recognised by: an array's form, and its block's strides and offset.

    A deferred array has no block, so its token has the slot of its node instead.
    """

    __slots__ = ("moves",)

    def __init__(self, moves: bool) -> None:
        self.moves = moves
        """Whether the offset is left open, as it is for ``u[t]``, which a loop moves along."""


_tokens: dict[tuple[Any, ...], Token] = {}
on_clearing(_tokens.clear)


def token_for(form: Any, strides: tuple[int, ...] | None, offset: int | None) -> Token:
    """For a block `offset` bytes into its storage. A deferred one has no strides, but a slot."""
    key = form, strides, offset
    if (token := _tokens.get(key)) is None:
        charge(_TOKEN_BYTES)
        token = _tokens[key] = Token(offset is None)
    return token


def gone() -> None:
    """Stands for a dead weak reference."""


def anchor(storage: Storage, block: Block, backend: Backend, owner: Any) -> None:
    """Note that `storage` lies at `block`, and that the array `owner` keeps it alive."""
    storage.root, storage.address = backend.locate(block)
    storage.nbytes = block.nbytes
    notify = deaths.append if storage.nbytes >= _NOTABLE_BYTES else None
    storage.owner = gone if owner is None else ref(owner, notify)
