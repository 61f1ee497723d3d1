"""The building blocks of the hand-written mpi4py versions. Rows are split evenly.

All large buffers are made once, outside the timing.
"""

from typing import Any

import numpy as np
from mpi4py import MPI


def summed(comm: Any, xp: Any, part: Any) -> Any:
    """The sum of the ranks' fresh arrays or scalars."""
    total = xp.asarray(part)
    comm.Allreduce(MPI.IN_PLACE, total)
    return total


class Transposer:
    """Between a share of axis 0 and a share of axis 1, by ``Alltoall`` and one local copy."""

    def __init__(self, comm: Any, xp: Any, shape: tuple[int, ...], dtype: Any) -> None:
        count, length, *rest = shape
        self._comm, self._split = comm, (count, comm.size, length // comm.size, *rest)
        self._packed = xp.empty((comm.size, count, length // comm.size, *rest), dtype)
        self._columns = xp.empty_like(self._packed)

    def to_columns(self, rows: Any) -> Any:
        self._packed[...] = rows.reshape(self._split).swapaxes(0, 1)
        self._comm.Alltoall(self._packed, self._columns)
        return self._columns.reshape(-1, *self._split[2:])

    def to_rows(self, rows: Any) -> Any:
        """Fill `rows` from what `to_columns` returned."""
        self._comm.Alltoall(self._columns, self._packed)
        rows.reshape(self._split)[...] = self._packed.swapaxes(0, 1)
        return rows


def transformed(xp: Any, name: str, x: Any, axis: int, out: Any) -> Any:
    """A Fourier transform along one axis, into `out`."""
    if xp is np:
        return getattr(np.fft, name)(x, axis=axis, out=out)
    out[...] = getattr(xp.fft, name)(x, axis=axis)
    return out


def five_points(xp: Any, u: Any, new: Any, centre: bool, weight: float) -> None:
    """Set the interior of `new` to `weight` times the sum of the neighbours, in place."""
    out = xp.add(u[:-2, 1:-1], u[2:, 1:-1], out=new[1:-1, 1:-1])
    for term in (u[1:-1, :-2], u[1:-1, 2:], u[1:-1, 1:-1])[: 2 + centre]:
        out += term
    out *= weight


class Ghosts:
    """Rows with a ghost row towards each neighbour."""

    def __init__(self, comm: Any, xp: Any) -> None:
        self._comm, self._xp = comm, xp
        self._above, self._below = int(comm.rank > 0), int(comm.rank < comm.size - 1)
        self._up = comm.rank - 1 if self._above else MPI.PROC_NULL
        self._down = comm.rank + 1 if self._below else MPI.PROC_NULL

    def pad(self, rows: Any) -> Any:
        padded = self._xp.empty((len(rows) + self._above + self._below, rows.shape[1]))
        self.own(padded)[...] = rows
        return padded

    def own(self, padded: Any) -> Any:
        return padded[self._above : len(padded) - self._below]

    def exchange(self, padded: Any) -> None:
        self._comm.Sendrecv(padded[1], self._up, 0, padded[-1], self._down)
        self._comm.Sendrecv(padded[-2], self._down, 0, padded[0], self._up)


class Wrapped:
    """A communicator whose calls pass through `call`."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size

    def __getattr__(self, name: str) -> Any:
        return lambda *args: self.call(name, *args)

    def call(self, name: str, *args: Any) -> None:
        raise NotImplementedError


class Counting(Wrapped):
    """Adds up the bytes that this rank receives, as ``trace_communication`` would."""

    received = 0

    def call(self, name: str, *args: Any) -> None:
        getattr(self.comm, name)(*args)
        if name == "Sendrecv":
            self.received += args[3].nbytes * (args[4] != MPI.PROC_NULL)
        elif name == "Allreduce":
            self.received += args[1].nbytes * (self.size > 1)
        else:
            self.received += args[1].nbytes * (self.size - 1) // self.size


class Staging(Wrapped):
    """Passes CuPy arrays through pinned host buffers."""

    def call(self, name: str, *args: Any) -> None:
        import cupy
        import cupyx

        hosts, last = list(args), 3 if name == "Sendrecv" else 1
        for k in (0, last):
            if args[k] is not MPI.IN_PLACE:
                hosts[k] = cupyx.empty_pinned(args[k].shape, np.dtype(args[k].dtype))
        source = last if args[0] is MPI.IN_PLACE else 0
        args[source].get(out=hosts[source])
        getattr(self.comm, name)(*hosts)
        if name != "Sendrecv" or args[4] != MPI.PROC_NULL:
            args[last].set(hosts[last])
            cupy.cuda.get_current_stream().synchronize()
