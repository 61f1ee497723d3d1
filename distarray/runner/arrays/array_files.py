"""NumPy's own loads and saves: each rank its part if the array is large, and else NumPy's."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import distarray.io
from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays
from distarray.arrays.registry import CREATORS
from distarray.errors import DistArrayError
from distarray.routines.creation.sized import large_or_plain
from distarray.runner import step
from distarray.runner.effects.files import absolute, is_path

Function = Callable[..., Any]


def _is_shared(file: Any) -> bool:
    """Whether all ranks name one file. They can share no open one."""
    return is_path(file) and small.in_step() and step.alike(absolute(file))


def _is_large(file: Any) -> bool:
    large = is_path(file) and os.path.isfile(file) and os.path.getsize(file) >= small.limit
    return large and _is_shared(file)


def _reader(numpys: Function, ours: Function, fits: Function) -> Function:
    @wraps(numpys)
    def read(*args: Any, **kwargs: Any) -> Any:
        if args and fits(*args, **kwargs) and _is_large(args[0]):
            try:
                return small.shrunk(ours(*args, **kwargs))
            except (DistArrayError, ValueError):
                pass  # Objects, or a fault that NumPy is to report in its own words.
        return large_or_plain(numpys(*args, **kwargs))

    read.__module__ = __name__
    return read


def _writer(numpys: Function, ours: Function, suffix: str = "") -> Function:
    def whole(value: Any) -> Any:
        return np.asarray(value) if find_arrays([value], []) else value

    @wraps(numpys)
    def write(*args: Any, **kwargs: Any) -> Any:
        values = [*args[1:], *kwargs.values()]
        objects = [x for x in values if isinstance(x, (dict, np.ndarray)) and _holds_objects(x)]
        spread = any([isinstance(x, DistArray) for x in values])
        if args and spread and not objects and _is_shared(args[0]):
            name = os.fsdecode(args[0])
            return ours(name if name.endswith(suffix) else name + suffix, *args[1:], **kwargs)
        return numpys(*map(whole, args), **{name: whole(x) for name, x in kwargs.items()})

    write.__module__ = __name__
    return write


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) or bool(value.dtype.hasobject)


def _is_npy(file: Any, mmap_mode: Any = None, *_: Any, **__: Any) -> bool:
    return mmap_mode is None and is_path(file) and os.fsdecode(file).endswith(".npy")


def _always(*_: Any, **__: Any) -> bool:
    return True


FUNCTIONS = {
    "load": _reader(np.load, distarray.io.load, _is_npy),
    "loadtxt": _reader(np.loadtxt, distarray.io.loadtxt, _always),
    "genfromtxt": _reader(np.genfromtxt, distarray.io.genfromtxt, _always),
    "fromfile": _reader(np.fromfile, CREATORS["fromfile"], _always),
    "save": _writer(np.save, distarray.io.save, ".npy"),
    "savez": _writer(np.savez, distarray.io.savez),
    "savez_compressed": _writer(np.savez_compressed, distarray.io.savez_compressed),
    "savetxt": _writer(np.savetxt, distarray.io.savetxt),
}
globals().update(FUNCTIONS)  # Where pickle looks for them.
