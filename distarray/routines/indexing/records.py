"""One element of a structured array, which in NumPy is a view of that array."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.errors import StaleViewError
from distarray.graph.links import version_of
from distarray.graph.sharded import blocks_of
from distarray.primitives.movement.redistribution import replicated


@dataclass(eq=False)
class _Source:
    """An element where it lies, and every rank's copy of it."""

    element: DistArray
    copy: Any
    version: int

    def refresh(self) -> None:
        """Collective if the array has been written to since the copy was made."""
        element = self.element
        if element._layout.replicated or self.version != version_of(element):
            self.copy[...], self.version = replicated(element)._block, version_of(element)
        elif not all([_same_fields(own, self.copy) for own in blocks_of(element)]):
            raise StaleViewError(
                "this record's array was written through to_local(), which other ranks cannot "
                "see; index the array again"
            )


def _same_fields(a: Any, b: Any) -> bool:
    """Whether two records have the same bytes, but for the padding between their fields."""
    if a.dtype.names:
        return all([_same_fields(a[name], b[name]) for name in a.dtype.names])
    return bool(a.tobytes() == b.tobytes())


def _refreshed(name: str) -> Callable[..., Any]:
    def method(self: "Record", *args: Any, **kwargs: Any) -> Any:
        others = [each.current() if isinstance(each, Record) else each for each in args]
        return getattr(self.current(), name)(*others, **kwargs)

    return method


class Record(np.void):  # type: ignore[misc]
    """A record that follows its array. Writing to it is collective, as is reading after a write."""

    _source: _Source | None = None
    """None for an element of a plain array that was made of records."""
    _path: tuple[Any, ...] = ()
    """The fields that lead from the element to this record, if it is a nested one."""

    __eq__, __ne__ = _refreshed("__eq__"), _refreshed("__ne__")
    __repr__, __str__ = _refreshed("__repr__"), _refreshed("__str__")
    item, tolist, tobytes = _refreshed("item"), _refreshed("tolist"), _refreshed("tobytes")
    copy, astype = _refreshed("copy"), _refreshed("astype")

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, super().dtype))

    def current(self) -> Any:
        """NumPy's own record, with the values that the array has now."""
        if self._source:
            self._source.refresh()
        return np.asarray(self).view(self.dtype)[()]

    def _path_to(self, key: Any) -> tuple[Any, ...]:
        return (*self._path, self.dtype.names[key] if isinstance(key, (int, np.integer)) else key)

    def __getitem__(self, key: Any) -> Any:
        value = self.current()[key]
        if self._source and isinstance(value, np.ndarray):
            return _follow(self._source.element, self._path_to(key))
        if self._source and isinstance(value, np.void) and value.dtype.names:
            return _record(self._source, self._path_to(key))
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        *outer, name = self._path_to(key)
        if (source := self._source) is None:
            return super().__setitem__(name, value)
        source.refresh()
        _follow(source.element, outer)[name] = value
        _follow(source.copy, outer)[name] = value
        source.version = version_of(source.element)
        return None


def _follow(x: Any, path: Any) -> Any:
    for name in path:
        x = x[name]
    return x


def _record(source: _Source, path: tuple[Any, ...]) -> Record:
    copy = _follow(source.copy, path)
    record: Record = copy.view((Record, copy.dtype))[()]
    record._source, record._path = source, path
    return record


def as_record(element: DistArray, copy: Any) -> Record:
    """The record of `element`, a 0-d view, of which every rank has a `copy`."""
    return _record(_Source(element, copy, version_of(element)), ())
