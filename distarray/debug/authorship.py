"""Tell the user's own code from that of libraries."""

import os
import site
import sysconfig
from functools import cache
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_INSTALLED = tuple(
    {
        os.path.realpath(folder) + os.sep
        for folder in [
            PACKAGE,
            *map(sysconfig.get_path, ["stdlib", "platstdlib", "purelib", "platlib"]),
            *site.getsitepackages(),
        ]
    }
)

included: set[str] = set()
"""Installed packages that count as the user's."""


@cache
def _is_installed(filename: str) -> bool:
    path = os.path.realpath(filename)
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def is_own_module(name: str, filename: str | None) -> bool:
    """Whether the module `name`, loaded from `filename`, is the user's."""
    if name == "__main__":
        return filename is None or not filename.startswith(PACKAGE)
    if any([name == package or name.startswith(package + ".") for package in included]):
        return True
    return filename is not None and not _is_installed(filename)


def is_own(namespace: dict[str, Any]) -> bool:
    """Whether code with these globals is the user's."""
    return is_own_module(str(namespace.get("__name__")), namespace.get("__file__"))
