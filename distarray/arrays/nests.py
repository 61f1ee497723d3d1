"""Arguments and results that are nested to any depth.

A *nest* is made of lists and tuples, as NumPy's arguments are. A *tree* may also have dicts, as a
model's parameters do.
"""

import copy
from collections.abc import Callable
from typing import Any

from distarray.backends.programs import NUMBERS
from distarray.graph.sharded import Sharded

NESTS = (list, tuple)

_SHORT = 16


def lists_numbers(nest: Any) -> bool:
    """Whether `nest` is a long run of plain numbers, which would be slow to go through."""
    return len(nest) > _SHORT and NUMBERS.issuperset(map(type, nest))


def find_arrays(values: Any, found: list[Any], kinds: Any = Sharded) -> list[Any]:
    """Add to `found` the arrays among `values`, at any depth of lists and tuples.

    Those are the distributed ones, unless other `kinds` are given, as for ``isinstance``.
    """
    if type(values) is list and lists_numbers(values):
        return found
    for value in values:
        if isinstance(value, kinds):
            found.append(value)
        elif isinstance(value, NESTS):
            find_arrays(value, found, kinds)
    return found


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `change` applied to all that is not a list or tuple."""
    if not isinstance(value, NESTS):
        return change(value)
    items = [map_nested(change, item) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def map_tree(change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `change` applied to each leaf. None is no leaf."""
    if isinstance(tree, (list, tuple, dict)):
        return _map_items(lambda item: map_tree(change, item), tree)
    return None if tree is None else change(tree)


def map_some(chosen: Callable[[Any], bool], change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with the `chosen` leaves changed. A container without any stays the same object."""
    if not isinstance(tree, (list, tuple, dict)):
        return change(tree) if chosen(tree) else tree
    if not any(map(chosen, leaves(tree))):
        return tree
    return _map_items(lambda item: map_some(chosen, change, item), tree)


def _map_items(change: Callable[[Any], Any], container: Any) -> Any:
    """A container of the same class, such as a named tuple or a ``defaultdict``."""
    if not isinstance(container, dict):
        return getattr(container, "_make", type(container))(list(map(change, container)))
    made = copy.copy(container)
    for key, item in container.items():
        made[key] = change(item)
    return made


def replace_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """As `map_tree`, but in place. Only a tuple with a changed item is made anew."""
    if isinstance(tree, tuple):
        items = [replace_leaves(item, change) for item in tree]
        same = all([new is old for new, old in zip(items, tree)])
        return tree if same else getattr(tree, "_make", type(tree))(items)
    if not isinstance(tree, (list, dict)):
        return None if tree is None else change(tree)
    for key, item in list(tree.items() if isinstance(tree, dict) else enumerate(tree)):
        if (new := replace_leaves(item, change)) is not item:
            tree[key] = new
    return tree


def leaves(tree: Any) -> list[Any]:
    """The leaves, in the order in which `map_tree` meets them."""
    if isinstance(tree, (list, tuple, dict)):
        items = tree.values() if isinstance(tree, dict) else tree
        return [leaf for item in items for leaf in leaves(item)]
    return [] if tree is None else [tree]


def matching_leaves(model: Any, tree: Any, what: str) -> list[Any]:
    """What `tree` has at each leaf of `model`. None stands for a whole branch of them."""
    if model is None or tree is None:
        return [None] * len(leaves(model))
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        pairs = [(model[key], tree[key]) for key in model]
    elif not isinstance(model, (list, tuple, dict)):
        return [tree]
    elif isinstance(model, dict) or not isinstance(tree, (list, tuple)) or len(tree) != len(model):
        wanted = list(model) if isinstance(model, dict) else len(model)
        raise TypeError(f"{what} must be a {type(model).__name__} of {wanted}, not {tree!r}")
    else:
        pairs = list(zip(model, tree))
    return [leaf for part, given in pairs for leaf in matching_leaves(part, given, what)]
