"""Move an array and its views between home, which is one ``ndarray`` on rank 0, and the ranks."""

from collections.abc import Callable
from importlib import import_module
from operator import getitem
from typing import Any

import numpy as np

from distarray.backends.insides import other_references
from distarray.runner.arrays import costs, heap
from distarray.runner.arrays.handles import Handle, family, put, root_of, roots, swapped
from distarray.runner.ranks.leader import Refusal, leader
from distarray.runner.ranks.messages import Remote, Unsent, memory_order
from distarray.runner.ranks.turn import turn

_CHECKED_BYTES = 1 << 24
"""From this size on, a move asks for room first and gives the freed memory back."""
_LOPSIDED_VIEWS = 3

observers: list[Callable[[Any, str, str], None]] = []
"""Each is told an array that is made or moved, what happens to it, and why."""
axes: dict[tuple[int, ...], int] = {}
"""By shape, the axis along which arrays have turned out to want splitting."""


def tell(array: Any, event: str, why: str) -> None:
    """Let the observers know."""
    for observe in observers:
        observe(array, event, why)


def start_if_due(size: float, nbytes: float, weight: float = 1) -> bool:
    """Count work on `size` elements, and start the ranks once they would pay. Tells if they run."""
    if leader.commands is None and leader.can_join():
        costs.work += costs.promise(size, weight)
        if costs.work >= costs.start or nbytes >= costs.huge_bytes:
            leader.join()
        elif costs.work >= costs.start * 0.6:
            leader.wake()
    return leader.commands is not None and leader.is_open


def fits_at_home(handle: Handle) -> bool:
    """Whether rank 0 has the memory for the whole of what `handle` is a part of."""
    return handle._home is not None or has_room(root_of(handle)._array.nbytes)


def has_room(nbytes: float) -> bool:
    """Whether rank 0 has `nbytes` free."""
    return nbytes < _CHECKED_BYTES or nbytes < _room()


def _room() -> float:
    room: float = import_module("distarray.backends.headroom").headroom()
    return room


def copy_home(handle: Handle, why: str) -> Any:
    """A copy on rank 0 of a spread array. The caller has the turn."""
    x = handle._array
    if not has_room(x.nbytes):
        leader.ask(leader.commands.release_buffers)
    if not has_room(x.nbytes):
        raise MemoryError(
            f"an array of shape {x.shape} and dtype {x.dtype} is spread over {leader.size} ranks, "
            f"and has to be whole on rank 0 because {why}. It takes {x.nbytes / 2**30:.2f} GiB, "
            f"and rank 0 has {_room() / 2**30:.2f} GiB free. Reduce it first, or pass on a "
            "copy of a part, as in x[::10].copy()"
        )
    return leader.ask(leader.commands.fetch, handle._remote)


def bring_home(root: Handle, why: str) -> None:
    """Move a spread array home. The caller has the turn."""
    made = {id(root): copy_home(root, why)}
    handles = family(root)
    for view in handles[1:]:
        made[id(view)] = _made_again(view, made, _call_at_home)
    for handle in handles:
        put(handle, made[id(handle)])
    if root._array.nbytes >= _CHECKED_BYTES:
        leader.ask(leader.commands.release_buffers)
    tell(root._array, "came home", why)


def home_of(handle: Handle, why: str) -> Any:
    """The array as NumPy's own, for code that needs its memory. It stays home while that lives."""
    root, home = root_of(handle), handle._home
    root._account.add(-2 * costs.move(root._size), root._size)
    if home is not None:
        return home
    with turn:
        if handle._home is None:
            bring_home(root, why)
        return handle._home


def bring_all_home() -> None:
    """Before a fork: the child can reach no rank. What does not fit raises if the child uses it."""
    if leader.commands and leader.is_open and not leader.is_in_call:
        for handle in [root() for root in list(roots.values())]:
            if handle is not None and handle._home is None and fits_at_home(handle):
                home_of(handle, "the process forks")


def _made_again(view: Handle, made: dict[int, Any], call: Any) -> Any:
    operation, args, kwargs, position = view._recipe

    def counterpart(handle: Handle) -> Any:
        return made[id(handle)]

    named = {name: swapped(value, counterpart) for name, value in kwargs.items()}
    result = call(operation, swapped(args, counterpart), named)
    return result if position is None else result[position]


def _call_at_home(operation: Any, args: Any, kwargs: Any) -> Any:
    return operation.at_home(*args, **kwargs)


