"""Remember the views that a loop takes of a spread array, so that later steps need no command.

Half of a stencil's calls are such as ``u[1:-1]``. The ranks keep each view for as long as they keep
its array. An array that moves gets a new `Remote`, and so starts again.
"""

from types import EllipsisType, NoneType
from typing import Any

from distarray.runner.arrays import costs
from distarray.runner.arrays.handles import Handle, new_view
from distarray.runner.arrays.operations import GETITEM
from distarray.runner.ranks.turn import turn

_MOST_VIEWS = 64
_CONSTANTS = frozenset([int, NoneType, EllipsisType])


def _name_of(key: Any) -> tuple[Any, ...] | None:
    """`key` as something to look up. None if it holds anything but Python's own constants."""
    name = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _CONSTANTS.issuperset(map(type, item)):
                return None
        elif type(item) not in _CONSTANTS:
            return None
        name.append(item)
    return tuple(name)


def remember(parent: Handle, key: Any, view: Handle) -> None:
    """The ranks have just made `view` as ``parent[key]``. The caller has the turn.

    A large one that lies on one rank is made anew each time, since `even_out` counts those. So are
    the views of views of views, or ``x = x[::-1]`` in a loop would keep them all. So is one that is
    still in its files, since it keeps whatever it reads.
    """
    is_lopsided = view._size >= costs.few and view._array._layout.owners
    is_deep = view._parent is not parent or parent._parent is not parent._root
    if is_lopsided or is_deep or getattr(view._array._storage.pending, "is_unread", False):
        return
    if len(known := parent._remote.views) < _MOST_VIEWS and (name := _name_of(key)) is not None:
        known[name] = view._remote


def remembered(parent: Handle, key: Any) -> Handle | None:
    """A new handle on ``parent[key]``, if the ranks still have that view."""
    with turn:
        known = parent._remote and parent._remote.views
        if known and (remote := known.get(_name_of(key))) is not None:
            return new_view(remote, parent, (GETITEM, (parent, key), {}, None))
    return None
