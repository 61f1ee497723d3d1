"""Handles that reach a library past the hooks: by an operator, a subscript or an attribute.

A library that asks for the class of one, as ``isinstance`` does, has the ``ndarray`` put into its
variables in place of the handle. So it takes its path for arrays, and its compiled parts get one.
"""

import ctypes
import sys
from types import FrameType
from typing import Any

import numpy as np

from distarray.debug.authorship import is_own
from distarray.runner.arrays.handles import Handle
from distarray.runner.arrays.placement import fits_at_home, home_of
from distarray.runner.trust import is_trusted_scope


def class_for(handle: Handle, caller: FrameType) -> type:
    """What ``__class__`` gives. A library that keeps the handle learns that it must convert it."""
    while caller.f_back and _asks_for_another(caller.f_globals):
        caller = caller.f_back
    return np.ndarray if is_own(caller.f_globals) or _exchange(handle, caller) else Handle


def _asks_for_another(scope: dict[str, Any]) -> bool:
    """As ``singledispatch``, an abstract class and ``assertIsInstance`` do for their caller."""
    is_ours = str(scope.get("__name__")).partition(".")[0] == "distarray"
    return is_trusted_scope(scope) and not (is_ours or is_own(scope))


def _exchange(handle: Handle, asker: FrameType) -> bool:
    """Exchange `handle` in all frames of the library. Tells whether that of the `asker` had it."""
    frames: list[FrameType] = []
    frame: FrameType | None = asker
    while frame is not None and not is_trusted_scope(frame.f_globals):
        frames.append(frame)
        frame = frame.f_back
    # A debugger or a notebook only looks at the array, which is no reason to move it.
    uses_numpy = any([frame.f_globals.get("np") is np for frame in frames])
    if not (uses_numpy and _names_of(handle, asker) and fits_at_home(handle)):
        return False
    home = home_of(handle, f"{asker.f_globals.get('__name__')} works on it")
    for frame in frames:
        for name in _names_of(handle, frame):
            _assign(frame, name, home)
    return not _names_of(handle, asker)


def _names_of(handle: Handle, frame: FrameType) -> list[str]:
    return [name for name, value in list(frame.f_locals.items()) if value is handle]


def _assign(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # `f_locals` is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
