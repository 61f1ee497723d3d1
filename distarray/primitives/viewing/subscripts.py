"""Basic indexing of grids, an axis at a time.

What an index does to an axis is looked up in a graph that grows with use. Indices with the same
effect on the layout lead to the same node, so ``a[i, :j]`` plans once for each j, whatever i is.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.backends.programs import cast_to
from distarray.graph import queue
from distarray.graph.sharded import Form, Sharded, form_of
from distarray.graph.storage import (
    DEFERRED,
    UNSHARED,
    check_writeable,
    note_write,
    settle,
    storage_of,
    write,
)
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.plans.views import local_index, plan_selection
from distarray.layout.strides import selected_strides
from distarray.primitives.mapping.arithmetic import NUMBERS, apply
from distarray.primitives.viewing.elements import shared_element
from distarray.settings import CHECK

_MOST_EDGES = 1 << 13
_new, _indices = object.__new__, slice.indices


class Node:
    """What the first few items of an index come to. They are the `selection` or equivalent."""

    __slots__ = (
        *("adopt", "axis", "cell", "children", "edges", "element", "held", "holder", "integers"),
        *("length", "selection", "shape", "source", "view"),
    )

    def __init__(self, source: Form, selection: tuple[Any, ...], integers: bool) -> None:
        shape = source.layout.shape
        self.source, self.selection = source, selection
        self.axis = len([item for item in selection if item is not None])
        self.length = shape[self.axis] if self.axis < len(shape) else 0
        self.integers = integers
        """Whether the items are all integers."""
        self.edges: dict[Any, tuple[Node, Any]] = {}
        """For each next item: where it leads, and what it becomes in this rank's block."""
        self.children: dict[Any, Node] = {}
        self.view: Any = None
        """The form of the result if the index ends here; see `finish`."""

    def follow(self, item: Any) -> tuple["Node", Any]:
        """Add the edge for None, an integer, a slice's indices or [the axes after an ellipsis]."""
        layout: Any = self.source.layout
        rest = layout.shape[self.axis :]
        local: Any = None
        if item is NotImplemented:
            return _DEAD_END, None
        if item is None:
            chosen: tuple[Any, ...] = (None,)
        elif type(item) is str:
            if len(item) > len(rest):
                return _DEAD_END, None
            chosen, local = tuple(map(range, rest[: len(rest) - len(item)])), ...
        elif not rest or (type(item) is int and not -rest[0] <= item < rest[0]):
            return _DEAD_END, None
        else:
            index = item % rest[0] if type(item) is int else range(*item)
            box = layout.boxes(self.source.mesh._rank)
            local = local_index(box[0][self.axis], index) if box else None
            cuts = layout.splits[self.axis].cuts if type(item) is int else ()
            chosen = (next((start for start, stop in cuts if start <= index < stop), index),)
        if len(self.edges) >= _MOST_EDGES:
            self.edges.clear()
            self.children.clear()
        integers = self.integers and type(item) is int
        node = self.children.get(name := (type(item), item if type(item) is tuple else chosen))
        if node is None:
            node = self.children[name] = Node(self.source, self.selection + chosen, integers)
        self.edges[item] = node, local
        return node, local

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


class _DeadEnd(Node):
    """Where an index leads that is not basic, or not valid."""

    def __init__(self) -> None:
        self.edges, self.view, self.cell, self.length = {}, None, None, 0

    def follow(self, item: Any) -> tuple[Node, Any]:
        return self, None

    def finish(self) -> None:
        return None


_DEAD_END = _DeadEnd()


def _root(form: Form) -> Node:
    layout = form.layout
    usable = type(layout) is GridLayout and not layout.partial and layout.shape and not CHECK
    root = form.subscripts = (
        Node(form, (), True) if usable and form.dtype.kind in "biufc" else _DEAD_END
    )
    return root


def _locate(x: Any, key: Any) -> tuple[Node, tuple[Any, ...]]:
    """The plan of ``x[key]``, whose `view` is None if there is none, and this rank's index."""
    node = (x._form or x._describe()).subscripts or _root(x._form)
    index: tuple[Any, ...] = ()
    for item in key if type(key) is tuple else (key,):
        if type(item) is not int and item is not None:
            item = item.indices(node.length) if type(item) is slice else _token(item, key, index)
        try:
            node, local = node.edges[item]
        except KeyError:
            node, local = node.follow(item)
        index += (local,)
    if node.view is None:
        node.finish()
    return node, index


def brackets(dispatch: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., None]]:
    """``__getitem__`` and ``__setitem__``. They avoid calls, each of which costs as much as NumPy.

    Anything but a basic index into a non-partial grid of numbers is left to `dispatch`.
    """

    def getitem(self: Any, key: Any) -> Any:
        try:  # Integers and slices along edges that are known.
            node, index = self._form.subscripts, ()
            for item in key if type(key) is tuple else (key,):
                node, local = node.edges[item if type(item) is int else _indices(item, node.length)]
                index += (local,)  # type: ignore[assignment]
            form = node.view
            mesh = form.mesh
        except (AttributeError, KeyError, TypeError):
            node, index = _locate(self, key)
            if (form := node.view) is None:
                return dispatch(operator.getitem, operator.getitem, (self, key), {})
            mesh = form.mesh
        result, storage = _new(type(self)), self._storage
        result._mesh, result._layout, result._form = mesh, form.layout, form
        if node.element:
            if storage.pending or queue.written:
                settle(self)
            if node.holder is None:
                result._held = node.adopt(self._held[index])
            else:
                own = self._held[index] if node.held else None
                result._held = shared_element(self, key, own, node.holder)
            result._storage, result._base = UNSHARED, None
            result._writeable = result._scalar = True
            return result
        shareable = storage is not UNSHARED and storage is not DEFERRED
        result._storage = storage if shareable else storage_of(self)
        result._held = self._held[index] if node.held else _nothing(node)
        result._base = self if self._base is None else self._base
        result._writeable, result._scalar = self._writeable, False
        return result

    def setitem(self: Any, key: Any, value: Any) -> None:
        node, index = _locate(self, key)
        if node.cell is not None and type(value) in NUMBERS:
            return write(self, index, value) if node.held else write(self, (), value, node.cell)
        if node.view is None or not _assign(self, key, value, node, index):
            dispatch(operator.setitem, operator.setitem, (self, key, value), {})
        return None

    return getitem, setitem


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


def _nothing(node: Node) -> Block:
    return node.source.mesh._backend.empty(node.shape, node.source.dtype)


def _assign(x: Any, key: Any, value: Any, node: Node, index: tuple[Any, ...]) -> bool:
    """Write a number, or an array of the selection's shape; False for anything else."""
    if type(value) is type(x) and value._scalar and value._layout.replicated:
        value = value._block[()] if x._mesh._backend is HOST else value
    if type(value) in NUMBERS:
        cell = np.empty((), x._held.dtype)
        write(x, (), value, cell)  # So that all ranks raise if it does not fit.
        if node.held:
            x._held[index] = cell[()]
        return True
    alike = type(value) is type(x) and value._layout.shape == node.view.layout.shape != ()
    shared = alike and value._storage is x._storage and not x._storage.pending and node.held
    if (
        shared
        and value._form is node.view
        and x._mesh._backend.same_view(value._held, x._held[index])
    ):
        check_writeable(x)
        note_write(x._storage)
        return True  # It is the end of ``x[key] += y``.
    return alike and apply(cast_to(x._held.dtype), (value,), x, x[key]) is not None
