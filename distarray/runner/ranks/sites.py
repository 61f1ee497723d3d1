"""The script's lines. A call runs as if from its line, so that NumPy's warnings name that."""

import os
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

from distarray.debug.authorship import PACKAGE
from distarray.runner.trust import is_trusted_scope
from distarray.supervision import callers

RUNNER = PACKAGE + "runner" + os.sep
FRAME_NAME = "<distarray>"
"""That of the frames which stand for a line. Tracebacks leave them out."""

_MOST_SITES = 1 << 14
_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


class Site:
    """One call in the script."""

    __slots__ = (
        "account",
        "code",
        "filename",
        "is_library",
        "is_sent",
        "line",
        "number",
        "run",
        "scope",
    )

    def __init__(self, number: int, filename: str, line: int, scope: dict[str, Any]) -> None:
        self.number, self.filename, self.line, self.scope = number, filename, line, scope
        code = _CALL.replace(co_filename=filename, co_firstlineno=line, co_name=FRAME_NAME)
        self.run: Callable[[Any, Any, Any], Any] = FunctionType(code, scope)
        """``run(function, args, kwargs)`` makes a call from this line."""
        self.is_library = not is_trusted_scope(scope)
        """Whether it is in a library that has come by a handle, and is to get no more of them."""
        self.is_sent = False
        """Whether the other ranks know it by its number."""
        self.account: Any = None
        """That of the arrays which are made here."""
        self.code: Any = None
        """Keeps alive the code by whose address the site is found."""


_sites: dict[tuple[int, int], Site] = {}


def current(depth: int = 0) -> Site:
    """The call that has led into the runner. It lies at least `depth` calls out from the asker."""
    try:
        frame = sys._getframe(depth + 1)
    except ValueError:  # Compiled code has called, in a thread of its own.
        frame = sys._getframe(1)
    if site := _sites.get((id(frame.f_code), frame.f_lasti)):
        return site
    while frame.f_code.co_filename.startswith(RUNNER) and frame.f_back:
        frame = frame.f_back
    site = _sites.get(key := (id(frame.f_code), frame.f_lasti))
    if site is None:
        code = frame.f_code
        if len(_sites) >= _MOST_SITES:
            _sites.clear()
        site = Site(hash(key), code.co_filename, frame.f_lineno or 1, frame.f_globals)
        site.code, _sites[key] = code, site
    return site


def forget() -> None:
    """Let go of the script's globals, so that Python finalises them when it would."""
    _sites.clear()


def warn_at(filename: str, line: int, message: str) -> None:
    """Issue a warning that another rank's deferred work owes, unless the line has had it."""
    scopes = [site.scope for site in list(_sites.values()) if site.filename == filename]
    try:
        callers.warn_at(message, RuntimeWarning, filename, line, scopes[0] if scopes else {})
    except RuntimeWarning:  # Warnings have been made errors since that line ran.
        warnings.showwarning(message, RuntimeWarning, filename, line)
