"""Basic indexing of grids, an axis at a time.

What an index does to an axis is looked up in a graph that grows with use. Indices with the same
effect on the layout lead to the same node, so ``a[i, :j]`` plans once for each j, whatever i is.
"""

from typing import Any

import numpy as np

from distarray.backends.host import HOST
from distarray.graph.sharded import A, Form, Sharded, form_of
from distarray.graph.storage import DEFERRED, UNSHARED, check_writeable, storage_of, write
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.plans.views import local_index, plan_selection
from distarray.layout.strides import selected_strides

_MOST_EDGES = 1 << 13
_NOWHERE = slice(0)
_new = object.__new__


class Node:
    """What the first few items of an index come to. They are the `selection` or equivalent."""

    __slots__ = (
        *("axis", "children", "edges", "element", "held", "holder", "length", "selection"),
        *("integers", "shape", "source", "view"),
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

    def follow(self, item: Any) -> tuple["Node", Any] | None:
        """Add the edge for None, an integer, a slice's indices or [the axes after an ellipsis]."""
        layout: Any = self.source.layout
        rest = layout.shape[self.axis :]
        local: Any = None
        if item is None:
            chosen: tuple[Any, ...] = (None,)
        elif type(item) is str:
            if len(item) > len(rest):
                return None
            chosen, local = tuple(map(range, rest[: len(rest) - len(item)])), ...
        elif not rest or (type(item) is int and not -rest[0] <= item < rest[0]):
            return None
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

    def finish(self) -> Form:
        """Plan the result."""
        source, mesh = self.source, self.source.mesh
        layout: Any = source.layout
        selection = self.selection + tuple(map(range, layout.shape[self.axis :]))
        view, parts = plan_selection(layout, selection, mesh._rank)
        self.held, self.element = bool(parts), self.integers and not view.shape
        if self.element:
            self.holder = None if layout.replicated else layout.holder(selection)
            view = replicated_layout(mesh._shape, ())
        strides = selected_strides(layout.shape, source.strides, selection)
        self.shape = view.local_shape(mesh._rank)
        self.view = form_of(mesh, view, strides, source.dtype)
        form: Form = self.view
        return form


def _root(form: Form) -> Node | bool:
    layout = form.layout
    usable = type(layout) is GridLayout and not layout.partial and layout.shape
    form.subscripts = bool(usable) and form.dtype.kind in "biufc" and Node(form, (), True)
    root: Node | bool = form.subscripts
    return root


def locate(x: Sharded, key: Any) -> tuple[Node, tuple[Any, ...]] | None:
    """The plan of ``x[key]`` and the index into this rank's block.

    None unless `key` is a valid basic index, and `x` a non-partial grid of numbers.
    """
    form = x._form or x._describe()
    node: Any = form.subscripts or _root(form)
    if not node:
        return None
    index: tuple[Any, ...] = ()
    for item in key if type(key) is tuple else (key,):
        kind = type(item)
        if kind is slice:
            item = item.indices(node.length)
        elif kind is not int and item is not None:
            item = _token(item, key, len(index))
            if item is NotImplemented:
                return None
        try:
            node, local = node.edges[item]
        except KeyError:
            if (edge := node.follow(item)) is None:
                return None
            node, local = edge
        index += (local,)
    if node.view is None:
        node.finish()
    return node, index


def _token(item: Any, key: Any, position: int) -> Any:
    if item is ...:
        after = key[position + 1 :] if type(key) is tuple else ()
        if all([other is not ... for other in after]):
            return "".join([":" for other in after if other is not None])
    elif isinstance(item, Sharded):
        if item._scalar and item._layout.replicated and item.dtype.kind in "iu":
            return int(item._block)
    elif isinstance(item, np.integer) and item.dtype.kind != "m":
        return int(item)
    return NotImplemented


def read(x: A, node: Node, index: tuple[Any, ...]) -> A:
    """The view, or the element as a scalar that all ranks have."""
    form = node.view
    if node.element:
        backend = form.mesh._backend
        value = backend.adopt(x._block[index]) if node.held else _missing(x)
        if node.holder is not None:
            group = form.mesh._group(x._layout.dividing_dims)  # type: ignore[union-attr]
            group.broadcast([value], node.holder, backend)
        result = x._make(form.mesh, form.layout, value, form)
        result._scalar = True
        return result
    storage = x._storage
    if storage is UNSHARED or storage is DEFERRED:
        storage = storage_of(x)
    # As `_make` and `as_view` would, which together take as long again.
    result = _new(type(x))
    result._mesh, result._layout, result._form = form.mesh, form.layout, form
    result._held = x._held[index] if node.held else form.mesh._backend.empty(node.shape, form.dtype)
    result._storage, result._base = storage, x if x._base is None else x._base
    result._writeable, result._scalar = x._writeable, False
    return result


def _missing(x: Sharded) -> Any:
    """Room for an element that another rank has. This one too brings `x` up to date."""
    return x._mesh._backend.empty((), x._block.dtype)


def fill(x: Sharded, node: Node, index: tuple[Any, ...], number: Any) -> None:
    """Write `number` to all that is selected. All ranks raise if it does not fit."""
    if not (node.held and node.element and x._mesh._backend is HOST):
        check_writeable(x)
        cell = np.empty((), x.dtype)
        cell[()] = number
        number = cell[()]
    write(x, index if node.held else _NOWHERE, number)
