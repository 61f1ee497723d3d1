"""Device meshes: ranks arranged in a grid with named dimensions."""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from math import prod
from typing import Any, Self, TypeVar

from distarray.backends.host import HOST, Backend
from distarray.comm.agreement import from_root
from distarray.comm.collective import Collective, collective_on
from distarray.comm.devices import open_backend
from distarray.comm.groups import solitary, subgroup, transport_of
from distarray.comm.transport import Transport
from distarray.errors import MeshError
from distarray.layout.boxes import Shape
from distarray.layout.grid import Dims, coordinate_of, group_ranks
from distarray.layout.lattice import lattice_of
from distarray.settings import config
from distarray.supervision.solo import alone

T = TypeVar("T")


class DeviceMesh:
    """Ranks laid out row-major in a grid.

    Constructing a mesh is collective. Meshes are equal when their ranks, shape, names and device
    are. ``with mesh:`` makes it the default mesh, and ``mesh[name]`` is a sub-mesh.

    Parameters
    ----------
    shape : int or sequence of int, optional
        The number of ranks along each dimension, of which one may be -1. By default there is one
        dimension.
    names : sequence of str, optional
        A name for each dimension.
    comm : mpi4py.MPI.Comm, optional
        The ranks; by default all.
    device : str, optional
        "cpu" or "cuda"; by default ``config.device``.

    Examples
    --------
    >>> mesh = da.DeviceMesh((-1, 1), ("dp", "tp"))
    >>> mesh["tp"].size
    1
    >>> x = da.zeros((4, 4), mesh=mesh, placements=[da.Shard(0), da.Replicate()])
    """

    _transport: Transport
    _backend: Backend
    _shape: Shape
    _names: tuple[str, ...] | None
    _rank: int
    _parent: "tuple[DeviceMesh, Dims] | None"
    """For a sub-mesh: the outermost mesh, and which of its dimensions these are."""
    _groups: dict[Dims, Transport]

    def __new__(
        cls,
        shape: int | Sequence[int] | None = None,
        names: str | Sequence[str] | None = None,
        *,
        comm: Any = None,
        device: str | None = None,
    ) -> "DeviceMesh":
        transport = transport_of(comm, device)
        names = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        fitted = _fit_shape(shape, transport.size)
        if names is not None:
            named = all(isinstance(name, str) for name in names)
            if not named or not len(set(names)) == len(names) == len(fitted):
                raise MeshError(f"a mesh of shape {fitted} needs a name per dimension, not {names}")
        backend = open_backend(device or config.device, transport)
        return _mesh(transport, fitted, names, backend, None)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of ranks along each dimension."""
        return tuple(self._shape)

    @property
    def names(self) -> tuple[str, ...] | None:
        """The name of each dimension, if they were given."""
        return self._names

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._transport.size

    @property
    def rank(self) -> int:
        """This rank's number within the mesh."""
        return self._rank

    @property
    def coordinate(self) -> tuple[int, ...]:
        """This rank's position along each dimension."""
        return coordinate_of(self._shape, self._rank)

    @property
    def device(self) -> str:
        """Where blocks on this mesh live."""
        return self._backend.device

    @property
    def parent(self) -> "DeviceMesh | None":
        """For a sub-mesh, the outermost mesh that it was taken from."""
        return self._parent[0] if self._parent else None

    @property
    def collective(self) -> Collective:
        """Collectives on plain arrays among the mesh's ranks."""
        return collective_on(self._transport, self._backend)

    def __getitem__(self, key: str | int | tuple[str | int, ...]) -> "DeviceMesh":
        """The sub-mesh through this rank along the given dimensions. Not collective."""
        dims = tuple(map(self._dim, key if isinstance(key, tuple) else (key,)))
        if not dims or list(dims) != sorted(set(dims)):
            raise MeshError(f"name each dimension once, in the order of {self!r}, not {key!r}")
        if len(dims) == self.ndim:
            return self
        shape = tuple([self._shape[dim] for dim in dims])
        names = self._names and tuple([self._names[dim] for dim in dims])
        top, outer = self._parent or (self, tuple(range(self.ndim)))
        parent = top, tuple([outer[dim] for dim in dims])
        return _mesh(self._group(dims), shape, names, self._backend, parent)

    def _dim(self, key: str | int) -> int:
        if self._names and isinstance(key, str) and key in self._names:
            return self._names.index(key)
        if isinstance(key, int) and -self.ndim <= key < self.ndim:
            return key % self.ndim
        raise _UnknownDimension(f"{self!r} has no dimension {key!r}")

    def _group(self, dims: Dims) -> Transport:
        """The transport among the ranks that differ from this one along `dims` alone."""
        group = self._groups.get(dims)
        if group is None:
            ranks = group_ranks(self._shape, dims, self._rank)
            group = self._groups[dims] = subgroup(self._transport, ranks)
        return group

    def _arranged(self, shape: Shape) -> "DeviceMesh":
        """These ranks in `shape`, which is their line or their lattice. Collective if it is new."""
        if shape == self._shape:
            return self
        return _mesh(self._transport, shape, None, self._backend, None)

    def _on(self, device: str | None) -> "DeviceMesh":
        """This mesh with its blocks on `device`."""
        if device is None or device == self._backend.device:
            return self
        return self._with(open_backend(device, self._transport))

    def _with(self, backend: Backend) -> "DeviceMesh":
        parent = self._parent and (self._parent[0]._with(backend), self._parent[1])
        return _mesh(self._transport, self._shape, self._names, backend, parent)

    def _alone(self) -> "DeviceMesh":
        """A mesh of this rank alone, on the same device. Local."""
        return _mesh(solitary(), (1,), None, self._backend, None)

    def _key(self) -> tuple[Any, ...]:
        return self._transport, self._shape, self._names, self._backend, self._parent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        names = f", names={self._names}" if self._names else ""
        device = f", device={self.device!r}" if self.device != "cpu" else ""
        return f"DeviceMesh({self._shape}{names}{device})"


