"""Basic indexing of grids, an axis at a time.

Each form has a graph of prefixes that grows with use. ``a[i, :j]`` starts at the root, follows the
edge for `i` and then the one for ``:j``, and arrives at the prefix that knows the result's form.
All rows that one rank holds lead to the same prefix, so it is planned once for each j and rank.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.backends.programs import NUMBERS
from distarray.graph import backlog
from distarray.graph.fingerprints import of_number, of_text
from distarray.graph.lineage import call_lineage, lineage_of, note_result, note_view, run_as
from distarray.graph.sharded import NO_HISTORY, Form, Sharded, form_of, token_of
from distarray.graph.storage import (
    DEFERRED,
    UNSHARED,
    Storage,
    check_writeable,
    note_write,
    storage_of,
    write,
)
from distarray.graph.tokens import Token, token_for
from distarray.layout.caches import charge, on_clearing
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.plans.views import local_index, permuted_layout, selected_layout
from distarray.layout.strides import permuted_strides, selected_strides
from distarray.primitives.viewing.elements import element_ahead, shared_element

_EDGE_BYTES, _PREFIX_BYTES = 1 << 8, 1 << 10
_TRANSPOSING = of_text("T")
_new = object.__new__


class Prefix:
    """The plan for the first few items of an index: those in `selection`, or any that act alike."""

    __slots__ = (
        *("adopt", "axis", "cell", "children", "edges", "element", "held", "holder", "integers"),
        *("known", "length", "moves", "selection", "source", "view"),
    )

    def __init__(self, source: Form, selection: tuple[Any, ...], integers: bool) -> None:
        shape = source.layout.shape
        self.source, self.selection = source, selection
        self.axis = len(selection) - selection.count(None)
        self.length = shape[self.axis] if self.axis < len(shape) else 0
        self.integers = integers
        """Whether the items are all integers."""
        self.edges: dict[Any, tuple[Prefix, Any, int]] = {}
        """For each next item: the next prefix, the item as an index into this block, and a hash."""
        self.children: dict[Any, Prefix] = {}
        """The next prefixes, each of which many edges may lead to."""
        self.moves = int in map(type, selection)
        """Whether its views lie at different offsets, as those of the rows of one block do."""
        self.known: dict[Token | None, tuple[Any, ...]] = {}
        """The token and other fields of the view, by the token of the array that is indexed."""
        self.view: Any = None
        """The form of the result if the index ends here; see `finish`."""

    def follow(self, item: Any) -> tuple["Prefix", Any, int]:
        """Add the edge for None, an integer, a slice's indices, or what `_as_item` gives."""
        layout: Any = self.source.layout
        rest = layout.shape[self.axis :]
        local: Any = None
        if item is NotImplemented:
            return self.edges.setdefault(item, (DEAD_END, None, 0))
        if item is None:
            chosen: tuple[Any, ...] = (None,)
        elif type(item) is str:
            if len(item) > len(rest):
                return DEAD_END, None, 0
            chosen, local = tuple(map(range, rest[: len(rest) - len(item)])), ...
        elif not rest or (type(item) is int and not -rest[0] <= item < rest[0]):
            return DEAD_END, None, 0
        else:
            index = item % rest[0] if type(item) is int else range(*item)
            box = layout.box(self.source.mesh._rank)
            local = local_index(box[self.axis], index) if box else None
            cuts = layout.splits[self.axis].cuts
            chosen = (cuts[cuts.holding(index)][0] if type(item) is int else index,)
        charge(_EDGE_BYTES)
        integers = self.integers and type(item) is int
        prefix = self.children.get(name := (type(item), item if type(item) is tuple else chosen))
        if prefix is None:
            prefix = self.children[name] = Prefix(self.source, self.selection + chosen, integers)
            charge(_PREFIX_BYTES, prefix)
        edge = self.edges[item] = prefix, local, of_text(f"{self.axis} {item}") << 1
        return edge

    def finish(self) -> None:
        """Plan the result: whether this rank has any of it, and whether it is a single element."""
        source, mesh = self.source, self.source.mesh
        layout: Any = source.layout
        selection = self.selection + tuple(map(range, layout.shape[self.axis :]))
        view = selected_layout(layout, selection)
        self.held = view.box(mesh._rank) is not None
        self.element = self.integers and not view.shape
        self.adopt = mesh._backend.adopt
        on_host = self.element and mesh._backend is HOST
        self.cell = np.empty((), source.dtype) if on_host else None
        if self.element:
            self.holder = None if layout.replicated else layout.holder(selection)
            view = replicated_layout(mesh._shape, ())
        strides = selected_strides(layout.shape, source.strides, selection)
        self.view = form_of(mesh, view, strides, source.dtype)


