"""The line of the user's code that asked for an operation, at which its warnings are issued."""

import sys
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any

import numpy as np

from distarray.backends.insides import error_state, warning_filters
from distarray.layout.caches import Cache
from distarray.supervision.callers import line_number, user_frame, warn_at

_WORDS = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}
_MOST_SHAPES = 12


@dataclass(frozen=True, eq=False, slots=True)
class Watch:
    """What the program wants done about floating-point errors, at the time of a call."""

    words: frozenset[str] | None
    """The errors to warn of; None if they cannot wait, and are left to NumPy on their own line."""
    raises: bool = False
    """Whether ``np.errstate`` makes any of them an exception, or calls what might raise one."""
    filters: tuple[Any, ...] = ()


AT_ONCE, _RAISING = Watch(None), Watch(None, True)
UNWATCHED = Watch(frozenset())


@dataclass(eq=False, slots=True)
class Site:
    """One call in the user's code."""

    code: Any
    offset: int
    scope: dict[str, Any]
    reused: set[Any] = field(default_factory=set)
    """The kernels whose results, made here, have been needed more than once."""
    is_cut: bool = False
    """Whether the queue has been found full here."""
    calls: int = 0
    """How often it has made a call on small blocks that could be deferred."""
    saved: float = 0
    """What the queue had saved at the latest of those calls."""
    lone_runs: int = 0
    """How often the queue has run for its call with too little else to pay for that."""
    is_wasteful: bool = False
    """Whether that has happened so often that its calls on small blocks are no longer deferred."""
    recipes: int = 0
    """How many recipes for large blocks were first asked for here."""
    nodes: int = 0
    """How many of the trie's nodes it has needed."""

    @property
    def is_ever_new(self) -> bool:
        """Whether it has other shapes at each call, as ``a[k:] * a[:-k]`` has in a loop over k."""
        return self.recipes > _MOST_SHAPES

    @property
    def line(self) -> int:
        """The number of the line."""
        return line_number(self.code, self.offset)

    def is_at(self, depth: int) -> bool:
        """Whether this call is being made `depth` calls out from the asker."""
        try:
            frame = sys._getframe(depth + 1)
        except ValueError:  # The stack is not so deep.
            return False
        return frame.f_code is self.code and frame.f_lasti == self.offset

    def warn(self, message: str, watch: Watch) -> None:
        """Issue a `RuntimeWarning` as if from this line, under the filters that were in force."""
        changed = tuple(warning_filters()) != watch.filters
        with warnings.catch_warnings() if changed else nullcontext():
            warning_filters()[:] = watch.filters
            warn_at(message, RuntimeWarning, self.code.co_filename, self.line, self.scope)


_sites: Cache[tuple[int, int], Site] = Cache(lambda site: site.is_wasteful or site.is_ever_new)
"""That deferring does not pay at a site takes long to learn, and so is not forgotten early."""


def current_site(depth: int) -> Site:
    """The user's call that is running, which lies at least `depth` calls out from the asker."""
    frame = sys._getframe(depth + 1)
    return _sites.get((id(frame.f_code), frame.f_lasti)) or site_of(frame)


def site_of(frame: FrameType) -> Site:
    """The user's call that `frame` is making, or is working for."""
    if (site := _sites.get((id(frame.f_code), frame.f_lasti))) is None:
        frame = user_frame(frame)
        code, offset = frame.f_code, frame.f_lasti
        site = _sites.get(key := (id(code), offset))
        site = site or _sites.keep(key, Site(code, offset, frame.f_globals))
    return site


_last: tuple[object, Any, Watch] = None, None, AT_ONCE


def current_watch() -> Watch:
    """The current `Watch`. It is one object until ``np.errstate`` or the filters change."""
    global _last
    state, filters, watch = _last
    if state is not error_state() or filters != warning_filters():
        watch = _watch(tuple(np.geterr().items()), tuple(warning_filters()))
        _last = error_state(), list(warning_filters()), watch
    return watch


@lru_cache(64)
def _watch(errors: tuple[tuple[str, str], ...], filters: tuple[Any, ...]) -> Watch:
    modes = {error: mode for error, mode in errors if mode != "ignore"}
    if "under" in modes or set(modes.values()) - {"warn"}:
        return _RAISING if {"raise", "call"} & set(modes.values()) else AT_ONCE
    for action, message, category, module, line in filters if modes else ():
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return AT_ONCE
            if not (message or module or line):
                modes = {} if action == "ignore" else modes
                break
    return Watch(frozenset(map(_WORDS.__getitem__, modes)), False, filters) if modes else UNWATCHED
