"""When a host counts as lost, on lifelines within one process. No MPI is involved."""

import socket
from collections import Counter
from concurrent.futures import Future
from threading import Thread
from types import SimpleNamespace

import pytest

from distarray.supervision import lifelines, lost_hosts
from distarray.supervision.lost_hosts import HostGuard, Loss

HOSTS = ["a", "b", "c"]


class TimedOut(socket.socket):
    """A connection whose keepalive probes have gone unanswered."""

    def recv(self, size):
        raise TimeoutError


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(lost_hosts, "_ROUND_SECONDS", 0.001)


@pytest.fixture
def tie():
    """Makes the two ends of a lifeline."""
    made = []

    def tie(near, far, silent=False):
        ours, theirs = socket.socketpair()
        if silent:
            ours = TimedOut(fileno=ours.detach())
            theirs.send(b".")
        made.extend([ours, theirs])
        return lifelines.Lifeline(ours, far, "there", 0), lifelines.Lifeline(theirs, near, "", 0)

    yield tie
    for connection in made:
        connection.close()


class Pinger(SimpleNamespace):
    released = answers = False
    polls = property(lambda self: next(self.counter, 0))

    def ping(self, peer):
        pass

    def has_answered(self, peer):
        return self.answers


def guard(lines, answers=False, polling=True):
    pinger = Pinger(answers=answers, counter=iter(range(1, 10**9) if polling else ()))
    verdict, watching = Future(), HostGuard(lines, HOSTS, 0.01, pinger)
    Thread(target=lambda: verdict.set_result(watching.wait(print)), daemon=True).start()
    return verdict


def assert_goes_on(verdict):
    with pytest.raises(TimeoutError):
        verdict.result(0.3)


def test_a_host_that_is_silent_in_every_way_is_lost_and_the_news_spreads(tie):
    (silent, _), (sound, far_end) = tie(0, 1, silent=True), tie(0, 2)
    assert guard([silent, sound]).result(30) == Loss("b", "there")
    assert guard([far_end]).result(30) is None


def test_a_host_that_answers_through_mpi_is_not(tie):
    assert_goes_on(guard([tie(0, 1, silent=True)[0]], answers=True))


@pytest.mark.parametrize("other", ["holds the lock", "is not polling", "is polling"])
def test_a_host_that_a_lifeline_reaches_is_lost_only_if_it_looks_for_pings(tie, other):
    (silent, _), (sound, far_end) = tie(0, 1, silent=True), tie(0, 1)
    if other != "holds the lock":
        guard([far_end], polling=other == "is polling")
    verdict = guard([silent, sound])
    if other == "is polling":
        assert verdict.result(30) == Loss("b", "there")
    else:
        assert_goes_on(verdict)


def test_a_host_that_gives_up_first_is_named_all_the_same(tie):
    (silent, _), (sound, far_end) = tie(0, 1, silent=True), tie(0, 1)
    verdict = guard([silent, sound])
    assert far_end.connection.recv(1) == b"?"
    far_end.connection.send(b"x")
    assert verdict.result(30) == Loss("b", "there")


def test_a_lifeline_that_is_closed_ends_nothing(tie):
    ours, theirs = tie(0, 1)
    theirs.connection.close()
    assert_goes_on(guard([ours]))


def test_no_host_has_more_than_three_neighbours():
    pairs = lifelines.pairs([f"host{rank // 4}" for rank in range(4000)])
    assert sorted(pairs) == list(range(4, 4000, 4))
    assert all([above < below for below, above in pairs.items()])
    assert max(Counter([*pairs, *pairs.values()]).values()) == 3
