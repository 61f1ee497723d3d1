"""Basic indexing of grids, an axis at a time.

What an index does to an axis is looked up in a graph that grows with use. Indices with the same
effect on the layout lead to the same prefix, so ``a[i, :j]`` plans once for each j, whatever i is.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.backends.programs import NUMBERS, cast_to
from distarray.graph import backlog
from distarray.graph.fingerprints import of_text
from distarray.graph.lineage import Parent, call_lineage, note_result, note_view, run_as
from distarray.graph.sharded import NO_HISTORY, Form, Sharded, form_of, token_of
from distarray.graph.storage import (
    DEFERRED,
    UNSHARED,
    check_writeable,
    note_write,
    storage_of,
    write,
)
from distarray.graph.tokens import Token, token_for
from distarray.layout.caches import charge, on_clearing
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.plans.views import local_index, plan_selection
from distarray.layout.strides import selected_strides
from distarray.primitives.viewing.elements import element_ahead, shared_element

_EDGE_BYTES, _PREFIX_BYTES = 1 << 8, 1 << 10
_ANY_LENGTH = 1 << 62
_NEAR = 4
"""An integer this near to an end of its axis is likely to be a boundary, and so to recur."""
_new = object.__new__


class Prefix:
    """The plan for the first few items of an index: those in `selection`, or any that act alike."""

    __slots__ = (
        *("adopt", "axis", "cell", "children", "edges", "element", "held", "holder", "integers"),
        *("length", "moves", "selection", "shape", "source", "tokens", "view"),
    )

    def __init__(self, source: Form, selection: tuple[Any, ...], integers: bool) -> None:
        shape = source.layout.shape
        self.source, self.selection = source, selection
        self.axis = len([item for item in selection if item is not None])
        self.length = shape[self.axis] if self.axis < len(shape) else 0
        self.integers = integers
        """Whether the items are all integers."""
        self.edges: dict[Any, tuple[Prefix, Any, int]] = {}
        """For each next item: the next prefix, the item as an index into this block, and a hash."""
        self.children: dict[Any, Prefix] = {}
        self.moves = any([type(item) is int for item in selection])
        self.tokens: dict[Any, Token | None] = {}
        """The token of the result, by the token of the array that is indexed."""
        self.view: Any = None
        """The form of the result if the index ends here; see `finish`."""

    def follow(self, item: Any) -> tuple["Prefix", Any, int]:
        """Add the edge for None, an integer, a slice's indices or [the axes after an ellipsis]."""
        layout: Any = self.source.layout
        rest = layout.shape[self.axis :]
        local: Any = None
        if item is NotImplemented:
            return DEAD_END, None, 0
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
            box = layout.boxes(self.source.mesh._rank)
            local = local_index(box[0][self.axis], index) if box else None
            cuts = layout.splits[self.axis].cuts
            chosen = (cuts[cuts.holding(index)][0] if type(item) is int else index,)
        charge(_EDGE_BYTES)
        integers = self.integers and type(item) is int
        prefix = self.children.get(name := (type(item), item if type(item) is tuple else chosen))
        if prefix is None:
            charge(_PREFIX_BYTES)
            prefix = self.children[name] = Prefix(self.source, self.selection + chosen, integers)
        edge = self.edges[item] = prefix, local, of_text(f"{self.axis} {item}") << 1
        return edge

    def finish(self) -> Form | None:
        """Plan the result."""
        source, mesh = self.source, self.source.mesh
        layout: Any = source.layout
        selection = self.selection + tuple(map(range, layout.shape[self.axis :]))
        view, parts = plan_selection(layout, selection, mesh._rank)
        self.held, self.element = bool(parts), self.integers and not view.shape
        self.adopt = mesh._backend.adopt
        on_host = self.element and mesh._backend is HOST
        self.cell = np.empty((), source.dtype) if on_host else None
        if self.element:
            self.holder = None if layout.replicated else layout.holder(selection)
            view = replicated_layout(mesh._shape, ())
        strides = selected_strides(layout.shape, source.strides, selection)
        self.shape = view.local_shape(mesh._rank)  # type: ignore[union-attr]
        self.view = form_of(mesh, view, strides, source.dtype)
        form: Form = self.view
        return form


class _DeadEnd(Prefix):
    """Where an index leads that is not basic, or not valid."""

    def __init__(self) -> None:
        self.edges, self.view, self.cell, self.length = {}, None, None, 0

    def follow(self, item: Any) -> tuple[Prefix, Any, int]:
        return self, None, 0

    def finish(self) -> None:
        return None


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


def _locate(x: Any, key: Any) -> tuple[Prefix, tuple[Any, ...], int]:
    """The plan of ``x[key]``, whose `view` may be None; this rank's index; and a hash of `key`."""
    prefix = (x._form or x._describe()).subscripts or _root(x._form)
    index: tuple[Any, ...] = ()
    path = 1
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.indices(prefix.length)
        elif type(item) is not int and item is not None:
            item = _token(item, key, index)
        try:
            prefix, local, step = prefix.edges[item]
        except KeyError:
            prefix, local, step = prefix.follow(item)
        index += (local,)
        path += step
    if prefix.view is None:
        prefix.finish()
    return prefix, index, path


