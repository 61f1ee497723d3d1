"""The distributed array."""

import sys
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distarray.arrays import display, local_blocks, validation
from distarray.arrays.bindings import Roles
from distarray.arrays.checking import checked, checked_door
from distarray.arrays.dispatch import call_ufunc, dispatch, is_foreign
from distarray.arrays.methods import Methods
from distarray.arrays.nests import find_arrays, map_nested
from distarray.arrays.operators import Operators
from distarray.arrays.registry import CREATORS, routine_for
from distarray.arrays.replay import Door
from distarray.arrays.scalars import ScalarProtocols
from distarray.arrays.shuffling import guard_numpy_shuffles
from distarray.arrays.signatures import Signatures
from distarray.arrays.specs import ShardingSpec, ShardMetadata, resolve_layout, shards_of, spec_of
from distarray.arrays.striding import AS_STRIDED, strided_copy
from distarray.arrays.tracing import MAKE_ALIKE, called_by_program, recorder
from distarray.backends.host import HOST, Block, is_device_array
from distarray.comm.mesh import DeviceMesh, check_rank, resolve_mesh
from distarray.errors import LayoutError, StaleViewError, UnsupportedError
from distarray.graph.links import Link, tree_of
from distarray.graph.loans import lend_all
from distarray.graph.sharded import assemble, blocks_of, replicate
from distarray.layout.boxes import extents, slices, volume
from distarray.layout.grid import owned_layout, replicated_layout
from distarray.layout.placements import Owner, Placement
from distarray.layout.strides import explicit
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.meshes import move
from distarray.primitives.movement.redistribution import redistribute, replicated
from distarray.supervision.solo import solo


