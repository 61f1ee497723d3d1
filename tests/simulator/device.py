"""The simulated device: its memory, its streams, what it has done and what it has objected to.

Work is done at once, but counts as pending until the host waits for it. A copy to page-locked
memory arrives only then, and the source of a copy from there must stay as it is until then.
"""

import atexit
import ctypes
import os
import sys
from bisect import bisect_right, insort
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

ALIGNMENT = 512
GARBAGE = 0xAB
"""What fresh memory holds, and the target of a copy that has yet to arrive."""
_FILLED_BYTES = 1 << 24
"""Larger allocations are left untouched, as they may never be used."""


@dataclass
class Activity:
    """What the device was asked to do."""

    log: list = field(default_factory=list)
    """In order, pairs of a kind and a kernel's name or a number of bytes."""

    def of_kind(self, kind):
        return [detail for each, detail in self.log if each == kind]

    launches = property(lambda self: self.of_kind("launch"))
    waits = property(lambda self: len(self.of_kind("wait")))
    grids = property(lambda self: self.of_kind("grid"), doc="Each kernel's count of thread blocks.")
    copies = property(lambda self: self.of_kind("copy"), doc="Within the device.")
    uploads = property(lambda self: self.of_kind("upload"))
    downloads = property(lambda self: self.of_kind("download"))


_watching = []


@contextmanager
def watching():
    """Yield the `Activity` of the block."""
    _watching.append(Activity())
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


def note(kind, detail=None):
    for activity in _watching:
        activity.log.append((kind, detail))


faults = []
"""What a real GPU would have got wrong, or died of. A test or a program that leaves any fails."""


@atexit.register
def _fail_if_faulty():
    if faults:
        print("the simulated GPU objects:", *faults, sep="\n  ", file=sys.stderr, flush=True)
        os._exit(1)


_ANY_LENGTH = ctypes.c_char * (1 << 46)
"""A type for each length would be slow to make, and garbage that only a collection frees."""


def bytes_at(address, count):
    return np.frombuffer(_ANY_LENGTH.from_address(address), np.uint8, count)


def words_at(address, count):
    return bytes_at(address, 8 * count).view(np.intp).tolist()


def array_at(address, shape, dtype, strides=None):
    """Memory as a NumPy array."""
    dtype = np.dtype(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    if strides is None:
        return bytes_at(address, dtype.itemsize * int(np.prod(shape))).view(dtype).reshape(shape)
    ends = [(n - 1) * step for n, step in zip(shape, strides)]
    before = -sum([end for end in ends if end < 0])
    memory = bytes_at(address - before, sum(map(abs, ends)) + dtype.itemsize)
    return np.ndarray(shape, dtype, memory, before, strides)


class Memory:
    """Allocations of one kind."""

    def __init__(self):
        self._starts, self._blocks = [], {}

    def allocate(self, count):
        block = np.empty(count + ALIGNMENT, np.uint8)
        if count <= _FILLED_BYTES:
            block[:] = GARBAGE
        start = block.ctypes.data + -block.ctypes.data % ALIGNMENT
        insort(self._starts, start)
        self._blocks[start] = block, start + count
        return start

    def free(self, start):
        synchronize_all()
        self._starts.remove(start)
        del self._blocks[start]

    @property
    def nbytes(self):
        return sum([end - start for start, (_, end) in self._blocks.items()])

    def __contains__(self, address):
        before = bisect_right(self._starts, address)
        return bool(before) and address < self._blocks[self._starts[before - 1]][1]


on_device, pinned = Memory(), Memory()


class Stream:
    """Work is numbered from 1, in the order in which it was queued."""

    def __init__(self):
        self.queued = self.done = 0
        self._endings = deque()

    def queue(self, ending=None):
        """Count one more piece of work. `ending` is called when the host has waited for it."""
        self.queued += 1
        if ending:
            self._endings.append((self.queued, ending))

    def finish(self, number):
        self.done = max(self.done, number)
        while self._endings and self._endings[0][0] <= number:
            self._endings.popleft()[1]()

    def wait(self, number):
        """Only a wait that has something to wait for is counted."""
        if number > self.done:
            note("wait")
            self.finish(number)


streams = defaultdict(Stream)


def synchronize_all():
    for stream in streams.values():
        stream.wait(stream.queued)


def launch(name, stream):
    note("launch", name)
    streams[stream].queue()


def copy(target, source, count, stream):
    """``cudaMemcpyAsync``, which waits only for a copy to ordinary host memory."""
    stream, to, given = streams[stream], bytes_at(target, count), bytes_at(source, count)
    if target in on_device and source in on_device:
        note("copy", count)
        if 0 < abs(target - source) < count:
            faults.append(f"a copy of {count} bytes overlaps its source")
        to[:] = given
        stream.queue()
    elif target in on_device:
        note("upload", count)
        to[:] = given
        stream.queue(_check_unchanged(given) if source in pinned else None)
    elif target in pinned:
        note("download", count)
        to[:], arriving = GARBAGE, given.copy()
        stream.queue(lambda: np.copyto(to, arriving))
    else:
        note("download", count)
        to[:] = given
        stream.queue()
        stream.wait(stream.queued)


def _check_unchanged(host):
    contents = host.copy()

    def check():
        if not np.array_equal(host, contents):
            faults.append("a page-locked buffer changed during its upload")

    return check


def hand_to_mpi():
    """MPI is about to use device memory."""
    if os.environ.get("DISTARRAY_CUDA_AWARE") != "1":
        faults.append("an MPI that is not CUDA-aware got device memory")
    if any([stream.done < stream.queued for stream in streams.values()]):
        faults.append("MPI got device memory while a stream was busy")
