"""End a job that is certainly stuck, and say where its ranks are.

A thread on each rank looks at the ledgers a few times a second. While they advance it sends
nothing. When the rank waits for long, or leaves, it reports to the first rank of its `Watch`, which
applies the rule of `deadlock`. A rank that leaves stays to receive that all have left, which MPI's
finalisation would wait for anyway, so that the ledgers of every job are compared in the end.

On several hosts, a second thread waits for one of the `lifelines` between them to break.
"""

import atexit
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from distarray.settings import config
from distarray.supervision import failure, lifelines, stuck_launcher
from distarray.supervision.callers import describe_call, locate_call
from distarray.supervision.deadlock import Fault, Report, describe_ranks, find_fault, name_ranks
from distarray.supervision.exits import exit_reason, observe_exits
from distarray.supervision.launch import before_finalize, load_mpi, running_mpi
from distarray.supervision.ledger import Group, ledgers
from distarray.supervision.status import entries, own_report

_TICK_SECONDS = 0.2
_REPORT_SECONDS = 1.0
_CONFIRM_SECONDS = 1.5
"""A fault counts once the ranks involved have repeated it, this long after it was first seen."""
_GRACE_SECONDS = 5.0
"""How long a rank that exits with an error lets the others end by themselves."""

_ANSWER_TICKS = 25
"""How long a rank whose lifeline has broken gets to show that MPI still reaches it."""

_FEW = 64

thread_setup: list[Callable[[], None]] = []
"""What the watchdog's thread has yet to do before it next calls MPI."""

_RELEASE, _FLUSH, _RELAY, _PING, _ABANDON = "release", "flush", "relay", "ping", "abandon"
_ADVICE = (
    "Every rank of a mesh must make the same calls on sharded arrays, in the same order. Look for "
    "one under `if rank == 0:`, for an early exit, or for a condition that differs between ranks."
)


def _print_message(title: str, lines: list[str], advice: str) -> None:
    text = "\n".join([f"distarray: {title}", *[f"  {line}" for line in lines], advice, ""])
    os.write(2, text.encode())  # Whatever has become of sys.stderr.


def _warn_of_wait(lines: list[str]) -> None:
    _print_message(
        f"warning: a wait has lasted over {config.wait_warning:g} s",
        lines,
        "The job goes on, as a rank may only be slow. DISTARRAY_WAIT_WARNING sets the time.",
    )


class Detector:
    """The latest report of each rank of a watch, and what follows from them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reports: dict[int, Report] = {}
        self._received: dict[int, float] = {}
        self._changed: dict[int, float] = {}
        self._candidate: Fault | None = None
        self._first_seen = 0.0
        self._unchecked = self._warned = False

    def receive(self, rank: int, report: Report | None) -> None:
        """Take note of a report. None repeats the rank's last."""
        self._received[rank], self._unchecked = time.monotonic(), True
        if report and self._reports.get(rank) != report:
            self._reports[rank], self._changed[rank] = report, self._received[rank]

    def check(self) -> bool:
        """End the job if it is at fault; else tell whether all ranks have left."""
        if not self._unchecked:
            return False
        self._unchecked, reports = False, self._reports
        over = sum([report.left for report in reports.values()]) == self._size
        fault = find_fault(reports)
        if fault != self._candidate:
            self._candidate, self._first_seen = fault, time.monotonic()
        if fault and (over or self._confirmed(fault)):
            lines = [*describe_ranks(self._fresh(fault.involved)), *fault.details]
            _print_message(f"{fault.title}; ending the job", lines, _ADVICE)
            failure.abort(1)
        waits = [
            self._received[k] - self._changed[k] for k, report in reports.items() if report.wait
        ]
        if max(waits, default=0) > config.wait_warning and not (self._warned or fault):
            self._warned = True
            _warn_of_wait(describe_ranks(self._fresh(frozenset())))
        return over

    def _confirmed(self, fault: Fault) -> bool:
        due = self._first_seen + _CONFIRM_SECONDS
        waiting = [rank for rank in fault.involved if self._reports[rank].wait]
        return all([self._received[rank] > due for rank in waiting])

    def _fresh(self, involved: frozenset[int]) -> dict[int, Report]:
        """The reports, without those of ranks that may have moved on since."""
        recently = time.monotonic() - 3 * _REPORT_SECONDS
        return {
            rank: report
            for rank, report in self._reports.items()
            if report.left or rank in involved or self._received[rank] > recently
        }