class DistArray(Signatures, Operators, Methods, ScalarProtocols):
    """An array spread over the ranks of a mesh, which NumPy's functions accept.

    Make one with `distribute`, `from_local` or a creation function such as ``distarray.zeros``.
    Metadata, ``repr``, `to_local` and anything on replicated arrays are local. All else is
    collective: every rank of the mesh must make the call.

    Parameters
    ----------
    shape, dtype, buffer, offset, strides, order
        As for ``numpy.ndarray``, which makes an uninitialised array. Prefer `empty`.

    Examples
    --------
    >>> x = da.arange(6.0).reshape(3, 2)
    >>> float(np.sum(x * x))
    55.0
    >>> x[1:].to_numpy()
    array([[2., 3.],
           [4., 5.]])
    """

    __hash__ = ScalarProtocols.__hash__

    def __new__(
        cls,
        shape: Any = None,
        dtype: Any = None,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        """As ``numpy.ndarray``: `empty`, or with a `buffer` as `frombuffer`."""
        lengths = shape if isinstance(shape, (tuple, list)) else [shape]
        if not all([hasattr(n, "__index__") and not np.ndim(n) for n in lengths]):
            raise TypeError("make a DistArray with distribute(), DistArray.from_local() or empty()")
        if buffer is None and strides is None:
            return CREATORS["empty"](shape, dtype, order)
        if isinstance(buffer, DistArray):
            raise UnsupportedError("a DistArray is no buffer; use its view() and reshape()")
        plain = np.ndarray(shape, dtype, buffer, offset, strides, order)
        return plain if solo.get() else replicate(DistArray, resolve_mesh(None), plain)

    @staticmethod
    def from_local(
        block: Any, mesh: DeviceMesh | None = None, placements: Any = None, *, shape: Any = None
    ) -> "DistArray":
        """The array of which `block` is this rank's part. It shares the block's memory.

        Without `shape` this is one small all-gather; blocks may be uneven, and a rank with nothing
        may pass None. With `shape` nothing is sent, so the block must fit the default split or the
        spec, and a misfit raises on that rank alone.

        Parameters
        ----------
        block : array or None
            This rank's part.
        mesh : DeviceMesh, optional
            The ranks that hold the result; by default `default_mesh`.
        placements : sequence of placements, or a spec, optional
            One for each mesh dimension. By default each shards an axis.
        shape : tuple of int, optional
            The global shape.

        Examples
        --------
        >>> x = da.DistArray.from_local(np.ones((2, 3)), placements=[da.Shard(0)])
        >>> x.shape == (2 * x.mesh.size, 3)
        True
        """
        mesh = resolve_mesh(mesh, "cuda" if mesh is None and is_device_array(block) else None)
        return local_blocks.from_local(DistArray, block, mesh, placements, shape)

    @staticmethod
    def from_local_shards(
        blocks: Sequence[Any],
        spec: Any,
        shape: Any,
        mesh: DeviceMesh | None = None,
        *,
        dtype: Any = None,
    ) -> "DistArray":
        """The array whose boxes on this rank, in the order of `spec`, are `blocks`. No copy.

        Nothing is sent, unless some rank holds nothing and so has to be told the dtype. To avoid
        that, give `dtype` on all ranks.

        Parameters
        ----------
        blocks : sequence of arrays
            This rank's parts.
        spec : ShardingSpec
            The boxes of all ranks.
        shape : tuple of int
            The global shape.
        mesh : DeviceMesh, optional
            The ranks that hold the result; by default `default_mesh`.
        dtype : dtype, optional
            That of the blocks.

        Examples
        --------
        >>> x = da.arange(6)
        >>> doubled = [2 * block for block in x.local_shards()]
        >>> da.DistArray.from_local_shards(doubled, x.spec, x.shape).tolist()
        [0, 2, 4, 6, 8, 10]
        """
        mesh = resolve_mesh(mesh)
        return local_blocks.from_local_shards(DistArray, blocks, spec, shape, mesh, dtype)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of the global array, counting replicas once."""
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides that NumPy's own array would have. No block need have them."""
        return tuple([step * self.itemsize for step in explicit(self.shape, self._strides)])

    @property
    def base(self) -> "DistArray | None":
        """The array whose blocks this one views, if any."""
        return self._base

    @property
    def mesh(self) -> DeviceMesh:
        """The ranks that hold the array."""
        return self._mesh

    @property
    def device(self) -> str:
        """Where the blocks live."""
        return self._mesh.device

    @property
    def placements(self) -> tuple[Placement, ...] | None:
        """What each mesh dimension does; None for boxes that form no grid."""
        return self._layout.placements

    @property
    def spec(self) -> ShardingSpec:
        """A spec that reproduces this layout exactly, which `placements` may not."""
        return spec_of(self._layout)

    @property
    def shards(self) -> list[ShardMetadata]:
        """Every rank's boxes, by rank and then in the order of `local_shards`."""
        return shards_of(self._layout)

    def _own_box(self, asked: str) -> Any:
        boxes = self._layout.boxes(self._mesh._rank)
        if len(boxes) > 1:
            raise LayoutError(
                f"{asked}: rank {self._mesh._rank} holds {len(boxes)} blocks of this array; "
                "use local_shards() and shards, or redistribute it"
            )
        return boxes[0] if boxes else ((0, 0),) * max(self.ndim, 1)

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The shape of this rank's block."""
        return extents(self._own_box("local_shape"))

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """The index that cuts this rank's block out of the global array."""
        return slices(self._own_box("local_slices"))

    @property
    def local_nbytes(self) -> int:
        """The bytes of this rank's blocks."""
        return sum(map(volume, self._layout.boxes(self._mesh._rank))) * self.itemsize

    def local_shards(self) -> list[Block]:
        """This rank's blocks, not copied, in the order of its entries in `shards`. Local.

        Examples
        --------
        >>> x = da.zeros(4, int)
        >>> for block in x.local_shards():
        ...     block += 1
        >>> x.tolist()
        [1, 1, 1, 1]
        """
        if isinstance(link := self._storage.pending, Link) and (delay := link.delay()):
            raise StaleViewError(f"this array's blocks are {delay}; call wait() on all ranks first")
        return lend_all(self)

    def to_local(self) -> Block:
        """This rank's block, not copied; empty if it holds nothing. Local.

        Examples
        --------
        >>> x = da.zeros((6, 2))
        >>> x.to_local().shape == x.local_shape
        True
        """
        shape, blocks = self.local_shape, self.local_shards()
        return blocks[0] if blocks else self._mesh._backend.empty(shape, self.dtype)

    @checked
    def to_numpy(self, root: int | None = None) -> Any:
        """A copy of the whole array in host memory: on every rank, or on `root` and None elsewhere.

        Collective unless the array is replicated. No limit applies.

        Parameters
        ----------
        root : int, optional
            The one rank that gets the array.

        Examples
        --------
        >>> da.arange(3).to_numpy()
        array([0, 1, 2])
        """
        mesh = self._mesh
        if root is None:
            layout = replicated_layout(mesh._shape, self.shape)
        else:
            layout = owned_layout(mesh._shape, self.shape, check_rank(root, mesh, "root"))
        whole = redistribute(self, layout)
        return mesh._backend.to_host(whole._block) if root in (None, mesh._rank) else None

    @checked
    def redistribute(
        self, placements: Any, *, mesh: DeviceMesh | None = None, async_op: bool = False
    ) -> "DistArray":
        """A copy with other placements or another spec, perhaps on another mesh. Collective.

        With `async_op` the transfer only starts, from a snapshot, and completes when the result is
        first used or `wait` is called.

        Parameters
        ----------
        placements : sequence of placements, or a spec
            One for each mesh dimension; None for the default layout.
        mesh : DeviceMesh, optional
            By default the array's own.
        async_op : bool
            Whether to return before the data has arrived.

        Examples
        --------
        >>> da.ones((4, 4)).redistribute([da.Shard(1)]).placements == (da.Shard(1),)
        True
        """
        mesh = self._mesh if mesh is None else resolve_mesh(mesh)
        layout = resolve_layout(placements, self.shape, mesh)
        result = move(self.to_device(mesh.device), mesh, layout, wait=not async_op)
        result._scalar = self._scalar
        return result

    def wait(self) -> "DistArray":
        """Finish what the blocks wait for, and return the array.

        That may be deferred work, a transfer in flight, or a write to a reshape of the array. For
        the last it is collective.

        Examples
        --------
        >>> moving = da.ones((4, 4)).redistribute([da.Shard(1)], async_op=True)
        >>> block = moving.wait().to_local()
        """
        blocks_of(self)
        return self

    @checked
    def rebalance(self) -> "DistArray":
        """A copy whose sharded axes are split evenly again. Collective.

        Examples
        --------
        >>> x = da.arange(100)
        >>> small = x[x < 12].rebalance()
        >>> small.local_shape == da.empty(12).local_shape
        True
        """
        placements = self.placements
        if placements is None or any(isinstance(p, Owner) for p in placements):
            return self.redistribute(None)
        return self.redistribute(placements)

    def to_device(self, device: str, /, *, stream: Any = None) -> "DistArray":
        """The array with its blocks on `device`: itself if they are there. Sends nothing."""
        mesh = self._mesh._on(device)
        if mesh is self._mesh:
            return self
        hosted = map(self._mesh._backend.to_host, blocks_of(self))
        result = assemble(
            DistArray, mesh, self._layout, list(map(mesh._backend.adopt, hosted)), self.dtype
        )
        result._scalar, result._strides = self._scalar, self._strides
        return result

    def validate(self) -> None:
        """Raise `ValueError` on every rank if replicas differ. Collective; sends only digests.

        Examples
        --------
        >>> da.ones(4, placements=[da.Replicate()]).validate()
        """
        validation.validate(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        backend = self._mesh._backend
        if self._layout.replicated:
            if copy is False and backend is not HOST:
                raise ValueError("an array on a GPU cannot become a NumPy array without a copy")
            whole = backend.to_host(self._block)
            if self._scalar and copy is None:
                return np.array(whole, dtype)
            converted = np.array(whole, dtype, copy=copy)
            if backend is HOST and tree_of(self) is None:
                return converted
        elif copy is False:
            raise ValueError("a sharded array cannot become a NumPy array without a copy")
        elif (caller := sys._getframe(1)).f_code is AS_STRIDED:
            return strided_copy(self, caller)
        else:
            check_gather(self.nbytes, "converting a DistArray to a NumPy array")
            # In NumPy's memory order, or asking for that order would give a writable copy.
            whole = self.T.to_numpy().T if self.flags.fnc else self.to_numpy()
            converted = np.asarray(whole, dtype)
        if copy or converted.dtype != whole.dtype:
            return converted
        # NumPy would have shared the memory, so a write has to fail rather than get lost.
        shown = converted.view()
        shown.flags.writeable = False
        return shown

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and (not kwargs or _is_simple_out(kwargs)):
            place = 0 if inputs[0] is self else 1 if inputs[-1] is self else None
            if enter := _door_of(ufunc, place, bool(kwargs)):
                given = inputs[::-1] if place else inputs
                result = enter(*given, *kwargs["out"]) if kwargs else enter(*given)
                if result is not None:
                    return result
        if any(map(is_foreign, (*inputs, *kwargs.get("out", ())))):
            return NotImplemented
        targets = inputs[:1] if method == "at" else kwargs.get("out", ())
        if self._mesh._backend is not HOST and np.ndarray in map(type, targets):
            inputs = map_nested(_on_host, inputs)
            kwargs = {name: _on_host(value) for name, value in kwargs.items()}
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if len(types) > 1 and not all(map(_is_known_array, types)):
            return NotImplemented
        if function in MAKE_ALIKE and (record := recorder.get()) and called_by_program():
            return record(function, args, kwargs, True)
        if (args and args[0] is self) or find_arrays(kwargs.values(), find_arrays(args, [])):
            return dispatch(function, function, args, kwargs)
        opened = [list(arg) if _hides_arrays(arg) else arg for arg in args]
        if find_arrays(opened, []):
            return dispatch(function, function, opened, kwargs)
        with self._mesh:  # This array is the `like=` argument of a creation function.
            if routine := routine_for(function):
                return routine.function(*args, **kwargs)
            return replicate(DistArray, self._mesh, function(*args, **kwargs))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version != np.__array_api_version__:
            np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return sys.modules["distarray"]

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Export a replicated array's block; any other is gathered, as by ``np.asarray``."""
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        if self._layout.replicated:
            return self._block.__dlpack__(copy=copy, **options)
        if copy is False:
            raise BufferError("a sharded array cannot be exported without a copy; see to_local()")
        check_gather(self.nbytes, "exporting a DistArray through DLPack")
        whole = replicated(self)._block
        if copy is None and self._mesh._backend is HOST and (max_version or (0,))[0] >= 1:
            HOST.freeze(whole)  # Earlier versions of DLPack cannot say that it is read-only.
            return whole.__dlpack__(**options)
        return whole.__dlpack__(copy=True, **options)

    def __dlpack_device__(self) -> Any:
        return self._mesh._backend.empty((0,), np.dtype(bool)).__dlpack_device__()

    def __reduce__(self) -> Any:
        if not self._layout.replicated:
            raise UnsupportedError(
                "a sharded array cannot be pickled, as this rank has only part of it; "
                "use to_numpy(), to_local() or distarray.save"
            )
        return self._mesh._backend.to_host(self._block)[() if self._scalar else ...].__reduce__()

    def __repr__(self) -> str:
        return display.as_text(self)

    def __str__(self) -> str:
        return display.as_text(self, str)


guard_numpy_shuffles()


def _is_simple_out(kwargs: dict[str, Any]) -> bool:
    out = kwargs["out"][0] if len(kwargs) == 1 and "out" in kwargs else None
    return type(out) is DistArray and not out._scalar


@lru_cache(1024)
def _door_of(ufunc: np.ufunc, place: int | None, has_out: bool) -> Door | None:
    """For calls whose first distributed operand is at `place`, if there is a door for them."""
    if place is None or ufunc.nout > 1 or ufunc.nin > 2 or ufunc.signature:
        return None
    if ufunc.nin == 1:
        return checked_door(ufunc, Roles.ASSIGNING if has_out else Roles.UNARY)
    both = (Roles.INTO, Roles.REFLECTED_INTO) if has_out else (Roles.FORWARD, Roles.REFLECTED)
    return checked_door(ufunc, both[place])


def _is_known_array(kind: type) -> bool:
    return issubclass(kind, (DistArray, np.ndarray)) or hasattr(kind, "__cuda_array_interface__")


def _on_host(value: Any) -> Any:
    return value.to_device("cpu") if isinstance(value, DistArray) else value


def _hides_arrays(argument: Any) -> bool:
    """Whether `argument` is some other container of distributed arrays, such as a deque."""
    opaque = (str, bytes, range, np.ndarray)
    container = isinstance(argument, Collection) and not isinstance(argument, opaque)
    return container and bool(find_arrays(argument, []))
