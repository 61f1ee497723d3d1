"""A rank other than 0: it repeats the calls that it is sent, and sleeps between them."""

import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from importlib import import_module
from typing import Any, NoReturn

from distarray.runner.ranks import messages
from distarray.runner.ranks.channel import Channel
from distarray.runner.ranks.messages import held
from distarray.runner.ranks.sites import Site
from distarray.supervision import failure
from distarray.supervision.launch import load_mpi

_PATIENCE_SECONDS = 8
"""How long a rank that has raised waits to learn that rank 0 has too."""
_GRACE_SECONDS = 600
"""How long a rank outlives SIGTERM, so that the script's handler can save its arrays."""


class Worker:
    """The far end of a `channel`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._commands: Any = None
        self._sites: dict[int, Site] = {}
        self._scopes: dict[str, dict[str, Any]] = {}
        self._functions: dict[int, Any] = {}
        self._site: Site | None = None
        self._next = 0

    def serve(self) -> None:
        """Take commands until the script is over."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        warnings.showwarning = self._forward_warning  # type: ignore[assignment]
        channel = self._channel
        while (command := channel.receive()) != messages.END:
            if len(command) > 1:
                try:
                    self._call(*pickle.loads(command))
                except BaseException as error:
                    if channel.receive(_PATIENCE_SECONDS) != messages.FAILED:
                        self._fail(error)
                    self._compare_ledgers()
            elif command == messages.FAILED:
                self._compare_ledgers()
            else:
                self._commands = load_engine()
                if command == messages.JOIN:
                    self._commands.start()
        if self._sites:
            self._commands.synchronize()
        channel.deliver_warnings()
        channel.all_arrive()
        load_mpi().Finalize()

    def _call(
        self,
        site_number: int,
        function: int,
        args: list[Any],
        places: list[int],
        kwargs: dict[str, Any],
        first: int,
        agreed: bool,
        dropped: list[int],
        news: list[tuple[Any, ...]],
    ) -> None:
        for number in dropped:
            held.pop(number, None)
        for kind, *content in news:
            self._learn(kind, *content)
        for k in places:
            args[k] = held[args[k]]
        site = self._site = self._sites[site_number]
        began, self._next = time.time(), first
        if agreed:
            result, _ = self._commands.run_agreed(site, self._functions[function], args, kwargs)
        else:
            result = site.run(self._functions[function], args, kwargs)
        if result is not None:
            self._commands.settle(result, args, kwargs, self._hold)
        if (spans := self._commands.spans) is not None:
            spans.append(((site.filename, site.line), None, began, time.time()))

    def _learn(self, kind: int, *content: Any) -> None:
        if kind == messages.SITE:
            number, filename, line, module = content
            scope = self._scopes.setdefault(module, {"__name__": module})
            self._sites[number] = Site(number, filename, line, scope)
        elif kind == messages.FUNCTION:
            self._functions[content[0]] = content[1]
        else:
            self._commands.set_context(*content)

    def _hold(self, array: Any, _: Any) -> None:
        held[self._next] = array
        self._next += 1

    def _forward_warning(self, message: Any, _: Any, filename: str, line: int, *__: Any) -> None:
        """Only floating-point warnings depend on a rank's block. Rank 0 has the others itself."""
        if " encountered in " in str(message):
            self._channel.send_warning((filename, line, str(message)))

    def _compare_ledgers(self) -> None:
        self._channel.all_arrive()
        self._channel.comm.gather(self._commands.place_in_ledger())

    def _fail(self, error: BaseException) -> NoReturn:
        where = f" for {self._site.filename}, line {self._site.line}" if self._site else ""
        failure.note_origin(
            error, self._channel.rank, self._channel.size, f"{where}; ending the job"
        )
        sys.stderr.write("".join(traceback.format_exception(error)))
        failure.abort(1)
        raise error


def load_engine() -> Any:
    """The module `commands`. The runner, and not the engine, decides what is small."""
    import_module("distarray.settings").config.small_bytes = 0
    return import_module("distarray.runner.ranks.commands")


def leave_signals_to_the_script() -> None:
    """A launcher or a scheduler signals all ranks, but only rank 0 has the script's handlers."""
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_GRACE_SECONDS))
