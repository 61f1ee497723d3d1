"""Collectives on plain arrays: the public, checked face of a transport."""

import operator
from collections.abc import Sequence
from typing import Any, Self

from distarray.backends.host import HOST, Backend, Block, DType, is_device_array
from distarray.backends.reducers import OPS, check_reducible, fold
from distarray.comm.devices import open_backend
from distarray.comm.groups import solitary, subgroup, transport_of
from distarray.comm.transport import Transport
from distarray.errors import DistArrayError
from distarray.settings import config


def _check_op(name: str, op: object, dtype: DType) -> None:
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"{name}: op must be one of the strings {OPS}, not {op!r}")
    check_reducible(op, dtype)


class Collective:
    """A group of ranks, and the collectives among them, for any fixed-size dtype.

    Get one from ``mesh.collective`` or `build_collective`. Every rank of the group must make each
    call. Inputs may have any strides; outputs must be C-contiguous. Unless a subclass says
    otherwise, the whole group is data-parallel.

    Parameters
    ----------
    transport, backend : private
        What the group sends through, and where its arrays live.

    Examples
    --------
    >>> group = da.default_mesh().collective
    >>> counts = np.ones(2, int)
    >>> group.all_reduce(counts, "sum")
    >>> counts.tolist() == [group.world_size] * 2
    True
    """

    def __init__(self, transport: Transport, backend: Backend) -> None:
        self._group = transport
        self._backend = backend
        self._closed = False

    @property
    def _transport(self) -> Transport:
        if self._closed:
            raise DistArrayError("this Collective has been closed")
        return self._group

    def _among(self, ranks: Sequence[int]) -> "Collective":
        return collective_on(subgroup(self._transport, ranks), self._backend)

    @property
    def rank(self) -> int:
        """This rank's number in the group."""
        return self._group.rank

    @property
    def world_size(self) -> int:
        """The number of ranks in the group."""
        return self._group.size

    def _neighbours(self) -> list[int]:
        affinities = self._group.affinities
        return [
            rank
            for rank, affinity in enumerate(affinities)
            if affinity.host == affinities[self.rank].host
        ]

    @property
    def local(self) -> "Collective":
        """The group's ranks on this node. The first use is collective among them."""
        return self._among(self._neighbours())

    @property
    def local_rank(self) -> int:
        """This rank's number in `local`."""
        return self._neighbours().index(self.rank)

    @property
    def tp_world(self) -> "Collective":
        """The ranks that share a model's weights with this one."""
        return self._among([self.rank])

    @property
    def dp_world(self) -> "Collective":
        """The ranks that hold the same weights as this one, and other data."""
        return self

    @property
    def tp_rank(self) -> int:
        """This rank's number in `tp_world`."""
        return self.tp_world.rank

    @property
    def tp_world_size(self) -> int:
        """The number of ranks in `tp_world`."""
        return self.tp_world.world_size

    @property
    def dp_rank(self) -> int:
        """This rank's number in `dp_world`."""
        return self.dp_world.rank

    @property
    def dp_world_size(self) -> int:
        """The number of ranks in `dp_world`."""
        return self.dp_world.world_size

    @property
    def default_device(self) -> str:
        """Where this group's arrays live by default."""
        return self._backend.device

    @property
    def process_group(self) -> Any:
        """The mpi4py communicator, or None without MPI. It is shared: do not free it."""
        return self._group.comm

    def close(self) -> None:
        """Refuse further collectives. The communicator is shared, and stays for later groups."""
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rank={self.rank}, world_size={self.world_size})"

    def barrier(self) -> None:
        """Wait for all ranks."""
        self._transport.barrier()

    def all_reduce(self, array: Block, op: str = "sum") -> None:
        """Reduce `array` over the ranks, in place, by "sum", "avg", "prod", "min" or "max"."""
        backend = self._check_output("all_reduce", array)
        _check_op("all_reduce", op, array.dtype)
        self._transport.all_reduce(array, op, backend)

    def all_gather(self, output: Block, input: Block) -> None:
        """Fill ``output[k]`` with the `input` of rank k."""
        backend = self._check_output("all_gather", output, input, (self.world_size, *input.shape))
        output[self.rank] = input
        slots = {k: [output[k, ...]] for k in range(self.world_size)}
        self._transport.all_gather(slots, backend)

    def all_gather_to_list(self, outputs: Sequence[Block], input: Block) -> None:
        """Fill ``outputs[k]`` with the `input` of rank k."""
        if len(outputs) != self.world_size:
            raise ValueError(
                f"all_gather_to_list: need one output for each of {self.world_size} ranks, "
                f"got {len(outputs)}"
            )
        for output in outputs:
            backend = self._check_output("all_gather_to_list", output, input, input.shape)
        outputs[self.rank][...] = input
        self._transport.all_gather({k: [output] for k, output in enumerate(outputs)}, backend)

    def all_gather_objects(self, obj: Any) -> list[Any]:
        """The picklable `obj` of every rank, in rank order."""
        return self._transport.all_gather_objects(obj)

    def broadcast(self, array: Block, source_rank: int = 0) -> None:
        """Fill `array` on every rank from `source_rank`."""
        backend = self._check_output("broadcast", array)
        self._transport.broadcast([array], self._check_source(source_rank), backend)

    def broadcast_objects(self, objects: list[Any], source_rank: int = 0) -> list[Any]:
        """Replace the contents of the list `objects` with those on `source_rank`; return it."""
        objects[:] = self._transport.broadcast_object(objects, self._check_source(source_rank))
        return objects

    def broadcast_from_worker0(self, array: Block | None) -> Block:
        """A copy of rank 0's array. Other ranks pass None, and learn its shape and dtype."""
        mine = self._backend.adopt(array) if self.rank == 0 and array is not None else None
        header = None if mine is None else (mine.shape, mine.dtype)
        header = self._transport.broadcast_object(header, 0)
        if header is None:
            raise ValueError("broadcast_from_worker0: rank 0 must pass an array, not None")
        self._backend.check_dtype(header[1])
        result = self._backend.empty(*header) if mine is None else self._backend.copy(mine)
        self.broadcast(result)
        return result

    def reduce_scatter(self, output: Block, input: Block, op: str = "sum") -> None:
        """Fill `output` on rank k with ``input[k]`` reduced over the ranks."""
        self._check_leading_axis("reduce_scatter", input)
        backend = self._check_output("reduce_scatter", output, input, input.shape[1:])
        _check_op("reduce_scatter", op, input.dtype)
        parts = backend.empty(input.shape, input.dtype)
        self._transpose(parts, input, backend, "reduce_scatter")
        fold(op, parts, output)

    def all_to_all(self, output: Block, input: Block) -> None:
        """Fill ``output[k]`` on rank r with ``input[r]`` of rank k."""
        self._check_leading_axis("all_to_all", input)
        backend = self._check_output("all_to_all", output, input, input.shape)
        source = backend.copy(input) if backend.may_overlap(output, input) else input
        self._transpose(output, source, backend, "all_to_all")

    def _transpose(self, output: Block, input: Block, backend: Backend, name: str) -> None:
        peers = [peer for peer in range(self.world_size) if peer != self.rank]
        output[self.rank] = input[self.rank]
        sends, receives = ({k: [array[k, ...]] for k in peers} for array in (input, output))
        self._transport.all_to_all(sends, receives, backend, input.nbytes, name)

    def _check_source(self, rank: int) -> int:
        if not 0 <= operator.index(rank) < self.world_size:
            raise ValueError(f"source_rank {rank} is not one of the {self.world_size} ranks")
        return int(rank)

    def _check_leading_axis(self, name: str, input: Block) -> None:
        if input.shape[:1] != (self.world_size,):
            raise ValueError(
                f"{name}: the input needs a leading axis of world_size {self.world_size}, "
                f"but has shape {input.shape}"
            )

    def _check_output(
        self, name: str, output: Block, input: Block = None, shape: tuple[int, ...] = ()
    ) -> Backend:
        """Check an array that is to be written, and return its backend."""
        on_device = is_device_array(output) and hasattr(output, "flags")
        if not on_device and not isinstance(output, HOST.xp.ndarray):
            raise ValueError(
                f"{name}: the output must be a plain array, not {type(output).__name__}"
            )
        if not output.flags.c_contiguous or not getattr(output.flags, "writeable", True):
            raise ValueError(f"{name}: the output must be C-contiguous and writeable")
        if input is not None and (output.shape, output.dtype) != (shape, input.dtype):
            raise ValueError(
                f"{name}: the output must have shape {shape} and dtype {input.dtype}, "
                f"not {output.shape} and {output.dtype}"
            )
        backend = open_backend("cuda", self._transport) if on_device else HOST
        backend.check_dtype(output.dtype)
        return backend


