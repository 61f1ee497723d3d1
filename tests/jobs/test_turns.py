"""Collectives from forked children and from threads give right sums, or name the cause."""

import pytest

from tests.jobs.crowd import job

IMPORTS = "import multiprocessing, threading, time\nimport distarray as da\n"


@job("""
    import asyncio, multiprocessing, threading
    from concurrent.futures import ThreadPoolExecutor

    def total(i):
        return float((x * i).sum())

    def element(i):
        return float(x[i])

    def refusal(work):
        try:
            work()
        except da.CommunicationForbiddenError as error:
            return str(error)

    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert "forked child" in refusal(lambda: pool.map(total, range(4)))
        assert refusal(lambda: pool.map(element, [3])).startswith("getitem at")
        assert pool.map(np.sum, [x.to_numpy()]) == [66]

    line = da.arange(2.0**18)
    steps = line[1:] - line[:-1]  # Its halo is in flight.

    def own_largest(_):
        return steps.to_local().max()

    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(own_largest, [0]) == [steps.max()] == [1]

    gate = threading.Barrier(2)

    def racing(i):
        gate.wait()
        said = refusal(lambda: total(i))
        gate.wait()
        return said

    with ThreadPoolExecutor(2) as pool:
        assert all(["second thread" in said for said in pool.map(racing, range(2))])
        for i in range(3):  # One after another, the order is the program's.
            assert pool.submit(total, i).result() == total(i) == 66 * i
    assert asyncio.run(asyncio.to_thread(total, 2)) == 132

    began, over = [], []

    def background():
        began.append(total(1))
        while not over:
            time.sleep(0.001)

    thread = threading.Thread(target=background)
    thread.start()
    while not began:
        thread.join(0.05)
    assert "second thread" in refusal(lambda: total(2))
    over.append(True)
    thread.join()
    assert (began, total(3)) == ([66], 198)
""")
def test_workers_are_refused_and_the_job_goes_on(done):
    assert done.returncode == 0


@job("""
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(2) as pool:
        sums = list(pool.map(lambda i: float((x * i).sum()), range(40)))
    assert sums == [66 * i for i in range(40)], "wrong sums"
""")
def test_a_pool_of_threads_never_gives_wrong_sums(done):
    assert "wrong sums" not in done.stderr
    assert done.returncode == 0 or "second thread" in done.stderr


@pytest.mark.thorough
@job(
    """
    def total(n):
        return int(da.arange(n).sum())

    if __name__ == "__main__":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                pool.map(total, [4])
            except da.CommunicationForbiddenError as error:
                print(error)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.map(total, [4, 5]) == [6, 10]
        assert total(6) == 15
    """,
    prelude=IMPORTS,
)
def test_a_worker_never_starts_mpi(done):
    assert done.returncode == 0
    assert done.stdout.count("forked child") == 2


@job("""
    import queue, threading
    batches, gate = queue.Queue(), threading.Barrier(2)

    def produce():
        gate.wait()
        batches.put(x.sum())

    for _ in range(2):
        threading.Thread(target=produce, daemon=True).start()
    batches.get(), batches.get()
""")
def test_nothing_waits_for_ever_for_a_refused_thread(done):
    assert done.returncode == 1 and "second thread" in done.stderr


@job("""
    import threading
    from concurrent.futures import ThreadPoolExecutor
    gate = threading.Barrier(2)

    def normalise(y):
        gate.wait()
        y /= y.sum()

    with ThreadPoolExecutor(2) as pool:
        pool.map(normalise, [x + 1.0, x + 2.0])
""")
def test_a_refusal_is_not_lost_in_a_future_that_nobody_reads(done):
    assert done.returncode == 1 and "second thread" in done.stderr


@job(
    """
    import signal, threading
    large, stop = da.distribute(np.ones(20_000, complex)), threading.Event()

    def work():
        while not stop.is_set():
            np.sin(large).to_local()

    threading.Thread(target=work, daemon=True).start()
    for _ in range(5):
        time.sleep(0.01)
        if not (child := os.fork()):
            signal.alarm(10)
            os._exit(int((x * 2).to_local()[3]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
    stop.set()
    """,
    ranks=1,
)
def test_a_child_can_compute_though_it_was_forked_amid_another_threads_call(done):
    assert done.returncode == 0, done.stderr


@job(
    """
    import signal, threading
    from distarray.graph import queue
    held, over = threading.Event(), threading.Event()

    def hold():
        with queue.lock:
            held.set()
            over.wait()

    threading.Thread(target=hold).start()
    held.wait()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        x * 2
    except BaseException as error:
        print(type(error).__name__)
    over.set()
    """,
    ranks=1,
)
def test_a_call_that_waits_for_another_threads_can_be_interrupted(done):
    assert done.stdout == "KeyboardInterrupt\n"