class _UnknownDimension(MeshError, KeyError, IndexError):
    __str__ = Exception.__str__


@lru_cache(256)
def _mesh(
    transport: Transport,
    shape: Shape,
    names: tuple[str, ...] | None,
    backend: Backend,
    parent: tuple[DeviceMesh, Dims] | None,
) -> DeviceMesh:
    """Equal meshes are mostly one object, which lets the hot paths test identity."""
    mesh = object.__new__(DeviceMesh)
    mesh._transport, mesh._backend, mesh._rank = transport, backend, transport.rank
    mesh._shape, mesh._names, mesh._parent, mesh._groups = shape, names, parent, {}
    # Made now, while all ranks are here, so that `mesh["tp"]` is safe on one rank alone.
    for chosen in range(1, 1 << len(shape)):
        mesh._group(tuple([dim for dim in range(len(shape)) if chosen >> dim & 1]))
    return mesh


def _fit_shape(shape: Any, ranks: int) -> Shape:
    if shape is None:
        return (ranks,)
    given = tuple(map(operator.index, shape if hasattr(shape, "__iter__") else (shape,)))
    known = prod([n for n in given if n != -1])
    fitted = tuple([ranks // known if n == -1 and known > 0 else n for n in given])
    if not given or given.count(-1) > 1 or min(fitted) < 1 or prod(fitted) != ranks:
        raise MeshError(
            f"a mesh of shape {given} does not fit {ranks} ranks: its sizes, of which one may be "
            "-1, must multiply to the number of ranks (mpirun -n)"
        )
    return fitted


_entered: ContextVar[tuple[DeviceMesh, ...]] = ContextVar("meshes", default=())
_worlds: dict[str, DeviceMesh] = {}


def default_mesh() -> DeviceMesh:
    """The mesh of the innermost ``with mesh:``, else all ranks in one dimension.

    The first call outside any ``with`` starts MPI and is collective.

    Examples
    --------
    >>> with da.DeviceMesh(names=["rows"]):
    ...     da.default_mesh().names
    ('rows',)
    """
    if entered := _entered.get():
        return entered[-1]
    if config.device not in _worlds:
        _worlds[config.device] = DeviceMesh()
        unpinned(_worlds[config.device])  # Now, so that making an array never communicates.
    return _worlds[config.device]


def resolve_mesh(mesh: DeviceMesh | None, device: str | None = None) -> DeviceMesh:
    """What a user's ``mesh=`` and ``device=`` arguments mean."""
    if mesh is not None and not isinstance(mesh, DeviceMesh):
        raise TypeError(f"mesh must be a DeviceMesh, not {mesh!r}; placements come after the mesh")
    return (default_mesh() if mesh is None else mesh)._on(device)


def unpinned(mesh: DeviceMesh) -> DeviceMesh:
    """For a new array whose `mesh` nobody asked for: the lattice of all ranks, if that is theirs.

    On it, `resolve_layout` chooses between blocks and the line's slabs.
    """
    world, lattice = _worlds.get(config.device), lattice_of(mesh.size)
    if lattice is None or world is None or _entered.get() or mesh != world._with(mesh._backend):
        return mesh
    return mesh._arranged(lattice)


def check_rank(rank: Any, mesh: DeviceMesh, role: str) -> int:
    """`rank`, which must be one of the mesh's."""
    if not 0 <= operator.index(rank) < mesh.size:
        raise MeshError(f"{role} {rank} is not one of the {mesh.size} ranks of {mesh!r}")
    return int(rank)


def on_root(func: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run ``func(*args)`` on rank 0 of the default mesh; all ranks get its result or exception.

    Collective. The result is pickled. `func` itself must do nothing collective; the arrays that it
    makes or draws are plain.

    Parameters
    ----------
    func : callable
        What to run.
    *args, **kwargs
        Its arguments.

    Examples
    --------
    >>> import time
    >>> start = da.on_root(time.time)  # The same on all ranks.
    """

    def run() -> T:
        with alone("on_root", HOST.xp, ()):
            return func(*args, **kwargs)

    return from_root(default_mesh()._transport, run)
