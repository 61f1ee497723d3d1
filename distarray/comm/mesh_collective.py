"""A collective over a data-parallel by tensor-parallel mesh, and the choice among collectives."""

from typing import Any

from distarray.comm.collective import Collective, FakeCollective, MPICollective
from distarray.comm.groups import transport_of
from distarray.comm.mesh import DeviceMesh
from distarray.errors import MeshError


class MeshCollective(Collective):
    """Ranks as a ("dp", "tp") mesh. Constructing it is collective.

    Parameters
    ----------
    tp_size : int
        The number of ranks along "tp". It must divide the number of ranks.
    comm : mpi4py.MPI.Comm, optional
        The ranks; by default all.
    device : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> da.MeshCollective(tp_size=1).mesh.names
    ('dp', 'tp')
    """

    def __init__(self, tp_size: int = 1, *, comm: Any = None, device: str | None = None) -> None:
        ranks = transport_of(comm).size
        if tp_size < 1 or ranks % tp_size:
            raise MeshError(f"tp_size {tp_size} does not divide the {ranks} ranks")
        self._mesh = DeviceMesh((-1, tp_size), ("dp", "tp"), comm=comm, device=device)
        super().__init__(self._mesh._transport, self._mesh._backend)

    @property
    def mesh(self) -> DeviceMesh:
        """The whole mesh."""
        return self._mesh

    @property
    def dp_mesh(self) -> DeviceMesh | None:
        """The sub-mesh along "dp", or None if it has one rank."""
        return self._mesh["dp"] if self._mesh.shape[0] > 1 else None

    @property
    def tp_mesh(self) -> DeviceMesh | None:
        """The sub-mesh along "tp", or None if it has one rank."""
        return self._mesh["tp"] if self._mesh.shape[1] > 1 else None

    @property
    def dp_world(self) -> Collective:
        """The ranks along "dp"."""
        return self._mesh["dp"].collective

    @property
    def tp_world(self) -> Collective:
        """The ranks along "tp"."""
        return self._mesh["tp"].collective


def build_collective(tp_size: int = 1, device: str | None = None) -> Collective:
    """The collective that suits the job. Collective.

    That is a `MeshCollective` if `tp_size` is above 1, else an `MPICollective` for several ranks
    and a `FakeCollective` for one.

    Parameters
    ----------
    tp_size : int
        The number of ranks in each tensor-parallel group.
    device : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> da.build_collective().world_size == da.default_mesh().size
    True
    """
    if tp_size != 1:
        return MeshCollective(tp_size, device=device)
    if transport_of().size == 1:
        return FakeCollective(device_type=device)
    return MPICollective(device=device)
