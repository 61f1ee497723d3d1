"""Make a call on large arrays: on the ranks or at home, whichever its operands have earned."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.runner.arrays import costs, heap, placement, views
from distarray.runner.arrays.handles import Handle, frozen, new_root, new_view, root_of, swapped
from distarray.runner.arrays.operations import GETITEM, Operation
from distarray.runner.ranks import sites
from distarray.runner.ranks.leader import Refusal, leader
from distarray.runner.ranks.messages import Remote, memory_order, rebuilt
from distarray.runner.ranks.sites import Site
from distarray.runner.ranks.turn import turn

_ndarray = np.ndarray
_NO_KEYWORDS: dict[str, Any] = {}
_LITERALS = {bool, int, float, complex, str, bytes, slice, range, type(None), type(...)}
_LITERALS |= {np.float64, np.int64, type(np._NoValue)}
DECLINED: Any = object()
"""The answer of the ranks to a call that is to be made at home."""

observers: list[Callable[[Site, int], None]] = []
"""Each is told the site of every call that the ranks make, and the size of its work."""


class Operands:
    """The arrays among the arguments of a call."""

    __slots__ = ("foreign", "handles", "is_nested", "nbytes", "plain", "size", "weight")

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.handles: list[Handle] = []
        self.plain: list[Any] = []
        self.foreign: type | None = None
        """The class of an argument that the ranks cannot take, if there is one."""
        self.is_nested = False
        """Whether a handle lies anywhere but among the positional arguments."""
        self._add(args, False)
        if kwargs:
            self._add(kwargs.values(), True)

    def _add(self, values: Any, is_nested: bool) -> None:
        for x in values:
            kind = type(x)
            if kind is Handle:
                self.handles.append(x)
                self.is_nested |= is_nested
            elif kind in _LITERALS:
                pass
            elif kind is tuple or kind is list:
                self._add(x, True)
            elif kind is _ndarray and not x.dtype.hasobject:
                self.plain.append(x)
            elif not (
                isinstance(x, (np.generic, np.dtype))
                or (kind is type and (x in _LITERALS or issubclass(x, np.generic)))
            ):
                self.foreign = kind

    def measure(self, operation: Operation) -> None:
        """Note the `size` and the `nbytes` of what `operation` works on, and its `weight`."""
        size = itemsize = 0
        shapes = [x.shape for x in self.plain] if self.plain else []
        for k, handle in enumerate(self.handles):
            array = handle._array
            shapes.append(array.shape)
            itemsize = max(itemsize, array.dtype.itemsize)
            if handle._size > size and k >= operation.picks:
                size = handle._size
        if operation.broadcasts and shapes.count(shapes[0]) < len(shapes):
            size = max(size, costs.outgrown(*shapes))
        self.size, self.nbytes, self.weight = size, size * itemsize, operation.weight
        if operation.weight == 1 and itemsize < 8:  # A cheap operation goes at the pace of memory.
            self.weight = itemsize / 8


def perform(operation: Operation, args: Any, kwargs: Any = _NO_KEYWORDS) -> Any:
    """The result of a call with handles among its arguments."""
    site = sites.current(2)
    if site.is_library and operation.weight:
        use = f"{site.scope.get('__name__')} works on it"
        return _with_numpy(operation, args, kwargs, site, lambda x: placement.home_of(x, use))
    if operation is GETITEM and (view := views.remembered(*args)) is not None:
        return view
    operands = Operands(args, kwargs)
    operands.measure(operation)
    is_counted = leader.commands is None and operation.weight and not operation.picks
    if is_counted and not _is_better_at_home(operation, operands, kwargs):
        nbytes = operands.nbytes * (operation.weight >= 1)
        placement.start_if_due(operands.size, nbytes, operands.weight)
    if leader.commands is None:
        return _at_home(operation, args, kwargs, operands, site, _home_array)
    with turn:
        why = _obstacle(operation, kwargs, operands)
        if why is None and _belongs_on_ranks(operation, args, kwargs, operands):
            try:
                return _on_ranks(operation, args, kwargs, operands, site)
            except Refusal as refusal:
                error = refusal.error
            # NumPy can do more, and it words its errors as the script expects them.
            if not all(map(placement.fits_at_home, operands.handles)):
                raise error
            why = f"{operation.name} is not distributed for these arguments"
            del error
        homes = _homes(operation, args, kwargs, operands, why)
    return _at_home(operation, args, kwargs, operands, site, lambda x: homes[id(x)])


def _home_array(handle: Handle) -> Any:
    home = handle._home
    return placement.home_of(handle, "another thread uses it") if home is None else home


def _obstacle(operation: Operation, kwargs: Any, operands: Operands) -> str | None:
    """Why the call cannot run on the ranks, or had better not."""
    if operands.foreign is not None:
        return f"it meets an object of class {operands.foreign.__name__} in {operation.name}"
    if leader.is_in_call or not leader.is_open:
        return "the ranks are out of reach"
    if operation.on_ranks is None:
        return f"{operation.name} has no distributed algorithm"
    if _is_better_at_home(operation, operands, kwargs):
        return f"only NumPy's own {operation.name} gives exactly its result"
    return None


def _is_better_at_home(operation: Operation, operands: Operands, kwargs: Any) -> bool:
    if operation.prefers_home is None:
        return False
    first = operands.handles[0]
    return operation.prefers_home(first._array, kwargs) and placement.fits_at_home(first)


def _target(operation: Operation, args: Any, kwargs: Any) -> Any:
    """The argument that is written to or indexed, and so decides the side; else None."""
    if operation.writes or operation.picks:
        return args[0] if args else None
    out = kwargs.get("out")
    return out[0] if type(out) is tuple and out else out


def _belongs_on_ranks(operation: Operation, args: Any, kwargs: Any, operands: Operands) -> bool:
    """Spread the operands that have earned it, and tell whether the ranks have the greater part."""
    like, at_home = None, []
    for handle in operands.handles:
        if handle._home is not None:
            at_home.append(handle)
        elif like is None or handle._size > like._size:
            like = handle
    if not at_home and not operands.plain:
        return True
    for handle in at_home if operands.size >= costs.few / 2 and operation.weight else ():
        root = root_of(handle)
        nbytes = max(handle._array.nbytes, operands.nbytes * operation.broadcasts)
        balance, is_huge = root._account.balance, nbytes >= costs.huge_bytes
        if handle._home is None or balance < 0:
            continue
        if like is not None and like._size >= costs.few / 2:
            why = "it meets a spread array"
        elif is_huge or balance > costs.move(root._size):
            why = (
                "of its size, or that of the result"
                if is_huge
                else "the work on it had paid for the move"
            )
        else:
            continue
        key = args[1] if operation.picks and args[0] is root else None
        if placement.spread(root, why, like, key) and like is None:
            like = handle
    if like is None:
        return False
    if (target := _target(operation, args, kwargs)) is not None:
        return type(target) is Handle and target._home is None
    staying = [x._home for x in at_home if x._home is not None] + operands.plain
    return all([x.size <= max(2 * like._size, costs.few) for x in staying])


def _homes(
    operation: Operation, args: Any, kwargs: Any, operands: Operands, why: str | None
) -> dict[int, Any]:
    """Each handle's ``ndarray``. One that is only read, to no view, need not move for that."""
    homes, target = {}, _target(operation, args, kwargs)
    only_reads = why is None and (operation.is_fresh or operation.picks)
    outs = kwargs.get("out")
    for handle in operands.handles:
        written = handle is target or (type(outs) is tuple and any([handle is x for x in outs]))
        if why is not None:
            homes[id(handle)] = placement.home_of(handle, why)
        elif handle._home is not None:
            homes[id(handle)] = handle._home
        elif only_reads and not written:
            homes[id(handle)] = placement.copy_home(handle, "it meets an array that is at home")
            _charge([handle], -costs.move(handle._size) / 2)
        else:
            homes[id(handle)] = placement.home_of(handle, "it meets an array that is at home")
    return homes