class _DeadEnd(Prefix):
    """Where an index leads that is not basic, or not valid."""

    def __init__(self) -> None:
        self.edges, self.known, self.view, self.cell, self.length = {}, {}, None, None, 0

    def follow(self, item: Any) -> tuple[Prefix, Any, int]:
        return self, None, 0

    def finish(self) -> None:
        pass


DEAD_END = _DeadEnd()


def _root(form: Form) -> Prefix:
    layout = form.layout
    usable = type(layout) is GridLayout and not layout.partial and layout.shape
    # An element travels as NumPy's scalar, which always has the machine's own byte order.
    is_number = form.dtype.kind in "biufc" and form.dtype.isnative
    root = Prefix(form, (), True) if usable and is_number else DEAD_END
    _grown.append(form)
    form.subscripts = root
    return root


_grown: list[Form] = []


def _forget() -> None:
    while _grown:
        _grown.pop().subscripts = None


on_clearing(_forget)


def _locating(otherwise: Callable[..., Any], makes_views: bool) -> Callable[..., Any]:
    """A function that follows the items of a key from an array's form, to the plan of its result.

    If it `makes_views`, and `_view` has made a view like this one before, it returns the view
    itself. Otherwise it returns ``otherwise(array, key, prefix, index, path)``, in which
    `index` is the key for this rank's block and `path` is a hash of the key for the lineage.
    """

    def getitem(self: Any, key: Any) -> Any:  # Messages name the user's call after it.
        if self._walk and makes_views and (element := element_ahead(self, key)) is not None:
            return element
        prefix = (self._form or self._describe()).subscripts or _root(self._form)
        index: tuple[Any, ...] = ()
        path = 1
        for item in key if type(key) is tuple else (key,):
            if type(item) is slice:
                item = item.indices(prefix.length)
            elif type(item) is not int and item is not None:
                item = _as_item(item, key, index)
            try:
                prefix, local, step = prefix.edges[item]
            except KeyError:
                prefix, local, step = prefix.follow(item)
            index += (local,)
            path += step
        known = prefix.known.get(self._token) if makes_views else None
        storage = self._storage  # After the token, since another thread may store the array.
        if known is None or (known[0] is None and not _is_untouched(storage)):
            if prefix.view is None:
                prefix.finish()
            return otherwise(self, key, prefix, index, path)
        view = _new(type(self))
        view._token, view._mesh, view._layout, view._form, view._scalar = known
        view._held, view._storage, view._writeable = self._held[index], storage, self._writeable
        view._base = self if self._base is None else self._base
        if self._history is NO_HISTORY:  # As `note_view` does, which would be one more call.
            self._history = [0]
        view._history, view._path = self._history, self._path + path
        return view

    return getitem


def _is_untouched(storage: Storage) -> bool:
    """Whether an array has a storage of its own, which the queue has not met."""
    return not storage.root and storage is not UNSHARED and storage is not DEFERRED


def brackets(
    dispatch: Callable[..., Any], assigning: Callable[[Any], Callable[..., Any]]
) -> tuple[Callable[..., Any], Callable[..., None]]:
    """``__getitem__`` and ``__setitem__``. `assigning` gives the door that assigns to a dtype.

    Anything but a basic index into a non-partial grid of numbers is left to `dispatch`.
    """

    def get(self: Any, key: Any, prefix: Prefix, index: Any, path: int) -> Any:
        if prefix.view is None:
            return dispatch(operator.getitem, operator.getitem, (self, key), {})
        if not prefix.element:
            return _view(self, prefix, index, path)
        if prefix.holder is None:
            return _element(self, key, prefix, index)
        group = self._mesh._transport
        code = call_lineage(operator.getitem, (lineage_of(self),), (path,), group, 2)
        return run_as(code, group, _element, self, key, prefix, index)

    def setitem(self: Any, key: Any, value: Any) -> None:
        if type(value) is not type(self) or not (shape := value._layout.shape):
            if _fill(self, value, *_place_of(self, key)):
                return
        elif (target := _target_at(self, key)) is not None and target._layout.shape == shape:
            assign = assigning(target._held.dtype)
            if value._history is target._history and value._path == target._path:
                if _end_update(assign, value, target):
                    return
            elif assign(value, target) is not None:
                return
        dispatch(operator.setitem, operator.setitem, (self, key, value), {})

    return _locating(get, True), setitem


def _target(x: Any, _: Any, prefix: Prefix, index: Any, path: int) -> Any:
    return None if prefix.view is None or prefix.element else _view(x, prefix, index, path)


