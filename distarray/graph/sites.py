"""Where in the user's code an operation was asked for, and what warnings it owes that line."""

import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distarray.backends.insides import error_state, warning_filters
from distarray.supervision.callers import user_frame

_WORDS = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}
_MOST_SITES = 1 << 14


@dataclass(eq=False, slots=True)
class Site:
    """One call in the user's code."""

    code: Any
    line: int
    scope: dict[str, Any]
    reused: set[Any] = field(default_factory=set)
    """The kernels whose results, made here, have been needed more than once."""

    def warn(self, message: str) -> None:
        """Issue a `RuntimeWarning` as if from this line."""
        where = self.code.co_filename, self.line
        registry = self.scope.setdefault("__warningregistry__", {})
        module = self.scope.get("__name__", "<string>")
        try:
            warnings.warn_explicit(message, RuntimeWarning, *where, module, registry)
        except RuntimeWarning:  # Warnings have been made errors since, but not for that line.
            warnings.showwarning(message, RuntimeWarning, *where)


_sites: dict[tuple[int, int], Site] = {}


def current_site() -> Site:
    """The user's call that is running."""
    frame = user_frame(sys._getframe(3))
    site = _sites.get(key := (id(frame.f_code), frame.f_lasti))
    if site is None:
        if len(_sites) >= _MOST_SITES:
            _sites.clear()
        site = _sites[key] = Site(frame.f_code, frame.f_lineno, frame.f_globals)
    return site


_last: tuple[object, Any, frozenset[str] | None] = None, None, None


def watched_errors() -> frozenset[str] | None:
    """The floating-point errors that are now to be warned of; None if that cannot wait."""
    global _last
    state, filters, watched = _last
    if state is not error_state() or filters != warning_filters():
        watched = _decide()
        _last = error_state(), list(warning_filters()), watched
    return watched


def _decide() -> frozenset[str] | None:
    modes = {error: mode for error, mode in np.geterr().items() if mode != "ignore"}
    if "under" in modes or set(modes.values()) - {"warn"}:
        return None
    for action, message, category, module, line in warning_filters() if modes else ():
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return None
            if not (message or module or line):
                modes = {} if action == "ignore" else modes
                break
    return frozenset(map(_WORDS.__getitem__, modes))
