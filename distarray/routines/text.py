"""Arrays as the text that NumPy gives them. Only the items that are shown move."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.registry import routine
from distarray.layout.grid import owned_layout


class Excerpt:
    """What NumPy would show of an array, on `root` or on all ranks. Collective to make."""

    def __init__(
        self,
        x: DistArray,
        root: int | None = None,
        threshold: int | None = None,
        edgeitems: int | None = None,
    ) -> None:
        options = np.get_printoptions()
        self._shape, self._scalar = x.shape, x._scalar
        self._summarised = x.size > (options["threshold"] if threshold is None else threshold)
        if self._summarised:
            x = _corners(x, options["edgeitems"] if edgeitems is None else edgeitems)
        self._items = x.to_numpy(root)

    def text(self, show: Callable[[Any], str]) -> str:
        """What `show` would make of the whole array."""
        options: Any = np.get_printoptions()  # NumPy resets a formatter that is not given again.
        options["threshold"] = 0 if self._summarised else self._items.size
        with np.printoptions(**options):
            text = show(self._items[()] if self._scalar else self._items)
        return text.replace(f"shape={self._items.shape}", f"shape={self._shape}")

    def __str__(self) -> str:
        return self.text(str)

    def __repr__(self) -> str:
        return self.text(repr)


def _corners(x: DistArray, edge: int) -> DistArray:
    """The leading and trailing items along each axis, on rank 0, and one between to elide."""
    shape = tuple([min(n, 2 * edge + 1) for n in x.shape])
    corners = empty(x._mesh, owned_layout(x._mesh._shape, shape, 0), x.dtype)
    corners[...] = np.zeros((), x.dtype)
    ends = [
        [(slice(edge),) * 2, (slice(edge + 1, None), slice(n - edge, None))]
        if n > 2 * edge
        else [(slice(None),) * 2]
        for n in x.shape
    ]
    for pairs in product(*ends):
        corners[tuple([here for here, _ in pairs])] = x[tuple([there for _, there in pairs])]
    return corners


@routine(np.array2string)
def array2string(a: DistArray, *args: Any, threshold: int | None = None, **options: Any) -> str:
    excerpt = Excerpt(a, None, threshold, options.get("edgeitems"))
    return excerpt.text(lambda items: np.array2string(items, *args, **options))


@routine(np.array_repr)
def array_repr(arr: DistArray, *args: Any, **options: Any) -> str:
    return Excerpt(arr).text(lambda items: np.array_repr(items, *args, **options))


@routine(np.array_str)
def array_str(a: DistArray, *args: Any, **options: Any) -> str:
    return Excerpt(a).text(lambda items: np.array_str(items, *args, **options))
