"""The user's own readings of the clock, and other unrepeatable values: all get the leader's."""

import sys
from collections.abc import Callable
from datetime import date
from functools import partial
from importlib import import_module
from typing import Any

from distarray.runner import step

_COUNTERS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_CALENDARS = {"localtime": 1, "gmtime": 1, "ctime": 1, "asctime": 1, "strftime": 2}
"""With fewer arguments than this, each reads the clock."""


def _agreed(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = [arg for arg in args if arg is not None]
    if len(given) >= _CALENDARS.get(original.__name__, sys.maxsize) or not step.for_program(()):
        return original(*args, **kwargs)
    return step.once(partial(original, *args, **kwargs))


def _timed(original: Any, *args: Any, **kwargs: Any) -> Any:
    """All ranks run the work that is timed, and then take the leader's figure."""
    seconds = original(*args, **kwargs)
    return step.once(lambda: seconds) if step.for_program(()) else seconds


def moment(value: Any) -> Any:
    """The leader's `value`, if it is a date. The program's ``now()`` and ``today()`` come here."""
    return step.once(lambda: value) if isinstance(value, date) and step.together() else value


def _changes(module: str, **functions: Callable[..., Any]) -> dict[str, Any]:
    found = vars(import_module(module))
    shown = {
        name: step.Replacement(found[name], function)
        for name, function in functions.items()
        if name in found
    }
    for each in shown.values():
        each.__module__ = __name__
    return shown


_TIME = [*_COUNTERS, *[f"{name}_ns" for name in _COUNTERS], *_CALENDARS]
CHANGES = {
    "time": partial(_changes, "time", **dict.fromkeys(_TIME, _agreed)),
    "timeit": partial(_changes, "timeit", default_timer=_agreed, timeit=_timed, repeat=_timed),
    "uuid": partial(_changes, "uuid", uuid1=_agreed, uuid4=_agreed),
}