class MPICollective(Collective):
    """The ranks of an mpi4py communicator (default: all). Constructing it is collective.

    Parameters
    ----------
    comm : mpi4py.MPI.Comm, optional
        The ranks; by default all.
    device : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> group = da.MPICollective()
    >>> group.all_gather_objects(group.rank) == list(range(group.world_size))
    True
    """

    def __init__(self, comm: Any = None, *, device: str | None = None) -> None:
        transport = transport_of(comm)
        if transport.comm is None:
            raise DistArrayError("MPICollective needs an MPI library; FakeCollective needs none")
        super().__init__(transport, open_backend(device or config.device, transport))


class FakeCollective(Collective):
    """One rank, and no MPI.

    Parameters
    ----------
    rank, world_size : int
        They must be 0 and 1.
    device_type : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> da.FakeCollective().all_gather_objects("alone")
    ['alone']
    """

    def __init__(self, rank: int = 0, world_size: int = 1, device_type: str | None = None) -> None:
        if (rank, world_size) != (0, 1):
            raise ValueError(
                f"FakeCollective is rank 0 of 1 and cannot be rank {rank} of {world_size}; "
                "start several ranks with mpirun and use MPICollective"
            )
        super().__init__(solitary(), open_backend(device_type or config.device, solitary()))

    def _among(self, ranks: Sequence[int]) -> Collective:
        return self


def collective_on(transport: Transport, backend: Backend) -> Collective:
    """The public face of an existing transport."""
    collective = object.__new__(FakeCollective if transport.comm is None else MPICollective)
    Collective.__init__(collective, transport, backend)
    return collective
