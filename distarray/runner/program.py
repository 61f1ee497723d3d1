"""Run the program as ``python`` would, and end it as one process would end."""

import argparse
import os
import runpy
import sys
import time
import traceback
from contextlib import ExitStack
from importlib.util import find_spec
from types import FrameType, ModuleType, TracebackType
from typing import NoReturn

from distarray.debug import authorship
from distarray.debug.profiling import profile
from distarray.graph.queue import synchronize
from distarray.runner import environment, step
from distarray.runner.effects import streams
from distarray.runner.imports import OwnLoader
from distarray.settings import CHECK
from distarray.supervision import failure
from distarray.supervision.callers import is_inside
from distarray.supervision.launch import running_mpi

_PATIENCE_SECONDS = 4.0
"""How long a rank that has failed waits to learn whether the others fail too."""


class Program:
    """A script or a module, with its arguments."""

    def __init__(self, words: list[str], is_module: bool, options: argparse.Namespace) -> None:
        self._words, self._is_module, self._options = words, is_module, options

    def run(self) -> None:
        """Run it on this rank. Collective."""
        options = self._options
        self._locate()
        environment.enter()
        streams.install(live=not options.no_terminal)
        # Failing ranks meet apart from all other traffic, in which the rest may be waiting.
        self._failures = step.group().comm.Dup() if step.group().size > 1 else None
        exit_request = None
        try:
            with ExitStack() as stack:
                wanted = options.profile or options.timeline
                report = stack.enter_context(profile(options.timeline)) if wanted else None
                try:
                    self._execute()
                except SystemExit as request:
                    exit_request = request
                synchronize()  # For the warnings that deferred work owes.
            if step.together():
                streams.show_remaining_warnings()
        except BaseException as error:
            self._fail(error)
        if report:
            failure.flush_output()
            print(report, file=sys.stderr)
        if exit_request:
            sys.exit(exit_request.code)

    def _locate(self) -> None:
        """Give the program the path and the arguments that ``python`` would."""
        target = self._words[0]
        if not sys.flags.safe_path:
            del sys.path[0]
            if self._is_module:
                sys.path.insert(0, os.getcwd())
            elif not os.path.isdir(target):
                sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
        sys.argv[:] = self._words
        if self._options.timeline:
            self._options.timeline = os.path.abspath(self._options.timeline)
        named = [name for names in self._options.include for name in names.split(",")]
        for name in named:
            if name.partition(".")[0] in ("numpy", "scipy", "distarray"):
                sys.exit(f"distarray run: --include {name}: that package is what gets redirected")
            if not find_spec(name.partition(".")[0]):
                sys.exit(f"distarray run: --include {name}: no package has that import name")
        authorship.included.update(named, [target.partition(".")[0]] if self._is_module else [])

    def _execute(self) -> None:
        target = self._words[0]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=sys.modules["builtins"], __annotations__={})
        if self._is_module:
            # What `python -m` itself calls. `run_module` would drop the module when it returns.
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        elif os.path.isdir(target):
            sys.path.insert(0, os.path.abspath(target))
            runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        else:
            loader = OwnLoader("__main__", os.path.join(os.getcwd(), target))
            vars(main).update(__file__=loader.path, __loader__=loader, __cached__=None)
            exec(loader.get_code(None), vars(main))

    def _fail(self, error: BaseException) -> NoReturn:
        """Show `error` once if all ranks have failed; else show it with the rank, and abort."""
        status = failure.INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        failure.flush_output()
        _tidy(error, set())
        if self._failures is None or not running_mpi():
            _show(error)
            sys.exit(status)
        group, text = step.group(), "".join(traceback.format_exception_only(error)[:1])
        if not self._all_have_failed():
            failure.note_origin(error, group.rank, group.size, "; ending the job")
            streams.unmute_errors()
            _show(error)
            failure.abort(status)
        texts = self._failures.allgather(text)
        if texts.index(text) == group.rank:
            if len(set(texts)) > 1:
                failure.note_origin(error, group.rank, group.size)
            streams.unmute_errors()
            _show(error)
        sys.exit(status)

    def _all_have_failed(self) -> bool:
        assert self._failures is not None
        # The lowest rank that has failed is the first to give up, and so the only one to speak.
        deadline = time.monotonic() + _PATIENCE_SECONDS + min(step.group().rank, 4)
        request = self._failures.Ibarrier()
        while not request.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True


def _show(error: BaseException) -> None:
    if sys.excepthook.__class__.__module__ == failure.__name__:
        sys.stderr.write("".join(traceback.format_exception(error)))
    else:
        sys.excepthook(type(error), error, error.__traceback__)  # The program's own.
    failure.flush_output()


def _tidy(error: BaseException | None, seen: set[int]) -> None:
    """Take distarray's frames out of the tracebacks of `error` and its causes."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept = None
    for frame, line, instruction in reversed(_entries(error.__traceback__)):
        filename = frame.f_code.co_filename
        is_ours = filename.startswith(authorship.PACKAGE) or is_inside(frame)
        if (CHECK or not is_ours) and not filename.startswith((step.RUNNER, "<frozen importlib")):
            kept = TracebackType(kept, frame, instruction, line)
    error.__traceback__ = kept
    _tidy(error.__cause__, seen)
    _tidy(error.__context__, seen)


def _entries(entry: TracebackType | None) -> list[tuple[FrameType, int, int]]:
    entries = []
    while entry is not None:
        entries.append((entry.tb_frame, entry.tb_lineno, entry.tb_lasti))
        entry = entry.tb_next
    return entries