def _view(x: Any, prefix: Prefix, index: Any, path: int) -> Any:
    """The view that `prefix` has planned, noted there for next time. No `index` stands for T."""
    form, storage = prefix.view, x._storage
    if storage is UNSHARED or storage is DEFERRED:
        storage = storage_of(x)
    block = _nothing(prefix) if not prefix.held else x._held.T if index is None else x._held[index]
    view = x._make(form.mesh, form.layout, block, form)
    view._storage, view._writeable = storage, x._writeable
    view._base = x if x._base is None else x._base
    note_view(view, x, path)
    if not (prefix.held and block.size):
        return view
    source = x._token or (token_of(x) if storage.root else None)
    if known := prefix.known.get(source):
        view._token = known[0]
        return view
    if source and (source.moves or prefix.moves):
        view._token = token_for(form, block.strides, None)
    if source is None or view._token or token_of(view, is_fixed=True):
        charge(_EDGE_BYTES)
        prefix.known[source] = view._token, form.mesh, form.layout, form, False
    return view


def transposed(x: Any) -> Any:
    """``x.T``; None for an array whose indexing is not planned here."""
    root = (x._form or x._describe()).subscripts or _root(x._form)
    if root is DEAD_END:
        return None
    if (prefix := root.children.get("T")) is None:
        form, order = root.source, tuple(reversed(range(x.ndim)))
        layout = permuted_layout(form.layout, order)
        prefix = Prefix(form, (), False)
        strides = permuted_strides(form.layout.shape, form.strides, order)
        prefix.view, prefix.held = form_of(form.mesh, layout, strides, form.dtype), True
        root.children["T"] = prefix
    return _view(x, prefix, None, _TRANSPOSING)


def _element(x: Any, key: Any, prefix: Prefix, index: tuple[Any, ...]) -> Any:
    block, form = x._block, prefix.view
    if prefix.holder is None:
        block = prefix.adopt(block[index])
    else:
        block = shared_element(x, key, block[index] if prefix.held else None, prefix.holder)
    result = x._make(form.mesh, form.layout, block, form)
    result._scalar = True
    return result


def _as_item(item: Any, key: Any, before: tuple[Any, ...]) -> Any:
    """Another kind of integer as Python's, and an ellipsis as a colon for each later axis indexed.

    `NotImplemented` for what is no basic index. `before` has an entry for each earlier item.
    """
    if item is ...:
        after = key[len(before) + 1 :] if type(key) is tuple else ()
        if all([other is not ... for other in after]):
            return "".join([":" for other in after if other is not None])
    elif isinstance(item, Sharded):
        if item._scalar and item._layout.replicated and item.dtype.kind in "iu":
            return int(item._block)
    elif isinstance(item, np.integer) and item.dtype.kind != "m":
        return int(item)
    return NotImplemented


def _nothing(prefix: Prefix) -> Block:
    form = prefix.view
    return form.mesh._backend.empty(form.layout.local_shape(form.mesh._rank), form.dtype)


def _fill(x: Any, value: Any, prefix: Prefix, index: Any, path: int) -> bool:
    """Write a number; False for anything else."""
    if prefix.view is None:
        return False
    is_scalar = type(value) is type(x) and value._scalar and value._layout.replicated
    if is_scalar and x._mesh._backend is HOST:
        value = value._block[()]
    if type(value) not in NUMBERS:
        return False
    if not prefix.element and x._layout.largest * x._held.dtype.itemsize >= backlog.large:
        return False  # Written now, a column would cut short the sweep that time steps share.
    if prefix.cell is not None:
        write(x, index, value) if prefix.held else write(x, (), value, prefix.cell)
    else:
        cell = np.empty((), x._held.dtype)
        write(x, (), value, cell)  # So that all ranks raise if it does not fit.
        if prefix.held:
            x._held[index] = cell[()]
    if not x._layout.replicated:
        parents, inputs = (x._history[0] + x._path, path), (of_number(value),)
        if code := call_lineage(operator.setitem, parents, inputs, x._mesh._transport, 2):
            note_result(x, code)
    return True


_target_at, _place_of = _locating(_target, True), _locating(lambda *found: found[2:], False)


def _end_update(assign: Callable[..., Any], value: Any, target: Any) -> bool:
    """Assign a view that was taken just as its target was, as at the end of ``x[key] += y``.

    Nothing has to be copied if the two are the same elements. On no rank does the lineage change.
    """
    if value._form is target._form and value._storage is target._storage:
        fixed = value._token is target._token is not None and not value._token.moves
        same = fixed or target._mesh._backend.same_view(value._held, target._held)
        if same and not target._storage.pending:
            check_writeable(target)
            note_write(target._storage)
            return True
    return run_as(0, None, assign, value, target) is not None
