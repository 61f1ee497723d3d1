"""A notebook's cells, as each of ipyparallel's engines runs them."""

import sys
import threading
from functools import cache
from traceback import walk_stack
from typing import Any

from distarray.comm.rendezvous import Rendezvous
from distarray.runner import environment, step
from distarray.runner.arrays.rewriting import Rewriter
from distarray.runner.effects.streams import locate_warnings
from distarray.settings import config

_HANDLERS = ("do_execute", "do_apply")
"""Where a kernel is while it works for a client."""


def _is_busy() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return any([each.f_code.co_name in _HANDLERS for each, _ in walk_stack(frame)])


class Engine:
    """This process as one rank of a notebook. Making it is collective."""

    def __init__(self) -> None:
        from IPython.core.getipython import get_ipython

        config.watchdog = False  # It would end the job.
        environment.enter()
        locate_warnings()
        self._cells = 0
        self._guard = Rendezvous(_is_busy) if step.group().size > 1 else None
        shell: Any = get_ipython()
        shell.user_ns.pop("open", None)  # IPython's own, which calls Python's directly.
        shell.ast_transformers.append(Rewriter())
        shell.events.register("post_execute", self._end_cell)

    def announce_cell(self) -> None:
        """Note that all ranks are about to be given the same cell."""
        self._cells += 1
        if self._guard:
            self._guard.task = self._cells

    def _end_cell(self) -> None:
        if self._guard and self._guard.task is not None:
            self._guard.finish()


@cache
def _engine() -> Engine:
    return Engine()


def start() -> tuple[int, int]:
    """Make this engine a rank, if it is none yet. Returns its rank and the number of ranks."""
    _engine()
    return step.group().rank, step.group().size


def announce_cell() -> None:
    """See `Engine.announce_cell`."""
    _engine().announce_cell()
