"""Run one rank of a job of any size, against a stand-in for MPI whose other ranks mirror it.

    python -m tests.stand_in RANKS MODULE [ARGUMENTS...]

The rank plans, packs and computes as it would in the real job, so its calls, bytes, memory and time
can be measured. What it receives is its own data, or zeros. Its values therefore mean nothing, and
work whose messages depend on them (sorts, pivots, remote indices, files) needs real ranks.
With `distarray run` for the module, the rank is the one that runs the script.
"""

import ctypes
import os
import runpy
import sys
import time
from functools import wraps
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np


class Message(NamedTuple):
    """One call of MPI, with what a model of the network needs to know of it."""

    kind: str
    group: int
    peers: int
    sent: int
    received: int


class Log(list):
    seconds = 0.0
    """How long the stand-in itself has taken, which is not the rank's time."""


LOG = Log()


def _bytes(spec):
    buffer = spec[0] if isinstance(spec, (list, tuple)) else spec
    if isinstance(buffer, np.ndarray):
        return buffer.reshape(-1).view(np.uint8)
    return np.frombuffer(buffer, np.uint8)


def _slots(spec):
    """The non-empty parts of a v-collective's buffer, by rank."""
    data, (counts, offsets) = _bytes(spec), spec[1]
    return {k: data[offsets[k] :][: counts[k]] for k in np.flatnonzero(counts).tolist()}


def _mirror(source, target):
    target[:] = source if source is not None and len(source) == len(target) else 0


def _timed(method):
    @wraps(method)
    def timed(*args, **kwargs):
        start = time.perf_counter()
        result = method(*args, **kwargs)
        LOG.seconds += time.perf_counter() - start
        return result

    return timed


class Request:
    """It is complete from the start. A persistent one does its work each time that it starts."""

    def __init__(self, work=None):
        self.Start = work

    def Wait(self):
        pass

    Free = free = Wait

    def Test(self):
        return True

    @staticmethod
    def Testall(requests):
        return True

    Waitall = Testall

    @staticmethod
    def Startall(requests):
        for request in requests:
            request.Start()


class Group:
    def __init__(self, members, me):
        self.members, self.me = members, me
        self.size, self.rank = len(members), members.index(me)

    def Translate_ranks(self, ranks, world):
        return self.members

    def Incl(self, ranks):
        return Group([self.members[k] for k in ranks], self.me)

    def Free(self):
        pass


class Intracomm(Group):
    def Get_group(self):
        return Group(self.members, self.me)

    def Create_group(self, group):
        return Intracomm(group.members, group.me)

    def Dup(self):
        return self.Create_group(self)

    def Set_attr(self, key, value):
        pass

    def allgather(self, value):
        return [value] * self.size

    def _note(self, kind, peers, sent, received):
        LOG.append(Message(kind, self.size, peers, sent, received))

    def Abort(self, status):
        os._exit(status)

    def Barrier(self):
        self._note("all_reduce", 0, 0, 0)

    def Ibarrier(self):
        return Request()

    def improbe(self, tag):
        return None

    @_timed
    def Isend(self, spec, peer, tag=0):
        self._note("send", 1, len(_bytes(spec)), 0)
        return Request()

    Send = Isend

    @_timed
    def Irecv(self, spec, peer, tag=0):
        _bytes(spec)[:] = 0
        self._note("receive", 1, 0, len(_bytes(spec)))
        return Request()

    def Send_init(self, *arguments):
        return Request(lambda: self.Isend(*arguments))

    def Recv_init(self, *arguments):
        return Request(lambda: self.Irecv(*arguments))

    @_timed
    def Allreduce(self, in_place, block, op):
        block = block[0] if isinstance(block, (list, tuple)) else block
        self._note("all_reduce", 0, block.nbytes, block.nbytes)
        if op == "SUM":
            block *= self.size
        return Request()

    Iallreduce = Allreduce

    @_timed
    def Allgather(self, own, every):
        own, every = _bytes(own), _bytes(every)
        every.reshape(self.size, -1)[:] = own
        self._note("all_gather", self.size - 1, len(own), len(every) - len(own))

    @_timed
    def Allgatherv(self, in_place, spec):
        slots = _slots(spec)
        own = slots.pop(self.rank, ())
        for slot in slots.values():
            _mirror(own, slot)
        self._note("all_gather", len(slots), len(own), sum(map(len, slots.values())))

    @_timed
    def Alltoall(self, sent, received):
        received[...] = sent
        others = sent.nbytes // self.size * (self.size - 1)
        self._note("all_to_all", self.size - 1, others, others)

    @_timed
    def Alltoallv(self, sent, received):
        sends, receives = _slots(sent), _slots(received)
        for peer, slot in receives.items():
            _mirror(sends.get(peer), slot)
        totals = [sum(map(len, side.values())) for side in (sends, receives)]
        self._note("all_to_all", max(len(sends), len(receives)), *totals)

    @_timed
    def Bcast(self, spec, root):
        data = _bytes(spec)
        if root != self.rank:
            data[:] = 0
        self._note("broadcast", 1, len(data) * (root == self.rank), len(data) * (root != self.rank))


def calls_of(step):
    """How many Python functions and built-ins `step` calls, outside the stand-in."""
    calls, inside = 0, None

    def note(frame, event, _):
        nonlocal calls, inside
        if inside is None and frame.f_code.co_filename == __file__:
            inside = frame
        elif inside is None:
            calls += event in ("call", "c_call")
        elif frame is inside and event == "return":
            inside = None

    sys.setprofile(note)
    try:
        step()
    finally:
        sys.setprofile(None)
    return calls


def inner_rank(ranks):
    """A rank that has neighbours on all sides, in a line, a square or a cube of many ranks."""
    side = round(ranks ** (1 / 3))
    return max(min(ranks // 2 + (0 if side % 2 else side * (side + 1) // 2), ranks - 2), 0)


def install(ranks, rank):
    """Make ``mpi4py.MPI`` the stand-in, as `rank` of `ranks`."""
    import mpi4py

    os.environ.update(DISTARRAY_WATCHDOG="0", OMP_NUM_THREADS="1")
    mpi = mpi4py.MPI = sys.modules["mpi4py.MPI"] = ModuleType("mpi4py.MPI")
    constants = ["SUM", "PROD", "MIN", "MAX", "LAND", "LOR", "BOR"]
    constants += ["BYTE", "IN_PLACE", "UNDEFINED", "COMM_NULL"]
    vars(mpi).update(
        dict(zip(constants, constants)),
        LOG=LOG,
        Exception=type("Exception", (RuntimeError,), {}),
        Intracomm=Intracomm,
        Request=Request,
        Prequest=Request,
        Status=object,
        Finalize=lambda: None,
        COMM_WORLD=Intracomm(list(range(ranks)), rank),
        COMM_SELF=Intracomm([rank], rank),
        Is_initialized=lambda: True,
        Is_finalized=lambda: False,
        Comm=SimpleNamespace(Create_keyval=lambda **_: 0),
        buffer=SimpleNamespace(fromaddress=lambda at, n: (ctypes.c_char * n).from_address(at)),
    )


if __name__ == "__main__":
    count, sys.argv = int(sys.argv[1]), sys.argv[2:]
    is_runner = sys.argv[0] == "distarray"
    if is_runner:
        os.environ.update(PMI_RANK="0", PMI_SIZE=str(count))
    install(count, 0 if is_runner else inner_rank(count))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