class Watch:
    """Ranks that report to the first of them, over a communicator that serves nothing else."""

    def __init__(self, comm: Any, members: Group) -> None:
        self.members = members
        self.released = self._asked = False
        self._comm = comm
        self._detector = Detector(len(members)) if comm.rank == 0 else None
        self._sending: list[Any] = []
        self._last: Report | None = None
        self._pings: dict[int, Any] = {}
        """For each rank that is to show that it is there, the request once it has been made."""
        self.dismiss_guard: Callable[[], object] = lambda: None

    def guard_hosts(self, may_send: bool) -> None:
        """From now on, end the job if one of its hosts is lost. Collective."""
        wanted = may_send and config.host_timeout < float("inf")
        hosts, wishes = zip(*self._comm.allgather((socket.gethostname(), wanted)))
        if len(set(hosts)) == 1 or not all(wishes):
            return
        lines = lifelines.tie(self._comm, hosts, config.host_timeout)
        own = [(hosts[line.peer], line.address, line.port) for line in lines]
        if doors := self._comm.gather(own if hosts[self._comm.rank] == hosts[0] else []):
            self.dismiss_guard = stuck_launcher.guard(list(chain(*doors)))
        if lines:
            name, arguments = "distarray lifelines", (lines, hosts, config.host_timeout)
            threading.Thread(target=self._guard, name=name, args=arguments, daemon=True).start()

    def _guard(self, lines: list[lifelines.Lifeline], hosts: Sequence[str], seconds: float) -> None:
        """This thread leaves MPI to the other, as a call to a lost host may never return."""
        for line, closed in lifelines.breaks(lines):
            if self._answers(line.peer):
                continue
            here, there = hosts[self._comm.rank], hosts[line.peer]
            if closed:
                title = f"rank {self.members[line.peer]} on {there} has died"
                _print_message(f"{title}; ending the job", [], "It may have run out of memory.")
            else:
                ranks = name_ranks([k for k, host in zip(self.members, hosts) if host == there])
                _print_message(
                    f"lost contact with {there}, which has {ranks}; ending the job",
                    [f"{here} gets no answer from {line.address}, by TCP or by MPI"],
                    "That host is down, or the network to it is. DISTARRAY_HOST_TIMEOUT sets how "
                    f"long a host may be silent, and is {seconds:g} s.",
                )
            # Nothing is sent to a lost host, which can crash MPI.
            if here == hosts[0]:
                news = _FLUSH, [peer for peer, host in enumerate(hosts) if host != there]
            else:  # The launcher may be out of reach, and then nothing else ends these ranks.
                news = _ABANDON, [peer for peer, host in enumerate(hosts) if host == here]
            threading.Thread(target=self.tell, args=news, daemon=True).start()
            failure.abandon()

    def _answers(self, peer: int) -> bool:
        """Whether `peer` is in reach, or no longer needed. MPI may have a network of its own."""
        self._pings[peer] = None
        for _ in range(_ANSWER_TICKS):
            time.sleep(_TICK_SECONDS)
            if self.released or peer not in self._pings:
                return True
        return False

    def report(self, report: Report) -> None:
        """Tell the detector, unless it is so busy that it has yet to take the last report."""
        rank = self.members[self._comm.rank]
        if self._detector:
            self._detector.receive(rank, report)
        elif self._sent() or report.left:
            news, self._last = None if report == self._last else report, report
            self._sending.append(self._comm.issend((rank, news), 0))

    def tell(self, order: str, peers: Sequence[int] = ()) -> None:
        """Send `order` to `peers`, or else to all the other members."""
        others = [peer for peer in peers or range(len(self.members)) if peer != self._comm.rank]
        self._sending += [self._comm.isend(order, peer) for peer in others]

    def ask_to_flush(self) -> None:
        """Have all members flush their output. Many, all failing, must not each tell all."""
        if len(self.members) > _FEW and not self._detector:
            self._sending.append(self._comm.isend(_RELAY, 0))
        elif not self._asked:
            self._asked = True
            self.tell(_FLUSH)

    def _sent(self) -> bool:
        self._sending = [request for request in self._sending if not request.Test()]
        return not self._sending

    def poll(self) -> bool:
        """Deal with what has arrived. Returns whether this watch is over."""
        # A probe that finds nothing may be the one that makes MPI fetch a message.
        while message := self._comm.improbe() or self._comm.improbe():
            content = message.recv()
            if content == _RELEASE:
                self.released = True
            elif content == _ABANDON:
                failure.abandon()
            elif content == _FLUSH:
                failure.prepare_to_end()
            elif content == _RELAY:
                failure.prepare_to_end()
                self.ask_to_flush()
            elif self._detector and content != _PING:
                self._detector.receive(*content)
        for peer, ping in self._pings.copy().items():
            if ping is None:
                self._pings[peer] = self._comm.issend(_PING, peer)
            elif ping.Test():
                del self._pings[peer]
        if self._detector and not self.released and self._detector.check():
            self.released = True
            self.tell(_RELEASE)
        return self.released and self._sent()