def _call_on_ranks(operation: Any, args: Any, kwargs: Any) -> Any:
    if operation.on_ranks is None:
        raise Refusal(NotImplementedError())
    return leader.run(operation.on_ranks, args, kwargs)


def _put_on_ranks(handles: list[Handle], root: Remote) -> bool:
    """Make the views of `root`, and if all of them can be made, let `handles` stand for them."""
    made = {id(handles[0]): root}
    for view in handles[1:]:
        try:
            remote = made[id(view)] = _made_again(view, made, _call_on_ranks)
        except Refusal:
            return False
        if type(remote) is not Remote or remote.source is None:
            return False
    for handle in handles:
        put(handle, made[id(handle)])
    return True


def _is_ours_alone(handles: list[Handle]) -> bool:
    """Whether nothing but `handles`, whose `_home` is None, refers to their memory."""
    arrays = [handle._array for handle in handles]
    own = 1
    if arrays[0].base is not None:
        arrays.insert(0, arrays[0].base)
        own = 0
    if type(arrays[0]) is not np.ndarray or not arrays[0].flags.owndata:
        return False
    views = len(arrays) - 1
    while len(arrays) > 1:
        if arrays[-1].base is not arrays[0] or other_references(arrays) != 1:
            return False
        arrays.pop()
    return other_references(arrays) == own + views


def spread(root: Handle, why: str, like: Handle | None = None, key: Any = None) -> bool:
    """Move an array from home to the ranks if it can go. The caller has the turn.

    It is cut as `like` is, if that has its shape, and so that `key` picks a part of every block.
    """
    handles = family(root)
    if root._is_pinned or not all([handle._array.flags.writeable for handle in handles]):
        return False
    for handle in handles:
        handle._home = None  # From here on, other threads wait for their turn.
    try:
        if not _is_ours_alone(handles):
            tell(root._array, "stayed home", "other code refers to its memory")
            return False
        order = memory_order(root._array)
        keys = [view._recipe[1][1] for view in handles[1:] if _is_subscript_of(view, root)]
        for each in [*keys, key]:
            _learn_axis(root, each)
        is_dense = root._array.transpose(order).flags.c_contiguous
        if not (is_dense and _put_on_ranks(handles, scatter(root._array, like, order))):
            root._is_pinned = True
            return False
    finally:
        for handle in handles:
            handle._home = handle._array if handle._remote is None else None
    heap.release_freed_memory(root._array.nbytes >= _CHECKED_BYTES)
    tell(root._array, "was spread", why)
    return True


def scatter(array: Any, like: Handle | None, order: list[int], writeable: bool = True) -> Any:
    """A spread copy of a plain `array`, whose axes lie in memory in that `order`."""
    fits = like is not None and like._array.shape == array.shape and order == sorted(order)
    where = like._remote if like is not None and fits else axes.get(array.shape)
    return leader.ask(leader.commands.scatter, Unsent(array), array.shape, order, where, writeable)


def _is_subscript_of(view: Handle, root: Handle) -> bool:
    operation, args, *_ = view._recipe
    return operation.at_home is getitem and args[0] is root


def _learn_axis(root: Handle, key: Any) -> int:
    """If `key` starts with integers and leaves a large part, note the axis after them."""
    shape, axis = root._array.shape, 0
    for part in key if type(key) is tuple else (key,):
        if not isinstance(part, (int, np.integer)):
            break
        axis += 1
    if not 0 < axis < len(shape) or np.prod(shape[axis:]) < costs.few:
        return 0
    axes[shape] = max(range(axis, len(shape)), key=lambda k: min(shape[k], 8 * leader.size))
    return axes[shape]


def even_out(view: Handle, key: Any) -> None:
    """If large parts such as ``u[t]`` keep lying on one rank, split `u` along another axis."""
    root = root_of(view)
    if leader.size == 1 or not view._array._layout.owners:
        return
    tell(view._array, "lay on one rank", "its index fixes the axis that is split")
    root._account.lopsided += 1
    if root._account.lopsided < _LOPSIDED_VIEWS or not _is_subscript_of(view, root):
        return
    if root._array.flags.c_contiguous and (axis := _learn_axis(root, key)):
        turned = leader.ask(leader.commands.split_along, root._remote, axis)
        if _put_on_ranks(family(root), turned):
            leader.ask(leader.commands.release_buffers)
            tell(root._array, f"was split along axis {axis}", "one rank worked at a time")
