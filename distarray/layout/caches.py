"""Caches of plans, which share one bound in bytes.

Plans hold each other's layouts, so dropping one cache's oldest entry would free next to nothing.
Instead, whatever is planned is charged to one account, and once that reaches `BUDGET` all caches
start again. A program that repeats its steps never gets there. One that keeps meeting new shapes,
as with masks, plans its few recurring steps once more.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

K = TypeVar("K")
V = TypeVar("V")

BUDGET = 32 << 20
"""About the most bytes that all caches hold together."""

_ENTRY_BYTES = 1 << 10
"""What a key and a plan of a few fields take. Whatever can be larger charges for the rest."""

_clearers: list[Callable[[], object]] = []
_charged = 0


def charge(nbytes: int) -> None:
    """Count `nbytes` that a cache may come to hold. This may empty all caches."""
    global _charged
    if _charged + nbytes > BUDGET:
        clear_caches()
    _charged += nbytes


def clear_caches() -> None:
    """Forget all plans. No result depends on it, so one rank may do so alone."""
    global _charged
    _charged = 0
    for clear in _clearers:
        clear()


def on_clearing(clear: Callable[[], object]) -> None:
    """Call `clear` whenever the caches are emptied, which may be in the middle of any planning."""
    _clearers.append(clear)


def cached(function: Callable[..., V], typed: bool = False) -> "_lru_cache_wrapper[V]":
    """As ``functools.cache``, and as quick on a hit, but within the budget."""

    @wraps(function)
    def charging(*args: Any, **kwargs: Any) -> V:
        charge(_ENTRY_BYTES)
        return function(*args, **kwargs)

    wrapper = lru_cache(None, typed)(charging)
    on_clearing(wrapper.cache_clear)
    return wrapper


class lazy(cached_property[V]):
    """A ``cached_property`` without the lock of Python 3.11, which costs more than a small plan."""

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            object.__setattr__(instance, self.attrname, value := self.func(instance))
            return value


class Cache(dict[K, V]):
    """A table within the budget, which lasts as long as the process. Fill it with `keep`."""

    def __init__(self) -> None:
        on_clearing(self.clear)

    def keep(self, key: K, value: V, nbytes: int = 0) -> V:
        """Store and return `value`, which holds `nbytes` more than a small plan does."""
        charge(_ENTRY_BYTES + nbytes)
        self[key] = value
        return value
