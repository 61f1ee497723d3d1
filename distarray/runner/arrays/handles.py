"""A large array as the script holds it: a handle on memory that is at home or spread.

A handle that is no view is a *root*. A view keeps the call that made it, its *recipe*, by which it
is made again on the other side when its root moves.
"""

import sys
from functools import partial
from operator import index
from typing import Any
from weakref import ref

import numpy as np

from distarray.runner.arrays.costs import Account
from distarray.runner.arrays.operations import GETITEM
from distarray.runner.ranks.messages import Remote

_new = object.__new__
_FIXED = frozenset([int, type(None)])
_FEW_VIEWS = 32

roots: dict[int, ref["Handle"]] = {}
"""The living ones. While there is none, the script's calls skip the hooks that look for handles."""


class Handle:
    """A large array. `methods` gives it those of ``ndarray``."""

    __slots__ = (
        *("_array", "_home", "_remote", "_root", "_recipe", "_views", "_account", "_is_pinned"),
        *("_size", "_idle_views", "_plain_views", "_parent", "__weakref__"),
    )
    _array: Any
    """The ``ndarray`` or the `DistArray`, for its shape and its dtype."""
    _home: Any
    """The ``ndarray``; None while the array is spread, or is about to be."""
    _remote: Any
    _size: int
    _root: "Handle | None"
    _parent: "Handle | None"
    _recipe: tuple[Any, ...]
    """Of a view: the operation, its arguments and keywords, and which of several results it is."""
    _views: list[ref["Handle"]]
    """Of a root: its views, oldest first. This and the rest are a root's alone."""
    _account: Account
    _idle_views: int
    """How many large views have been taken at home since the last call on any of them."""
    _plain_views: int
    """How many more of them are to go without a handle."""
    _is_pinned: bool
    """Whether it has to stay at home, though no reference shows why."""
    _class_for: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """``isinstance`` asks this when the true type fails. Python lets no module add it later."""
        return self._class_for(sys._getframe(1))


def new_root(value: Any, account: Account) -> Handle:
    """A handle on an ``ndarray`` or a `Remote`."""
    handle = _new(Handle)
    put(handle, value)
    handle._size, handle._idle_views, handle._plain_views = handle._array.size, 0, 0
    handle._root, handle._views, handle._account, handle._is_pinned = None, [], account, False
    handle._parent = None
    roots[id(handle)] = ref(handle, partial(roots.pop, id(handle)))
    return handle


def new_view(value: Any, parent: Handle, recipe: tuple[Any, ...]) -> Handle:
    """A handle on a view of `parent`. All of its `recipe` must be `frozen`."""
    handle = _new(Handle)
    put(handle, value)
    root = handle._root = parent if parent._root is None else parent._root
    handle._size = handle._array.size
    if handle._size == parent._size and (twin := _twin(handle, parent)) is not None:
        parent, recipe = twin, (GETITEM, (twin, ...), {}, None)
    handle._parent, handle._recipe = parent, recipe
    views = root._views
    views.append(ref(handle))
    if (count := len(views)) >= _FEW_VIEWS and not count & (count - 1):
        views[:count] = [view for view in views[:count] if view() is not None]
    return handle


def _twin(view: Handle, parent: Handle | None) -> Handle | None:
    """The oldest array that `view` was made of and that shows the same elements in the same way.

    Without this short cut, a loop over ``x = x.T`` would keep all its views for their recipes.
    """
    x, twin = view._array, None
    while parent is not None and parent._size == view._size:
        y = parent._array
        is_alike = x.shape == y.shape and x.strides == y.strides and x.dtype == y.dtype
        if is_alike and x.flags.writeable == y.flags.writeable:
            twin = parent
        parent = parent._parent
    return twin


def frozen(x: Any) -> Any:
    """The script may go on to change a list or an array that it has given as a shape or a bound."""
    kind = type(x)
    if kind is slice:
        if _FIXED.issuperset((type(x.start), type(x.stop), type(x.step))):
            return x
        return slice(*[n if n is None else index(n) for n in (x.start, x.stop, x.step)])
    if kind is tuple or kind is list:
        return kind(map(frozen, x))
    if kind is dict:
        return {name: frozen(item) for name, item in x.items()}
    return x.copy() if kind is np.ndarray else x


def root_of(handle: Handle) -> Handle:
    """The handle that owns the memory of `handle`."""
    return handle if handle._root is None else handle._root


def family(root: Handle) -> list[Handle]:
    """`root` and its living views, each after the one that it was made of."""
    views = [view() for view in root._views]
    return [root, *[view for view in views if view is not None]]


def put(handle: Handle, value: Any) -> None:
    """Let `handle` stand for an ``ndarray`` or a `Remote`."""
    if type(value) is Remote:
        handle._array, handle._remote, handle._home = value.array, value, None
    else:
        handle._array, handle._home, handle._remote = value, value, None


def swapped(value: Any, change: Any) -> Any:
    """`value`, with ``change(handle)`` for each handle in its lists and tuples."""
    if type(value) is Handle:
        return change(value)
    if type(value) is tuple or type(value) is list:
        return type(value)([swapped(item, change) for item in value])
    return value
