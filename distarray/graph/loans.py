"""Memory that the program can write to unseen. Work that touches it cannot be deferred.

The program and the library hold such memory through two different arrays, neither of which
becomes the base of the other's views. So reference counts tell when the program has let go.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distarray.backends.host import HOST, Backend, Block
from distarray.backends.insides import other_references
from distarray.graph.sharded import Sharded, blocks_of
from distarray.graph.storage import Storage, release, storage_of


class _Loan(NamedTuple):
    ours: Callable[[], Block]
    theirs: Callable[[], Block] | None
    """None if there is no telling when the program lets go."""
    adopted: bool
    ending: Any
    """The weak reference whose death ends it."""


loans: dict[int, dict[int, _Loan]] = {}
"""The current loans, by allocation and then by the ``id`` of their `ending`."""


class Watcher(Protocol):
    """Something that relies on the count of writes to a storage."""

    def before_loan(self) -> None:
        """Writes are about to go uncounted."""


_watchers: WeakKeyDictionary[Storage, WeakSet[Watcher]] = WeakKeyDictionary()


def watch_loans(x: Sharded, watcher: Watcher) -> None:
    """Tell `watcher`, while it lives, before the program gets to write to the blocks of `x`."""
    _watchers.setdefault(storage_of(x), WeakSet()).add(watcher)


def _record(ours: Block, theirs: Block, adopted: bool, backend: Backend) -> None:
    root = id(backend.root(ours))

    def end(weak: Any, loans: Any = loans) -> None:
        del loans[root][id(weak)]
        if not loans[root]:
            del loans[root]

    ending = ref(ours if adopted else backend.witness(theirs), end)
    loan = _Loan(ref(ours), None if theirs is ours else ref(theirs), adopted, ending)
    loans.setdefault(root, {})[id(ending)] = loan


def lend(block: Block, x: Sharded) -> Block:
    """`block`, a ready part of `x`, for the program to do with as it likes."""
    backend = x._mesh._backend
    if pending := x._storage.pending:
        pending.note_loan()
    if x._layout.replicated or not block.size:
        return block
    storage_of(x).lendings += 1
    if _watchers and (x._writeable or backend is not HOST):
        for watcher in _watchers.pop(x._storage, ()):
            watcher.before_loan()
    for loan in list(loans.get(id(backend.root(block)), {}).values()):
        theirs = loan.theirs() if loan.ours() is block and loan.theirs else None
        if theirs is not None and theirs.flags.writeable == x._writeable:
            return theirs
    _record(block, theirs := backend.alias(block, x._writeable), False, backend)
    return theirs


def lend_all(x: Sharded) -> list[Block]:
    """This rank's blocks of `x`, for the program."""
    release(x)
    return [lend(block, x) for block in blocks_of(x)]


def adopt(block: Block, backend: Backend) -> Block:
    """The program's `block`, for an array to hold."""
    ours = as_strided(block) if backend is HOST and block.size else block
    _record(ours, block, True, backend)
    return ours


def is_on_loan(root: int) -> bool:
    """Whether the program can reach the allocation `root`."""
    return root in loans and any(map(_is_open, list(loans[root].values())))


def _is_open(loan: _Loan) -> bool:
    if not loan.adopted or loan.theirs is None:
        return True
    # One reference to the adopted array is ours, and one to each base is that of its view.
    chain = [loan.theirs()]
    while type(chain[-1]) is np.ndarray and other_references(chain) == 1:
        if chain[-1].flags.owndata:
            return False
        chain.append(chain[-1].base)
    return True
