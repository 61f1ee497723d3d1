"""matplotlib: every rank builds the figure, and the leader alone shows it or runs an encoder."""

import os
import weakref
from functools import partial, wraps
from itertools import count
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.runner import step
from distarray.runner.effects import files
from distarray.runner.effects.streams import wait_for_leader

_animations: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_numbers = count()
_leading: list[bool] = []
"""Not empty while the leader is in a window's event loop, and the others await its word."""


def _without_windows(original: Any, backend: Any) -> Any:
    writes_files = isinstance(backend, str) and backend.lower() in ("pdf", "svg", "ps", "pgf")
    return original(backend if writes_files else "agg")


def _event_loop(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The leader runs the windows. The others repeat what its timers make the animations do."""
    if _leading or not step.for_program():
        return original(*args, **kwargs)
    group = step.group()
    group.barrier()
    if step.is_leader():
        _leading.append(True)
        try:
            return step.apart(original, *args, **kwargs)
        finally:
            _leading.clear()
            _tell(None)
    while call := _tell(None):
        number, name, arguments = call
        getattr(_animations[number], name)(*arguments)
    return None


def _tell(call: Any) -> Any:
    wait_for_leader()
    return step.group().broadcast_object(call, 0)


def _adapt_pyplot(pyplot: Any) -> None:
    def as_function(name: str, function: Any) -> None:
        # pyplot looks into its functions, and sets their signatures.
        original = getattr(pyplot, name)
        setattr(pyplot, name, wraps(original)(lambda *a, **k: function(original, *a, **k)))

    if not step.is_leader():
        as_function("switch_backend", _without_windows)
    as_function("show", _event_loop)
    as_function("pause", _event_loop)
    for name in ("ginput", "waitforbuttonpress"):
        as_function(name, _ask_person)


def _ask_person(original: Any, *args: Any, **kwargs: Any) -> Any:
    answers: list[Any] = []
    if not step.for_program():
        return original(*args, **kwargs)
    _event_loop(lambda: answers.append(original(*args, **kwargs)))
    return step.once(answers.pop)


def _adapt_animation(animation: Any) -> None:
    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        self._number = next(_numbers)
        _animations[self._number] = self
        original(self, *args, **kwargs)

    def announce(name: str, original: Any, self: Any, *args: Any) -> Any:
        if not _leading:
            return original(self, *args)
        _tell((self._number, name, [None] * len(args)))  # The arguments are a window's events.
        _leading.clear()
        try:
            with step.being_apart(False):
                return original(self, *args)
        finally:
            _leading.append(True)

    step.replace(animation.Animation, "__init__", initialise)
    for kind, name in [(animation.Animation, "_start"), (animation.TimedAnimation, "_step")]:
        step.replace(kind, name, partial(announce, name))
    step.replace(animation.MovieWriter, "setup", _set_up_encoder)
    step.replace(animation.FileMovieWriter, "setup", _set_up_encoder)
    step.replace(animation.MovieWriter, "finish", _finish_encoding)


def _set_up_encoder(
    original: Any, writer: Any, fig: Any, outfile: Any, *args: Any, **kw: Any
) -> Any:
    """An encoder is another process, which opens its file by itself."""
    encodes = type(writer).__name__ != "HTMLWriter"
    if encodes and step.for_program() and step.alike(files.absolute(outfile)):
        writer._shared = True
        outfile = outfile if step.is_leader() else files.scratch_path(outfile)
    return original(writer, fig, outfile, *args, **kw)


def _finish_encoding(original: Any, writer: Any) -> None:
    original(writer)
    if vars(writer).pop("_shared", False):
        step.group().barrier()
        if not step.is_leader() and os.path.exists(writer.outfile):
            step.apart(os.remove, writer.outfile)


def _adapt_lines(lines: Any) -> None:
    def set_data(original: Any, line: Any, values: Any) -> Any:
        # A line would convert them when it is drawn, which in a window the leader does alone.
        return original(line, np.asarray(values) if isinstance(values, DistArray) else values)

    step.replace(lines.Line2D, "set_xdata", set_data)
    step.replace(lines.Line2D, "set_ydata", set_data)


ADAPTERS = {
    "matplotlib.pyplot": _adapt_pyplot,
    "matplotlib.animation": _adapt_animation,
    "matplotlib.lines": _adapt_lines,
}
