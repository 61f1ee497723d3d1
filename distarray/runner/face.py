"""What ``import distarray`` gives a script under the runner.

It has NumPy's names, and those of distarray's own that make sense where one rank runs the program.
"""

import builtins
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import distarray
from distarray.runner.arrays import calls, methods, placement
from distarray.runner.arrays.handles import Handle, root_of, swapped
from distarray.runner.job import config as config
from distarray.runner.ranks import sites
from distarray.runner.ranks.leader import leader, spmd_error
from distarray.runner.ranks.messages import Unsent, memory_order
from distarray.runner.ranks.turn import set_handler, turn
from distarray.runner.source.hooks import keyed

__all__ = [
    *[name for name in np.__all__ if not name.startswith("_")],
    *("DistArray", "config", "distribute", "map_blocks", "map_overlap", "on_root", "profile"),
    *("synchronize", "to_numpy"),
]
__version__ = distarray.__version__

DistArray = Handle
print = builtins.print

_ON_RANKS = ("distribute", "load", "save", "save_checkpoint", "load_checkpoint", "release_buffers")
_MODULES = {"scipy": "scipy", "special": "scipy.special", "io": __name__}
_VALUES = ("Shard", "Replicate", "Owner", "ChunkShardingSpec", "FileFormatError")
_RANK_LOCAL = ("to_local", "local_shards", "local_shape", "local_slices", "local_nbytes")


class Mesh:
    """The ranks, of which the script may know the number."""

    def __init__(self) -> None:
        leader.join()
        self.size, self.shape, self.ndim = leader.size, (leader.size,), 1
        self.names, self.device = None, config.device

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise spmd_error(f"a mesh's {name}")

    def __repr__(self) -> str:
        return f"DeviceMesh({self.shape})"


default_mesh = Mesh


def on_root(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `func`. The script runs on rank 0 alone as it is."""
    return keyed(func, *args, **kwargs)()


def to_numpy(value: Any, root: int | None = None) -> Any:
    """`value` as a NumPy array; of a large one, a copy."""
    return np.array(value, copy=True) if type(value) is Handle else np.asarray(value)


def synchronize() -> None:
    """Finish the work that the ranks have deferred."""
    if leader.commands:
        leader.ask(leader.commands.finish)


def stop_flag(*signals: int) -> Callable[[], bool]:
    """Catch `signals`, by default SIGTERM and SIGUSR1. The result tells whether one has come."""
    received: list[int] = []
    for number in signals or (signal.SIGTERM, signal.SIGUSR1):
        set_handler(number, lambda number, _: received.append(number))
    return lambda: bool(received)


def _sent(value: Any, is_operand: bool = False) -> Any:
    """An argument for the ranks, with its arrays spread. An operand is spread even if small."""
    if type(value) is dict:
        return {key: _sent(item) for key, item in value.items()}

    def spread(handle: Handle) -> Any:
        if handle._home is not None:
            placement.spread(root_of(handle), "it was asked for")
        return handle._remote or calls.for_ranks(handle, None, [])

    if is_operand and type(value) is np.ndarray and value.ndim:
        return placement.scatter(value, None, memory_order(value), writeable=False)
    return None if type(value) is Mesh else swapped(value, spread)


def _run(function: Any, args: Any, kwargs: Any, agreed: bool = False) -> Any:
    site = sites.current()
    named = {name: _sent(value) for name, value in kwargs.items()}
    result = leader.ask(function, *args, kwargs=named, agreed=agreed, uses_blas=True)
    return calls.held(result, site) if kwargs.get("out") is None else kwargs["out"]


def _call_own(name: str, /, *args: Any, **kwargs: Any) -> Any:
    commands = leader.join()
    with turn:
        return _run(commands.call_own, (name, os.getcwd(), *map(_sent, args)), kwargs)


def _map(name: str, func: Any, /, *arrays: Any, **kwargs: Any) -> Any:
    """`map_blocks` or `map_overlap`, the only calls for which the ranks run the script's code."""
    commands = leader.join()
    pickled = import_module("cloudpickle").dumps(func)
    has_large = any([type(x) is Handle for x in arrays])
    with turn:
        sent = [_sent(x, not has_large and not k) for k, x in enumerate(arrays)]
        head = name, Unsent(func), pickled, [os.path.abspath(p) for p in sys.path]
        return _run(commands.map_function, (*head, *sent), kwargs, agreed=True)


map_blocks, map_overlap = partial(_map, "map_blocks"), partial(_map, "map_overlap")


def __getattr__(name: str) -> Any:
    if name in _ON_RANKS:
        return partial(_call_own, name)
    if name == "profile":
        return import_module("distarray.runner.profiling").profile
    if name in _MODULES:
        return import_module(_MODULES[name])
    if hasattr(np, name) and not name.startswith("__"):
        return getattr(np, name)
    if name.startswith("_") or not hasattr(leader.join() and distarray, name):
        raise AttributeError(f"module 'distarray' has no attribute {name!r}, and nor has NumPy")
    if name in _VALUES or name.endswith(("Error", "Warning")):
        return getattr(distarray, name)
    raise spmd_error(f"distarray.{name}")


def _describing(name: str) -> property:
    def get(self: Handle) -> Any:
        leader.join()
        with turn:
            return getattr(_sent(self).array, name)

    return property(get)


def _refusing(name: str) -> property:
    def refuse(self: Handle) -> Any:
        raise spmd_error(f"an array's {name}")

    return property(refuse)


def _redistribute(self: Handle, placements: Any) -> Any:
    return _call_own("distribute", self, placements=placements)


for _name in ("placements", "spec", "shards"):
    methods.define(_name, _describing(_name))
for _name in _RANK_LOCAL:
    methods.define(_name, _refusing(_name))
methods.define("mesh", property(lambda _: Mesh()))
methods.define("redistribute", _redistribute)
methods.define("rebalance", lambda self: _redistribute(self, None))
methods.define("wait", lambda self: synchronize() or self)  # type: ignore[func-returns-value]
methods.define("to_numpy", lambda self, root=None: to_numpy(self))
