"""End a job that is certainly stuck, and say where its ranks are.

A thread on each rank looks at the ledgers a few times a second. While they advance it only sends
their digests, now and then. When the rank waits for long, or leaves, it reports to the first rank
of its `Watch`, which has the `Detector`. A rank that leaves stays to receive that all have left,
which MPI's finalisation would wait for anyway, so that the ledgers of every job are compared.

On several hosts, a second thread watches the `lifelines` between them.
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
from distarray.supervision import failure, lifelines, lines, stuck_launcher
from distarray.supervision.ancestry import in_allocation
from distarray.supervision.callers import describe_call, locate_call
from distarray.supervision.deadlock import Report, name_ranks
from distarray.supervision.detector import REPORT_SECONDS, Detector, print_message, warn_of_wait
from distarray.supervision.exits import exit_reason, observe_exits
from distarray.supervision.launch import before_finalize, load_mpi, running_mpi
from distarray.supervision.ledger import Group, ledgers
from distarray.supervision.lost_hosts import HostGuard, Loss
from distarray.supervision.parting import Digests
from distarray.supervision.status import digests, entries, own_report

_TICK_SECONDS = 0.2
_DIGEST_SECONDS, _DIGESTS_A_SECOND = 5.0, 100
"""How often a rank that is running sends its digests; more seldom if many ranks do."""
_GRACE_SECONDS = 5.0
"""How long a rank that exits with an error lets the others end by themselves."""

_FEW = 64

thread_setup: list[Callable[[], None]] = []
"""What the watchdog's thread has yet to do before it next calls MPI."""

_RELEASE, _FLUSH, _RELAY, _PING, _ABANDON = "release", "flush", "relay", "ping", "abandon"
_EXPLAIN = "explain"