def brackets(
    dispatch: Callable[..., Any], assigning: Callable[[Any], Callable[..., Any]]
) -> tuple[Callable[..., Any], Callable[..., None]]:
    """``__getitem__`` and ``__setitem__``. `assigning` gives the way in for a cast to a target.

    Anything but a basic index into a non-partial grid of numbers is left to `dispatch`.
    """

    def planned(self: Any, key: Any) -> Any:
        if self._storage.walk and (element := element_ahead(self, key)) is not None:
            return element
        prefix, index, path = _locate(self, key)
        if prefix.view is None:
            return dispatch(operator.getitem, operator.getitem, (self, key), {})
        if not prefix.element:
            return _view(self, key, prefix, index, path)
        if prefix.holder is None:
            return _element(self, key, prefix, index)
        group = self._mesh._transport
        code = call_lineage(operator.getitem, (self, path), group, 2)
        return run_as(code, group, _element, self, key, prefix, index)

    def setitem(self: Any, key: Any, value: Any) -> None:
        is_array = type(value) is type(self) and value._layout.shape
        target = _known_view(self, key) if is_array else None
        if target is None:
            prefix, index, path = _locate(self, key)
            if prefix.view is not None and is_array:
                target = _view(self, key, prefix, index, path)
            elif prefix.view is not None and _fill(self, value, prefix, index, path):
                return
        if target is not None and target._layout.shape == value._layout.shape:
            cast = cast_to(target._held.dtype)
            if value._storage is target._storage and _ends_update(cast, value, target):
                return
            if assigning(cast)(value, target) is not None:
                return
        dispatch(operator.setitem, operator.setitem, (self, key, value), {})

    return _remembering(planned), setitem


def _spelling(key: Any) -> Any:
    """A basic index as something hashable. None if it has an integer that is not near an end."""
    spelt: tuple[Any, ...] = ()
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            spelt += (item.indices(_ANY_LENGTH),)
        elif item is None or item is ... or (type(item) is int and -_NEAR <= item < _NEAR):
            spelt += (item,)
        else:
            return None
    return spelt


def _remembering(otherwise: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A function that gives ``x[key]`` if `_view` has made such a view, and else `otherwise`."""

    def getitem(self: Any, key: Any) -> Any:
        if (token := self._token) is None:
            return otherwise(self, key)
        if type(key) is tuple and len(key) == 2 and type(key[0]) is type(key[1]) is slice:
            spelling = key[0].indices(_ANY_LENGTH), key[1].indices(_ANY_LENGTH)  # The commonest.
        else:
            spelling = _spelling(key)
        if (known := token.views.get(spelling)) is None:
            return otherwise(self, key)
        view = _new(type(self))
        view._mesh, view._layout, view._form, view._token, view._scalar, index, path = known
        view._held, view._storage, view._writeable = (
            self._held[index],
            self._storage,
            self._writeable,
        )
        view._base = self if self._base is None else self._base
        if self._history is NO_HISTORY:  # As `note_view` does, which would be one more call.
            self._history = [0]
        view._history, view._path = self._history, self._path + path
        return view

    return getitem


_known_view = _remembering(lambda x, key: None)


def _view(x: Any, key: Any, prefix: Prefix, index: tuple[Any, ...], path: int) -> Any:
    form, storage = prefix.view, x._storage
    if storage is UNSHARED or storage is DEFERRED:
        storage = storage_of(x)
    view = x._make(
        form.mesh, form.layout, x._held[index] if prefix.held else _nothing(prefix), form
    )
    view._storage, view._writeable = storage, x._writeable
    view._base = x if x._base is None else x._base
    note_view(view, x, path)
    view._token = prefix.tokens.get(x._token)
    is_new = view._token is None and storage.root and prefix.held and view._held.size
    if is_new and (source := x._token or token_of(x)):
        if source.moves or prefix.moves:
            view._token = token_for(form, view._held.strides, None)
        prefix.tokens[source] = view._token or token_of(view, is_fixed=True)
        charge(_EDGE_BYTES)
    if view._token is not None and not prefix.element and (spelling := _spelling(key)):
        charge(_EDGE_BYTES)
        x._token.views[spelling] = form.mesh, form.layout, form, view._token, False, index, path
    return view


def _element(x: Any, key: Any, prefix: Prefix, index: tuple[Any, ...]) -> Any:
    block, form = x._block, prefix.view
    if prefix.holder is None:
        block = prefix.adopt(block[index])
    else:
        block = shared_element(x, key, block[index] if prefix.held else None, prefix.holder)
    result = x._make(form.mesh, form.layout, block, form)
    result._scalar = True
    return result


def _token(item: Any, key: Any, before: tuple[Any, ...]) -> Any:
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
    return prefix.source.mesh._backend.empty(prefix.shape, prefix.source.dtype)


def _fill(x: Any, value: Any, prefix: Prefix, index: tuple[Any, ...], path: int) -> bool:
    """Write a number; False for anything else."""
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
    operands = x, Parent(path), value
    if not x._layout.replicated and (
        code := call_lineage(operator.setitem, operands, x._mesh._transport, 2)
    ):
        note_result(x, code)
    return True


def _ends_update(cast: Any, value: Any, target: Any) -> bool:
    """Whether this assignment ends ``x[key] += y``. If so, note the write; nothing is copied."""
    if value._form is not target._form or target._storage.pending:
        return False
    fixed = value._token is target._token is not None and not value._token.moves
    if not (fixed or target._mesh._backend.same_view(value._held, target._held)):
        return False
    check_writeable(target)
    note_write(target._storage)
    if code := call_lineage(cast, (value,), target._mesh._transport, 2):
        note_result(target, code)
    return True
