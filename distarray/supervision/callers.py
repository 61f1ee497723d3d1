"""Find out which of the user's lines, and which operation, the library is working for."""

import contextlib
import os
import sys
import warnings
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_LIBRARIES = (_PACKAGE, _NUMPY, "<frozen ")


passages: list[CodeType] = []
"""The code that only hands a call on to a method, under ``config.small_bytes``."""


def is_passage(frame: FrameType) -> bool:
    """Whether `frame` runs one of the `passages`."""
    return frame.f_code in passages


@lru_cache(4096)
def _is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or filename == contextlib.__file__


def _outermost(frame: FrameType) -> tuple[FrameType, FrameType, int]:
    """Our frame that the user's code entered, the user's frame, and how far up that lies."""
    entry, depth = frame, 0
    while _is_library(frame.f_code.co_filename) and frame.f_back is not None:
        if frame.f_code.co_filename.startswith(_PACKAGE) and not is_passage(frame):
            entry = frame
        frame, depth = frame.f_back, depth + 1
    return entry, frame, depth


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame, from `frame` outwards, that runs the user's code."""
    while _is_library(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_depth(frame: FrameType) -> int:
    """How many calls further out than `frame` the `user_frame` lies."""
    return _outermost(frame)[2]


def is_inside(frame: FrameType | None) -> bool:
    """Whether `frame` is distarray's, or NumPy's on distarray's behalf."""
    while frame is not None and (is_passage(frame) or frame.f_code.co_filename.startswith(_NUMPY)):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_PACKAGE)


def describe_call(frame: FrameType | None = None) -> tuple[str, str]:
    """The operation that the user called, and where, as in ``("sum", "job.py:12")``."""
    entry, user, _ = _outermost(frame or sys._getframe())
    # Dispatchers and generated operators keep what they stand for in one of these variables.
    called = entry.f_locals.get("ufunc") or entry.f_locals.get("function")
    own_name = entry.f_code.co_qualname.removesuffix(".__new__").removesuffix(".__init__")
    return getattr(called, "__name__", own_name.rpartition(".")[2]).strip("_"), _location(user)


def locate_call(frame: FrameType | None = None) -> str:
    """The user's line alone."""
    return _location(user_frame(frame or sys._getframe()))


def line_number(code: CodeType, offset: int) -> int:
    """The line of the instruction at `offset`. A frame takes long to tell, so it is put off."""
    numbers = (number for start, stop, number in code.co_lines() if start <= offset < stop)
    return next(numbers, None) or code.co_firstlineno


def _location(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=user_depth(sys._getframe()) + 1)


def warn_at(message: Any, category: Any, filename: str, line: int, scope: dict[str, Any]) -> None:
    """Issue a warning as if from a `line` of the module whose globals are `scope`."""
    registry = scope.setdefault("__warningregistry__", {})
    module = scope.get("__name__", "<string>")
    warnings.warn_explicit(message, category, filename, line, module, registry)


def locate_warnings() -> None:
    """From now on, move a warning that NumPy issues inside this package to the user's line."""
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def locate(warning: warnings.WarningMessage) -> None:
        frame: Any = sys._getframe(1) if warning.filename.startswith(_PACKAGE) else None
        while frame and _is_library(filename := frame.f_code.co_filename):
            if filename == warning.filename:
                frame.f_globals.pop("__warningregistry__", None)  # Another line may cause it too.
            frame = frame.f_back
        if frame is None:
            return show(warning)  # type: ignore[no-any-return]
        where = frame.f_code.co_filename, frame.f_lineno, frame.f_globals
        return warn_at(warning.message, warning.category, *where)

    warnings._showwarnmsg = locate  # type: ignore[attr-defined]
