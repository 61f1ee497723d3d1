"""NumPy's loads and saves. Each rank takes its own part of a large file, if all can reach it."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from distarray.runner.arrays import costs
from distarray.runner.arrays.calls import DECLINED, Operands, held, make_on_ranks
from distarray.runner.arrays.handles import Handle
from distarray.runner.ranks import sites
from distarray.runner.ranks.leader import Refusal, leader
from distarray.runner.ranks.turn import turn

Function = Callable[..., Any]

_TEXT_WEIGHT = 20
"""The work of parsing one byte."""


def _path(file: Any) -> str | None:
    return os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else None


def _reader(numpys: Function, weight: float, suits: Function) -> Function:
    def read(*args: Any, **kwargs: Any) -> Any:
        site, result = sites.current(), DECLINED
        path = _path(args[0]) if args else None
        if path and os.path.isfile(path) and suits(path, *args[1:], **kwargs):
            nbytes = os.path.getsize(path)
            if nbytes >= 8 * costs.few and not Operands(args[1:], kwargs).foreign:
                command = "call_own", numpys.__name__, os.getcwd(), path
                result = make_on_ranks(nbytes * weight, nbytes, site, *command, *args[1:], **kwargs)
        return held(site.run(numpys, args, kwargs), site) if result is DECLINED else result

    return read


def _is_npy(path: str, mmap_mode: Any = None, *_: Any, **__: Any) -> bool:
    return mmap_mode is None and path.endswith(".npy")


def _save(*args: Any, **kwargs: Any) -> None:
    path = _path(args[0]) if len(args) == 2 and type(args[1]) is Handle else None
    if path and not kwargs:
        path = path if path.endswith(".npy") else path + ".npy"
        with turn, suppress(Refusal):
            if args[1]._home is None and (os.path.isfile(path) or not os.path.exists(path)):
                return _save_on_ranks(path, args[1])
    np.save(*args, **kwargs)


def _save_on_ranks(path: str, x: Handle) -> None:
    """The ranks make a new file. NumPy refills an old one, which may be open, mapped or linked."""
    new = f"{path}.{os.getpid()}.npy" if os.path.exists(path) else path
    leader.run(leader.commands.call_own, ("save", os.getcwd(), new, x._remote))
    if new != path:
        try:
            shutil.copyfile(new, path)
        finally:
            os.remove(new)


FILE_FUNCTIONS = {
    np.load: _reader(np.load, 1 / 8, _is_npy),
    np.fromfile: _reader(np.fromfile, 1 / 8, lambda _, *args, sep="", **__: not (sep or args[2:])),
    np.loadtxt: _reader(np.loadtxt, _TEXT_WEIGHT, lambda *_, **__: True),
    np.genfromtxt: _reader(np.genfromtxt, 0, lambda *_, **__: False),
    np.save: _save,
}
"""By NumPy's function, the one that the script calls in its place."""