def _charge(handles: list[Handle], gain: float) -> None:
    """Count `gain` once in the account of each of `handles`."""
    last = None
    for handle in handles:
        root = handle if handle._root is None else handle._root
        root._idle_views = root._plain_views = 0
        if root._account is not last:
            last = root._account
            last.add(gain, root._size)


def _gain(operation: Operation, operands: Operands, result: Any) -> float:
    """What a call that has given `result` saves on the ranks."""
    size = operands.size
    if type(result) is Handle:
        if result._root is not None and not (operation.writes or operation.is_fresh):
            return -costs.call
        if result._size > size and not operation.picks:
            size = result._size
    if operation is GETITEM:  # The ranks pick by a mask or by indices no faster than NumPy.
        return -costs.call - (type(result) is not Handle) * costs.trip
    # Work on a small part, such as an edge, has its own messages, as has a result for rank 0.
    is_trip = size < costs.few / 2 or not (result is None or type(result) is Handle)
    return size * operands.weight - costs.call - is_trip * costs.trip


def _with_numpy(operation: Operation, args: Any, kwargs: Any, site: Site, home_of: Any) -> Any:
    named = {name: swapped(x, home_of) for name, x in kwargs.items()} if kwargs else kwargs
    given = list(args)
    for k, x in enumerate(args):
        if type(x) is Handle:
            given[k] = home_of(x)
        elif type(x) not in _LITERALS:
            given[k] = swapped(x, home_of)
    return site.run(operation.at_home, given, named)