class Watchdog:
    """This process's watches, and the thread that polls them."""

    def __init__(self) -> None:
        self.watches: list[Watch] = []
        self._process = os.getpid()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distarray watchdog", daemon=True)
        self._may_send = False

    def add(self, comm: Any, members: Group) -> None:
        """Watch over the ranks of `comm`. Collective."""
        mpi = load_mpi()
        self._may_send = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        watch = Watch(comm.Dup(), members)
        watch.guard_hosts(self._may_send)
        self.watches.append(watch)
        if self._thread.ident is None:
            self._process = os.getpid()
            self._thread.start()
            before_finalize(self._on_finalize)
            failure.before_abort.append(self._have_all_flush)

    def _run(self) -> None:
        seen, still_since, reported, was_waiting, warned = None, 0.0, 0.0, False, False
        while not self._stop.wait(_TICK_SECONDS):
            while thread_setup:
                thread_setup.pop()()
            now = time.monotonic()
            latest = [ledger.sample() for ledger in ledgers.copy().values()]
            if latest != seen:
                seen, still_since = latest, now
            still = now - still_since
            if now - reported > _REPORT_SECONDS and (was_waiting or still > _REPORT_SECONDS):
                report, reported = own_report(), now
                if not self._may_send:
                    still_since = still_since if report.wait else now
                    if report.wait and still > config.wait_warning and not warned:
                        warned = True
                        _warn_of_wait([f"rank {failure.world_rank()}: waiting {report.place}"])
                # A rank that computes for long reports too, so that a warning can say where it is.
                elif report.wait or was_waiting or still > config.wait_warning / 2:
                    was_waiting = bool(report.wait)
                    for watch in self.watches:
                        watch.report(report)
            for watch in self.watches if self._may_send else ():
                watch.poll()

    def _stop_thread(self) -> None:
        self._stop.set()
        if self._thread is not threading.current_thread():
            self._thread.join(_GRACE_SECONDS)

    def _have_all_flush(self) -> None:
        self._stop_thread()
        for watch in self.watches:
            watch.ask_to_flush()

    def _on_finalize(self) -> None:
        self._leave(f"by MPI.Finalize() at {locate_call()}", 0)

    def on_exit(self) -> None:
        """Leave, as the interpreter does."""
        if self.watches and os.getpid() == self._process and running_mpi():
            self._leave(*exit_reason())

    def _leave(self, place: str, status: int) -> None:
        self._stop.set()
        self._thread.join()
        began, pause = time.monotonic(), 1e-4
        try:
            failure.flush_output()
            for watch in self.watches:
                watch.report(Report(entries(), place, left=True))
            while not all([watch.poll() for watch in self.watches]):
                if status and time.monotonic() - began > _GRACE_SECONDS:
                    title = f"rank {failure.world_rank()} left {place}; ending the job"
                    _print_message(title, [], "The other ranks were still running.")
                    failure.abort(status)
                time.sleep(pause)
                pause = min(pause * 1.5, _TICK_SECONDS / 10)
        except KeyboardInterrupt:
            failure.abort(failure.INTERRUPTED)
        while self.watches:
            self.watches.pop().dismiss_guard()


_watchdog = Watchdog()
# Exit handlers run last to first, so those that the user adds later may still communicate.
atexit.register(_watchdog.on_exit)


def _is_watched(members: Group) -> bool:
    return any([set(members) <= set(watch.members) for watch in _watchdog.watches])


@contextmanager
def start_watching(comm: Any, members: Group) -> Iterator[None]:
    """Surround the first collectives among the ranks of `comm`, and watch over them from then on.

    Until ranks have met, nothing can be learnt of the absent ones, and a long wait only warns.
    """
    if not config.watchdog or len(members) == 1 or _is_watched(members):
        yield
        return
    line = "rank {}: waiting in {} at {}, for all ranks to make their first mesh"
    lines = [line.format(failure.world_rank(), *describe_call())]
    timer = threading.Timer(min(config.wait_warning, threading.TIMEOUT_MAX), _warn_of_wait, [lines])
    timer.daemon = True
    timer.start()
    try:
        yield
        _watchdog.add(comm, members)
    finally:
        timer.cancel()
    observe_exits()
