"""Errors that name their file."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distarray.errors import DistArrayError

FLOORS = {"xarray": "2026.2", "zarr": "3.1.4"}
"""As in setup.cfg, which pip does not heed if these are installed apart."""


class FileFormatError(DistArrayError, ValueError):
    """A file is truncated or corrupt, or does not hold what was asked of it."""


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Blame the file `name`, which should be `what`, for whatever a parser raises."""
    try:
        yield
    except (DistArrayError, ImportError, MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, OSError) and (error.errno or 0) > 0 and error.filename:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{name} is corrupt, or is not {what} ({cause})") from error


def library(module: str, purpose: str) -> Any:
    """A module that is needed only for some formats."""
    try:
        loaded = importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: pip install {module}") from error
    if module in FLOORS and _release(loaded.__version__) < _release(FLOORS[module]):
        raise ImportError(
            f"{purpose} needs {module} {FLOORS[module]} or later, not {loaded.__version__}: "
            f"pip install --upgrade {module}"
        )
    return loaded


def _release(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