def _at_home(
    operation: Operation, args: Any, kwargs: Any, operands: Operands, site: Site, home_of: Any
) -> Any:
    result = _with_numpy(operation, args, kwargs, site, home_of)
    call = operation, args, kwargs
    if type(result) is _ndarray:
        result = _held_at_home(result, call, operands, None)
    elif type(result) is tuple or type(result) is list or hasattr(type(result), "_make"):
        items = [
            _held_at_home(x, call, operands, k) if type(x) is _ndarray else x
            for k, x in enumerate(result)
        ]
        result = rebuilt(result, items)
    _charge(operands.handles, _gain(operation, operands, result))
    return result


def _is_large(array: Any) -> bool:
    return array.size >= costs.few and array.dtype.kind in "biufc"


def _held_at_home(array: Any, call: Any, operands: Operands, position: int | None) -> Any:
    """A result of NumPy's as the script gets it."""
    for handle in operands.handles:
        if array is handle._home:
            return handle
    if not _is_large(array) or leader.is_in_call:
        return array
    if operands.foreign or (operands.plain and any([array is x for x in operands.plain])):
        return array
    first = operands.handles[0]
    if (owner := array.base) is not None and (owner is first._home or owner is first._array.base):
        if len(operands.handles) > 1:
            return array
        return new_view(array, first, (*frozen(call), position))
    return new_root(array, root_of(first)._account)


def for_ranks(value: Any, like: Handle | None, copied: list[int]) -> Any:
    """An argument as the ranks get it. A copy is read-only, so that no write to it can be lost."""
    if type(value) is tuple or type(value) is list:
        return type(value)([for_ranks(item, like, copied) for item in value])
    if type(value) is Handle:
        if value._home is None:
            return value._remote
        value = value._home
    if type(value) is not _ndarray:
        return value
    if _is_large(value):
        copied.append(value.size)
        placement.tell(value, "was copied to the ranks", "it has to stay at home")
        return placement.scatter(value, like, memory_order(value), writeable=False)
    if not value.flags.forc:  # All ranks must see the same strides.
        value = np.ascontiguousarray(value)
        value.flags.writeable = False
    return value


