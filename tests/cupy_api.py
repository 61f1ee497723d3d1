"""Describe the installed CuPy's API. ``python -m tests.cupy_api`` records it for the stand-in."""

import importlib.util
import inspect
from pathlib import Path

import numpy as np

RECORD = Path(__file__).parent / "stand_in" / "cupy" / "api.txt"
_MODULES = ("", "linalg.", "fft.", "lib.stride_tricks.")


def _find(module, path):
    for name in filter(None, path.split(".")):
        module = getattr(module, name, None)
    return module


def _parameters(function):
    """Its parameters without their defaults, or ``?`` for a compiled function."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "?"
    bare = [each.replace(default=each.empty, annotation=each.empty) for each in parameters]
    return str(inspect.Signature(bare))[1:-1].replace(",", "")


def location():
    """The folder from which CuPy is imported."""
    return Path(importlib.util.find_spec("cupy").origin).parents[1]


def describe():
    """A line for each of NumPy's functions and array attributes that CuPy has."""
    import cupy

    lines = [f"ndarray.{name} ?" for name in dir(cupy.ndarray) if not name.startswith("_")]
    for prefix in _MODULES:
        for name in getattr(_find(np, prefix), "__all__", ["as_strided", "sliding_window_view"]):
            theirs = _find(cupy, prefix + name)
            if callable(theirs) and not isinstance(theirs, type):
                kind = "ufunc" if isinstance(theirs, cupy.ufunc) else _parameters(theirs)
                lines.append(f"{prefix}{name} {kind}".strip())
    return sorted(lines)


if __name__ == "__main__":
    RECORD.write_text("\n".join(describe()) + "\n")
