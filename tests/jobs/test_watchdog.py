"""What the watchdog sends and opens, which matters in a large job."""

import gc
import pickle
import threading
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from distarray.supervision import failure
from distarray.supervision.deadlock import Report, abridged
from distarray.supervision.ledger import Ledger, ledgers
from distarray.supervision.status import entries, own_report
from distarray.supervision.watchdog import Watch
from tests.jobs.crowd import PRELUDE, job

TRACES = """\
import sys
events, wanted = set(), ("socket.__new__", "socket.bind", "socket.connect", "subprocess.Popen")
sys.addaudithook(lambda event, arguments: event in wanted and events.add(event))
"""
SHOW_TRACES = "x.sum(); sys.stdout.write(f'{rank}: {sorted(events)}\\n')"


class Post:
    """Communicators within one process. A message counts as sent once it has been received."""

    def __init__(self, size):
        self.boxes, self.sizes = [deque() for _ in range(size)], []
        members = tuple(range(size))
        self.watches = [Watch(self._comm(rank), members) for rank in members]

    def _comm(self, rank):
        box = self.boxes[rank]
        probe = lambda: box and SimpleNamespace(recv=lambda: pickle.loads(box.popleft()))  # noqa: E731
        return SimpleNamespace(rank=rank, isend=self._send, issend=self._send, improbe=probe)

    def _send(self, content, peer):
        self.boxes[peer].append(message := pickle.dumps(content))
        self.sizes.append(len(message))
        return SimpleNamespace(Test=lambda: message not in self.boxes[peer])


def waiting(size):
    group = tuple(range(size))
    ledgers[group] = Ledger(group)
    ledgers[group].enter(None, "sum", 8, None, None)
    report = Report(entries(), "somewhere", (abridged(group), 1))
    ledgers.clear()
    return report


def test_a_report_does_not_grow_with_the_job():
    assert len(pickle.dumps(waiting(4096))) <= len(pickle.dumps(waiting(8))) + 4


def test_a_report_is_sent_once_and_never_piles_up():
    post, report = Post(8), waiting(8)
    for _ in range(5):
        post.watches[1].report(report)
    assert len(post.sizes) == 1
    post.watches[0].poll()
    post.watches[1].report(report)
    assert post.sizes[1] < 32 < post.sizes[0]


@pytest.mark.parametrize("failing", [[0], [700], range(1000)], ids=["first", "another", "all"])
def test_all_ranks_are_told_to_flush_with_a_few_messages_each(monkeypatch, failing):
    post, flushed = Post(1000), set(failing)
    for rank in failing:
        post.watches[rank].ask_to_flush()
    for rank, watch in enumerate(post.watches):
        monkeypatch.setattr(failure, "prepare_to_end", lambda rank=rank: flushed.add(rank))
        watch.poll()
    assert len(flushed) == 1000
    assert len(post.sizes) < 2 * 1000


@pytest.mark.thorough
@job(
    """
    from distarray.supervision import watchdog
    watchdog._FEW = 1
    sys.stdout = open(f"{rank}.txt", "w")
    print("kept")
    x.sum()
    if rank == 1:
        sys.stderr.write(os.getcwd() + "\\n")
        1 / 0
    time.sleep(1000)
    """,
    ranks=3,
    prelude="from distarray.supervision import failure\nfailure._FLUSH_SECONDS = 3\n" + PRELUDE,
)
def test_the_order_to_flush_is_relayed_in_a_real_job(done):
    with open(f"{done.stderr.splitlines()[0]}/2.txt") as file:
        assert file.read() == "kept\n"


@job(
    """
    from distarray.supervision import failure
    failure._KILL_SECONDS = 0.5
    x.sum()
    for action in failure.before_abort if rank else ():  # All of an abort but the launcher's part.
        action()
    time.sleep(1000)
    """
)
def test_a_rank_that_the_launcher_fails_to_kill_ends_itself(done):
    assert (done.returncode != 0, "Traceback" in done.stderr) == (True, False)


@job(SHOW_TRACES, prelude=TRACES + PRELUDE)
def test_a_job_on_one_host_opens_no_socket_and_starts_no_process(done):
    assert (done.returncode, done.stdout.count(": []")) == (0, 2)


@job(
    """
    import sys, threading, time, types
    selections = []

    class CudaBackend:
        def __init__(self, local_rank):
            self.index, self.support = local_rank, types.SimpleNamespace(direct=False)
            self.select()

        def select(self):
            thread = threading.current_thread().name
            selections.append((self.index, thread, "mpi4py.MPI" in sys.modules))

    import distarray as da
    sys.modules["distarray.backends.cuda.backend"] = types.SimpleNamespace(CudaBackend=CudaBackend)
    rank = da.DeviceMesh(device="cuda").rank
    assert selections[0] == (rank, "MainThread", False), selections
    while (rank, "distarray watchdog", True) not in selections:
        time.sleep(0.05)
    """,
    prelude="",
)
def test_the_gpu_is_selected_before_mpi_starts_and_in_the_watchdogs_thread(done):
    assert done.returncode == 0


def test_a_report_keeps_no_array_of_the_program_alive():
    def look():
        array = np.zeros(3)
        watcher = threading.Thread(target=own_report)
        watcher.start()
        watcher.join()
        return weakref.ref(array)

    gc.disable()
    try:
        assert look()() is None
    finally:
        gc.enable()