def _on_ranks(operation: Operation, args: Any, kwargs: Any, operands: Operands, site: Site) -> Any:
    handles = operands.handles
    copied: list[int] = []
    sent, named, is_flat = list(args), kwargs, not (operands.is_nested or operands.plain)
    for k, x in enumerate(args):
        if type(x) is Handle:
            sent[k] = x._remote
            is_flat = is_flat and x._home is None
    if not is_flat:
        like = next(x for x in handles if x._home is None)
        sent = for_ranks(list(args), like, copied)
        named = {name: for_ranks(x, like, copied) for name, x in kwargs.items()}
    blas = operation.uses_blas
    result = leader.run(operation.on_ranks, sent, named, site, uses_blas=blas, is_flat=is_flat)
    if type(result) is Remote:
        result = _held_on_ranks(result, (operation, args, kwargs), handles, None)
        if operation is GETITEM and result._root is not None:
            views.remember(args[0], args[1], result)
            if result._array.ndim < args[0]._array.ndim and result._size >= costs.few:
                placement.even_out(result, args[1])
    elif isinstance(result, (tuple, list)):
        call = operation, args, kwargs
        items = [
            _held_on_ranks(x, call, handles, k) if type(x) is Remote else held(x, site)
            for k, x in enumerate(result)
        ]
        result = rebuilt(result, items)
    for observe in observers:
        observe(site, max(operands.size, getattr(result, "size", 0)))
    heap.release_freed_memory(False)
    gain = _gain(operation, operands, result)
    if copied:
        loss = sum(map(costs.move, copied)) / 2
        _charge([x for x in handles if x._home is not None], gain + loss)
        handles, gain = [x for x in handles if x._home is None], gain - loss
    _charge(handles, gain)
    if gain < 0:
        _recall(handles)
    return result


def _recall(handles: list[Handle]) -> None:
    """Bring home those whose losses on the ranks have come to the cost of the move."""
    for handle in handles:
        root = handle if handle._root is None else handle._root
        size, balance = root._size, root._account.balance
        has_lost = balance < 0 and root._home is None and balance < -costs.move(size)
        if has_lost and placement.fits_at_home(root):
            placement.bring_home(root, "its calls were too small to pay for their messages")
            root._account.give_up(size)


def _held_on_ranks(remote: Remote, call: Any, handles: list[Handle], position: int | None) -> Any:
    """A result of the ranks as the script gets it."""
    if remote.source is None:
        return new_root(remote, root_of(handles[0])._account)
    for handle in handles:
        if remote.array is handle._array:
            return handle
    if len(handles) > 1 or remote.source is not handles[0]._array:
        raise Refusal(NotImplementedError("a view of one of several large arrays"))
    if remote.array.dtype.kind not in "biufc":  # A record that the ranks gave would be no view.
        raise Refusal(NotImplementedError("a view of numbers as something else"))
    return new_view(remote, handles[0], (*frozen(call), position))


def held(result: Any, site: Site) -> Any:
    """A new `result` of the ranks or of NumPy's, with a handle on each large array."""
    kind = type(result)
    if kind is Remote or (kind is _ndarray and _is_large(result) and not leader.is_in_call):
        handle = new_root(result, costs.account_at(site))
        placement.tell(handle._array, "was made " + ("spread" if kind is Remote else "at home"), "")
        return handle
    if kind is tuple or kind is list:
        return kind([held(item, site) for item in result])
    return {key: held(item, site) for key, item in result.items()} if kind is dict else result


def make_on_ranks(
    size: float, nbytes: float, site: Site, name: str, /, *args: Any, **kw: Any
) -> Any:
    """A new array of `size` elements from the command `name`; `DECLINED` if it is to be NumPy's."""
    if not placement.start_if_due(size, nbytes):
        return DECLINED
    account = costs.account_at(site)
    if account.balance < 0 and placement.has_room(nbytes):
        return DECLINED
    with turn:
        if leader.is_in_call:
            return DECLINED
        sent = [for_ranks(x, None, []) for x in args]
        try:
            result = leader.run(getattr(leader.commands, name), sent, kw, site, uses_blas=True)
        except Refusal:
            return DECLINED
        return held(result, site)
