"""Errors that name their file."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distarray.errors import DistArrayError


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
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: pip install {module}") from error
