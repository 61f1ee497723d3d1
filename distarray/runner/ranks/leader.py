"""Rank 0's side: start the other ranks when they are needed, and have them repeat its calls."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn
from weakref import ref

import numpy as np

from distarray.backends.insides import error_state, give_errors, warning_filters
from distarray.errors import CommunicationForbiddenError, LaunchError
from distarray.runner.ranks import messages, sites
from distarray.runner.ranks.messages import Remote, opened
from distarray.runner.ranks.sites import Site
from distarray.runner.ranks.turn import postpone_handlers, turn

_PATIENCE_SECONDS = 20
"""How long rank 0, having raised, waits for the others to come out of the same call."""
_NO_KEYWORDS: dict[str, Any] = {}


class Refusal(Exception):
    """A call has raised `error`, and the ranks are still in step."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Leader:
    """The job, as the script's process sees it."""

    def __init__(self) -> None:
        self.size = 1
        self.is_open = False
        """Whether this process may use the ranks. A forked child may not, nor a worker."""
        self.commands: Any = None
        """The module of that name, once the ranks have joined."""
        self.is_in_call = False
        self.after_joining: list[Callable[[], None]] = []
        self._channel: Any = None
        self._launch: Any = None
        self._environment: dict[str, str] | None = None
        """That for the launcher, if the ranks are for this process to start."""
        self._is_awake = False
        self._functions: dict[Any, int] = {}
        self._context: tuple[Any, Any] = None, None
        self._is_strict = False
        self._next = 0
        self._numbers: dict[int, tuple[int, ref[Any]]] = {}
        """The number of each array that the ranks hold, by the ``id`` of its weak reference."""
        self._dead: list[ref[Any]] = []
        self._dropped: list[int] = []
        """The numbers of arrays whose death the ranks have yet to hear of."""
        self._turns: Any = None
        self._pools: list[tuple[Any, int, int]] = []
        """Each thread pool, with its size for the script and for one rank's share."""

    def begin(self, size: int, channel: Any = None) -> None:
        """Lead `size` ranks: those of `channel`, or else ones that are yet to be started."""
        self.size, self._channel, self.is_open = size, channel, True
        self._environment = dict(os.environ) if channel is None and size > 1 else None
        atexit.register(self.end)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        if self._launch:
            self._launch.forget()
        self.is_open, self._launch = False, None

    def wake(self) -> None:
        """Have the other ranks get ready in the background."""
        with turn:
            if not self._is_awake and self._environment is not None:
                launching = import_module("distarray.runner.ranks.launching")
                self._launch = launching.Launch(self.size, self._environment)
            elif not self._is_awake and self._channel:
                self._channel.send(messages.WAKE)
            self._is_awake = True

    def can_join(self) -> bool:
        """Whether the ranks can be had. MPI starts once, and a library may have started it."""
        taken = self._channel is None and self.size > 1 and "mpi4py.MPI" in sys.modules
        return self.is_open and not taken

    def join(self) -> Any:
        """Load the engine and make the mesh, unless that is done. Returns `commands`."""
        if self.commands is None or not self.is_open:
            if not self.can_join():
                raise LaunchError(
                    "the ranks of `distarray run` are out of reach: the script has ended, this is "
                    "a child of its process, or a library has started MPI by itself"
                )
            postpone_handlers()
            with turn:
                if self.commands is None:
                    self._join()
        return self.commands

    def _join(self) -> None:
        self.wake()
        with ExitStack() as stack:
            stack.callback(setattr, sys, "excepthook", sys.excepthook)
            stack.enter_context(_environment_kept())
            commands = import_module("distarray.runner.ranks.worker").load_engine()
            pools = import_module("threadpoolctl").ThreadpoolController().lib_controllers
            whole = [pool.num_threads for pool in pools]
            if self._launch:
                os.environ.update(self._launch.take_place())
                self._channel = open_channel()
            if self._channel:
                self._channel.send(messages.JOIN)
            commands.start()
        self._pools = [(p, n, p.num_threads) for p, n in zip(pools, whole) if p.num_threads != n]
        self._use_all_cores(True)
        # The script's own exit handlers may still use the ranks, which leave when MPI is finalised.
        atexit.unregister(import_module("distarray.supervision.watchdog")._watchdog.on_exit)
        import_module("distarray.comm.membership").gates.append(self._refuse_outside_calls)
        self._turns = import_module("distarray.supervision.turns")
        self.commands = commands
        for action in self.after_joining:
            action()

    def _use_all_cores(self, wanted: bool) -> None:
        for pool, whole, share in self._pools:
            pool.set_num_threads(whole if wanted else share)

    def _refuse_outside_calls(self, *_: Any) -> None:
        if not self.is_in_call:
            raise spmd_error("a library that uses distarray's own arrays")

    def run(
        self,
        function: Any,
        args: Any = (),
        kwargs: Any = _NO_KEYWORDS,
        site: Site | None = None,
        *,
        agreed: bool = False,
        uses_blas: bool = False,
        is_flat: bool = False,
    ) -> Any:
        """Have all ranks call `function`; raise `Refusal` if it raises. The caller has the turn.

        Arrays are given and returned as `Remote`. What `agreed` calls raise on any rank gets here.
        If the call `is_flat`, all its arrays are among the `args` themselves.
        """
        if self.is_in_call or not self.is_open:
            raise CommunicationForbiddenError(
                "a spread array was used inside a function that each rank runs by itself, in a "
                "forked child for which it was too large to copy, or after the script's end"
            )
        site = site or sites.current()
        own, sent, places = list(args), list(args), []
        for k, x in enumerate(args):
            if type(x) is Remote:
                own[k], sent[k] = x.array, x.number
                places.append(k)
            elif not is_flat:
                own[k] = opened(x)
        own_kwargs = {name: opened(x) for name, x in kwargs.items()} if kwargs else kwargs
        agreed = self._send(site, function, sent, places, kwargs, agreed)
        errors: Any = ()
        self.is_in_call, self._turns.holder = True, threading.get_ident()
        if uses_blas:
            self._use_all_cores(False)
        try:
            if agreed:
                result, errors = self.commands.run_agreed(site, function, own, own_kwargs)
            else:
                result = site.run(function, own, own_kwargs)
            if result is not None:
                result = self.commands.settle(result, own, own_kwargs, self._hold)
        except Exception as error:
            self._require_same_failure(error)
            raise Refusal(error) from None
        except BaseException as error:
            self._abandon(error, "it interrupted a call that the ranks make together")
        finally:
            self.is_in_call = False
            if uses_blas:
                self._use_all_cores(True)
        if type(result) is not Remote and result is not None:
            self.show_warnings()
        for met in errors:
            site.run(give_errors, met, {})
        return result

    def ask(self, function: Any, *args: Any, **options: Any) -> Any:
        """As `run`, for a call that has no other way, and so raises its own errors."""
        with turn:
            try:
                return self.run(function, args, **options)
            except Refusal as refusal:
                error = refusal.error
        raise error

    def _send(
        self, site: Site, function: Any, args: Any, places: Any, kwargs: Any, agreed: bool
    ) -> bool:
        """Send the call, and return whether it is agreed."""
        news: list[Any] = []
        if not site.is_sent:
            module = str(site.scope.get("__name__"))
            news.append((messages.SITE, site.number, site.filename, site.line, module))
        if (number := self._functions.get(function)) is None:
            news.append((messages.FUNCTION, number := len(self._functions), function))
        state, filters = self._context
        if state is not error_state() or filters != warning_filters():
            news.append(self._describe_context())
        gone, agreed = self._dropped, agreed or self._is_strict
        while self._dead:
            gone.append(self._numbers.pop(id(self._dead.pop()))[0])
        command = site.number, number, args, places, kwargs, self._next, agreed, gone, news
        if self._channel:
            try:
                pickled = messages.pack(command)
            except Exception as error:
                raise Refusal(error) from None
            self._channel.send(pickled)
        gone.clear()
        if news:
            site.is_sent, self._functions[function] = True, number
            self._context = error_state(), list(warning_filters())
        return agreed

    def _describe_context(self) -> tuple[Any, ...]:
        filters, ignored = warning_filters(), self.commands.IGNORED_GATHERS
        if filters[:1] != [ignored]:
            filters[:] = [ignored, *[each for each in filters if each != ignored]]
        self._is_strict = self.commands.is_strict()
        known = ("builtins", "numpy.exceptions", "distarray.errors")
        return messages.CONTEXT, np.geterr(), [f for f in filters if f[2].__module__ in known]

    def _hold(self, array: Any, source: Any) -> Remote:
        """A hold on a new array, whose life is an empty ``ndarray``.

        The collector ignores that, so it outlives any ``__del__`` of the script's that needs the
        array. And no Python runs at its death, where an error of a signal handler would be lost.
        """
        number, life = self._next, np.empty(0)
        watch = ref(life, self._dead.append)
        self._numbers[id(watch)], self._next = (number, watch), number + 1
        return Remote(array, number, source, life)

    def _require_same_failure(self, error: Exception) -> None:
        if self._channel:
            self._channel.send(messages.FAILED)
            place = self.commands.place_in_ledger()
            arrived = self._channel.all_arrive(_PATIENCE_SECONDS)
            if not arrived or set(self._channel.comm.gather(place)) != {place}:
                self._abandon(error, "rank 0 alone raised it, in a call that all ranks make")

    def _abandon(self, error: BaseException, why: str) -> NoReturn:
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        error.add_note(f"distarray: {why}; ending the job")
        with suppress(Exception):
            sys.stdout.flush()
        stack = traceback.format_stack(limit=-12)
        lines = [line for line in stack if sites.RUNNER not in line]
        os.write(2, "".join([*lines, *traceback.format_exception_only(error)]).encode())
        if self._launch:
            self._launch.end(orderly=False)
        elif self._channel:
            import_module("distarray.supervision.failure").abort(status)
        os._exit(status)

    def show_warnings(self) -> None:
        """Issue the warnings that the other ranks have sent."""
        for warning in self._channel.warnings() if self._channel else ():
            sites.warn_at(*warning)

    def end(self) -> None:
        """Let the ranks go."""
        if self.is_open:
            turn.keep()
            self._end()
        sites.forget()

    def _end(self) -> None:
        self.is_open = False
        if self._channel:
            self._channel.send(messages.END)
        if self.commands:
            self.commands.synchronize()  # For the warnings that deferred work owes.
        if self._launch:
            self._launch.expect_end()
        if self._channel:
            arrival = self._channel.comm.Ibarrier()
            while not arrival.Test():
                self.show_warnings()
                os.sched_yield()
            import_module("distarray.supervision.launch").load_mpi().Finalize()
        if self._launch:
            self._launch.end(orderly=self._channel is not None)


def open_channel() -> Any:
    """Start MPI. It is finalised explicitly, so that the exit of a forked child does not do so."""
    with _environment_kept():
        os.environ["MPI4PY_RC_FINALIZE"] = "0"
        return import_module("distarray.runner.ranks.channel").Channel()


@contextmanager
def _environment_kept() -> Iterator[None]:
    """What starting the ranks does to the variables is not for the script's children to see."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class SPMDError(LaunchError, ImportError):
    """The script needs every rank to run it. One for which MPI is optional goes on without."""


def spmd_error(what: str) -> SPMDError:
    """The error for a script that uses `what`."""
    return SPMDError(
        f"this script uses {what}, and so is an SPMD program, which every rank has to run. Under "
        "`distarray run` rank 0 alone runs the script. Start it with `mpirun -n N python "
        "script.py`, and write `import distarray as np` where arrays are to be distributed"
    )


leader = Leader()
