"""Caches of plans, which share one bound in bytes.

Plans hold each other's layouts, so dropping one cache's oldest entry would free next to nothing.
Instead, whatever is planned is charged to one account, and once that reaches `BUDGET` all caches
start again. A program that repeats its steps never gets there. One that keeps meeting new shapes,
as with masks, starts again much sooner, and plans its few recurring steps once more.

Python's collector of cycles runs whenever the number of objects has grown. For such a program it
would take as long as the planning. So forgotten plans are freed only as fast as new ones are made.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property, lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

K = TypeVar("K")
V = TypeVar("V")

BUDGET = 64 << 20
"""About the most bytes that all caches hold together."""

_ENTRY_BYTES = 1 << 10
"""What a key and a plan of a few fields take. Whatever can be larger charges for the rest."""
_FEWEST_NEW, _MOST_MET = 1 << 7, 1 << 15
"""To start again early takes so many new layouts: those that are not among so many of the last."""

_clearers: list[Callable[[], object]] = []
_choosy: list[tuple["Cache[Any, Any]", Callable[[Any], bool]]] = []
_charged = _new = _halfway = 0
"""Bytes and new layouts so far, and the bytes when the layouts were last a power of two."""
_met: set[int] = set()
_parts: deque[object] = deque()
"""What the caches hold, from the oldest on."""
_forgotten: deque[object] = deque()
"""What is left of that from before they last started again early."""


def charge(nbytes: int, part: object = None) -> None:
    """Count `nbytes` that a cache may come to hold, as `part` if given. This may empty them all."""
    global _charged
    if _charged + nbytes > BUDGET:
        clear_caches()
    _charged += nbytes
    _parts.append(part)
    if _forgotten:
        _forgotten.popleft()


def note_layout(fingerprint: int) -> None:
    """A layout is being made. This may empty all caches, if they hold little but passing shapes.

    The plans that recur are made early. So they are few, if the later half of the new layouts has
    brought nearly as many bytes as the first.
    """
    global _new, _halfway
    if fingerprint in _met:
        return
    if len(_met) >= _MOST_MET:
        _met.clear()
    _met.add(fingerprint)
    _new += 1
    if _new.bit_count() > 1:
        return
    recurring, _halfway = 2 * _halfway - _charged, _charged
    if _new >= _FEWEST_NEW and recurring < _charged // 16:
        _start_again_early()


def _start_again_early() -> None:
    global _forgotten, _parts
    lasting = [(t, k, v) for t, lasts in _choosy for k, v in t.copy().items() if lasts(v)]
    parts, _parts = _parts, deque()
    clear_caches()
    _forgotten = parts
    for table, key, value in lasting:
        table.keep(key, value)


def clear_caches() -> None:
    """Forget all plans. No result depends on it, so one rank may do so alone."""
    global _charged, _new
    _charged = _new = 0
    _parts.clear()
    _forgotten.clear()
    for clear in _clearers:
        clear()


def on_clearing(clear: Callable[[], object]) -> None:
    """Call `clear` whenever the caches are emptied, which may be in the middle of any planning."""
    _clearers.append(clear)


def cached(function: Callable[..., V], typed: bool = False) -> "_lru_cache_wrapper[V]":
    """As ``functools.cache``, and as quick on a hit, but within the budget."""

    @wraps(function)
    def charging(*args: Any, **kwargs: Any) -> V:
        charge(_ENTRY_BYTES, plan := function(*args, **kwargs))
        return plan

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

    def __init__(self, lasts: Callable[[V], bool] | None = None) -> None:
        """A value that `lasts` stays when the caches start again early."""
        on_clearing(self.clear)
        if lasts:
            _choosy.append((self, lasts))

    def keep(self, key: K, value: V, nbytes: int = 0) -> V:
        """Store and return `value`, which holds `nbytes` more than a small plan does."""
        charge(_ENTRY_BYTES + nbytes, (key, value))
        self[key] = value
        return value
