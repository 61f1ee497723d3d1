"""Make this process the one that runs the script, and keep the script's settings."""

import os
from dataclasses import fields
from math import inf
from typing import Any

from distarray.runner.arrays import costs, heap, placement
from distarray.runner.ranks.leader import leader
from distarray.runner.ranks.turn import turn
from distarray.runner.source import loading
from distarray.settings import Config
from distarray.settings import config as engine_config


class ScriptConfig(Config):
    """What ``distarray.config`` is to the script. A change reaches all ranks."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_change = hasattr(self, name)
        object.__setattr__(self, name, value)
        if is_change and name == "small_bytes":
            _set_limit(eager=True)
        elif is_change:
            _changed[name] = value
        if is_change and leader.commands:
            _configure_ranks()


config = ScriptConfig(*[getattr(engine_config, field.name) for field in fields(Config)])
_changed: dict[str, Any] = {}


def _set_limit(eager: bool) -> None:
    on_gpu = config.device != "cpu"
    costs.set_limit(config.small_bytes if leader.size > 1 or on_gpu else inf, eager or on_gpu)


def _configure_ranks() -> None:
    # Results just below the limit stay spread, or the slices of an array just above it would not.
    leader.ask(leader.commands.configure, _changed, costs.few / 2)


def _order_locks() -> None:
    """A fork takes the turn before the queue's lock, as a call does. The newest hook runs first."""
    leave = turn.__exit__
    os.register_at_fork(before=turn.__enter__, after_in_parent=leave, after_in_child=leave)


def _before_fork() -> None:
    turn.__enter__()
    placement.bring_all_home()


def _in_child() -> None:
    costs.set_limit(inf, False)
    turn.__exit__()


def begin(ranks: int, channel: Any = None) -> None:
    """Lead `ranks` ranks: those of `channel`, or else ones that start when they are needed."""
    leader.begin(ranks, channel)
    leader.after_joining += _order_locks, _configure_ranks
    is_chosen = bool(os.environ.get("DISTARRAY_SMALL_BYTES"))
    object.__setattr__(
        config, "small_bytes", config.small_bytes if is_chosen else costs.SMALL_BYTES
    )
    _set_limit(eager=is_chosen)
    os.register_at_fork(
        before=_before_fork, after_in_parent=turn.__exit__, after_in_child=_in_child
    )
    heap.keep_freed_memory()
    loading.install()


def default_ranks() -> int:
    """One for each core."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
