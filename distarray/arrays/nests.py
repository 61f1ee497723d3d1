"""Arguments and results that are lists and tuples, nested to any depth."""

from collections.abc import Callable
from typing import Any

from distarray.graph.sharded import Sharded

NESTS = (list, tuple)


def find_arrays(values: Any, found: list[Any], kinds: Any = Sharded) -> list[Any]:
    """Add to `found` the arrays among `values`, at any depth of lists and tuples.

    Those are the distributed ones, unless other `kinds` are given, as for ``isinstance``.
    """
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
