"""Run the program as ``python`` would, and end it as that would."""

import argparse
import os
import runpy
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from types import FrameType, ModuleType, TracebackType
from typing import Any

from distarray.debug import authorship
from distarray.runner import face
from distarray.runner.ranks.sites import FRAME_NAME
from distarray.runner.source.loading import OwnLoader
from distarray.settings import CHECK


class Program:
    """A script or a module, with its arguments."""

    def __init__(self, words: list[str], is_module: bool, options: argparse.Namespace) -> None:
        self._words, self._is_module, self._options = words, is_module, options

    def run(self) -> None:
        """Run it in this process."""
        options, report = self._options, None
        self._locate()
        wanted = options.profile or options.timeline
        try:
            with face.profile(options.timeline) if wanted else nullcontext() as report:
                self._execute()
        except SystemExit:
            raise
        except BaseException:
            sys.excepthook = _tidying(sys.excepthook)  # Python itself then sets the status.
            raise
        finally:
            if report:
                sys.stdout.flush()
                print(report, file=sys.stderr)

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


def _tidying(hook: Any) -> Any:
    def show(kind: type[BaseException], error: BaseException, _: Any) -> None:
        entry = error.__traceback__
        while entry and entry.tb_frame.f_code is not Program.run.__code__:
            entry = entry.tb_next  # What has led to the command is no part of the program.
        _tidy(error.with_traceback(entry), set())
        hook(kind, error, error.__traceback__)

    return show


def _tidy(error: BaseException | None, seen: set[int]) -> None:
    """Take distarray's frames out of the tracebacks of `error` and its causes."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept = None
    for frame, line, instruction in reversed(_entries(error.__traceback__)):
        filename = frame.f_code.co_filename
        is_ours = filename.startswith(authorship.PACKAGE) or frame.f_code.co_name == FRAME_NAME
        if CHECK or not (is_ours or filename.startswith("<frozen importlib")):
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