class Watch:
    """Ranks that report to the first of them, over a communicator that serves nothing else."""

    def __init__(self, comm: Any, members: Group) -> None:
        self.members = members
        self.released = self._asked = False
        self._comm = comm
        self._detector = Detector(len(members)) if comm.rank == 0 else None
        self._sending: list[Any] = []
        self._last: Report | None = None
        self._last_digests: Digests = {}
        self.polls = 0
        self._pings: dict[int, Any] = {}
        """For each rank that is to show that it is there, the request once it has been made."""
        self.dismiss_guard: Callable[[], object] = lambda: None

    def guard_hosts(self, may_send: bool) -> None:
        """From now on, end the job if one of its hosts is lost. Collective."""
        # A batch system watches its own nodes, and may forbid ports and processes of ours.
        wanted = may_send and config.host_timeout < float("inf") and not in_allocation()
        hosts, wishes = zip(*self._comm.allgather((socket.gethostname(), wanted)))
        if len(set(hosts)) == 1 or not all(wishes):
            return
        tied = lifelines.tie(self._comm, hosts, seconds := config.host_timeout)
        below = [line for line in tied if line.peer > self._comm.rank]
        if doors := self._comm.gather([(hosts[k.peer], k.address, k.port) for k in below]):
            self.dismiss_guard = stuck_launcher.guard(list(chain(*doors)))
        if tied:
            name, arguments = "distarray lifelines", (tied, hosts, seconds)
            threading.Thread(target=self._guard, name=name, args=arguments, daemon=True).start()

    def _guard(self, tied: list[lifelines.Lifeline], hosts: Sequence[str], seconds: float) -> None:
        here = hosts[self._comm.rank]

        def tell_of(loss: Loss, left: float = 0) -> None:
            ranks = name_ranks([k for k, host in zip(self.members, hosts) if host == loss.host])
            unless = f" unless it answers within {left:g} s" if left else ""
            print_message(
                f"lost contact with {loss.host}, which has {ranks}; ending the job{unless}",
                [f"{here} gets no answer from {loss.address}, by TCP or by MPI"],
                "That host is down, or the network to it is. DISTARRAY_HOST_TIMEOUT sets how "
                f"long a host may be silent, and is {seconds:g} s.",
            )

        if loss := HostGuard(tied, hosts, seconds, self).wait(tell_of):
            tell_of(loss)
        # Nothing is sent to a lost host, which can crash MPI. On any host but the first the
        # launcher may be out of reach, and then nothing else ends the ranks.
        own = [peer for peer, host in enumerate(hosts) if host == here]
        news = _FLUSH if here == hosts[0] else _ABANDON, own
        threading.Thread(target=self.tell, args=news, daemon=True).start()
        failure.abandon()

    def ping(self, peer: int) -> None:
        """Have the next `poll` ask `peer` for a sign that MPI reaches it."""
        self._pings.setdefault(peer, None)

    def has_answered(self, peer: int) -> bool:
        """Whether `peer` has received its latest ping."""
        return peer not in self._pings

    def report(self, report: Report) -> None:
        """Tell the detector, unless it is so busy that it has yet to take the last report."""
        if self._detector or self._sent() or report.left:
            self._send_digests()  # First, so that the detector has all once all ranks have left.
            news, self._last = None if report == self._last else report, report
            self._tell_detector("report", news)

    def report_digests(self) -> None:
        """Tell the detector what this rank's collectives were made of, if there were new ones."""
        if self._sent():
            self._send_digests()

    def _send_digests(self) -> None:
        if (now := digests()) != self._last_digests:
            self._last_digests = now
            self._tell_detector("digests", now)

    def _tell_detector(self, kind: str, content: Any) -> None:
        message = kind, self.members[self._comm.rank], content
        if self._detector:
            self._detector.receive(*message)
        else:
            self._sending.append(self._comm.issend(message, 0))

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
            elif content == _EXPLAIN:
                self._tell_detector("lines", lines.summaries())
            elif self._detector and content != _PING:
                self._detector.receive(*content)
        for peer, ping in self._pings.copy().items():
            if ping is None:
                self._pings[peer] = self._comm.issend(_PING, peer)
            elif ping.Test():
                del self._pings[peer]
        self.polls += 1
        if self._detector and self._detector.parting.must_ask():
            suspects = [self.members.index(rank) for rank in self._detector.parting.suspects]
            self.tell(_EXPLAIN, suspects)
            if 0 in suspects:
                self._tell_detector("lines", lines.summaries())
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
        digests_sent = time.monotonic()
        while not self._stop.wait(_TICK_SECONDS):
            while thread_setup:
                thread_setup.pop()()
            now = time.monotonic()
            latest = [ledger.sample() for ledger in ledgers.copy().values()]
            if latest != seen:
                seen, still_since = latest, now
            still = now - still_since
            if now - reported > REPORT_SECONDS and (was_waiting or still > REPORT_SECONDS):
                report, reported = own_report(), now
                if not self._may_send:
                    still_since = still_since if report.wait else now
                    if report.wait and still > config.wait_warning and not warned:
                        warned = True
                        warn_of_wait([f"rank {failure.world_rank()}: waiting {report.place}"])
                # A rank that computes for long reports too, so that a warning can say where it is.
                elif report.wait or was_waiting or still > config.wait_warning / 2:
                    was_waiting = bool(report.wait)
                    for watch in self.watches:
                        watch.report(report)
            size = max([len(watch.members) for watch in self.watches])
            if self._may_send and now - digests_sent > max(
                _DIGEST_SECONDS, size / _DIGESTS_A_SECOND
            ):
                digests_sent = now
                for watch in self.watches:
                    watch.report_digests()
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
                    print_message(title, [], "The other ranks were still running.")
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
    timer = threading.Timer(min(config.wait_warning, threading.TIMEOUT_MAX), warn_of_wait, [lines])
    timer.daemon = True
    timer.start()
    try:
        yield
        _watchdog.add(comm, members)
    finally:
        timer.cancel()
    observe_exits()
