"""Backends: where blocks live, and the array library that computes on them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from distarray.backends import loops, searching
from distarray.backends.awareness import Support
from distarray.backends.buffers import allocate
from distarray.backends.folds import WINDOW, Fold, fold_window
from distarray.backends.insides import data_address
from distarray.backends.llvm.launching import Launch, compiled, plan_launch
from distarray.backends.llvm.machine import is_available
from distarray.backends.programs import Program, Report
from distarray.backends.tiles import run_tiles, run_windows, stored_terms
from distarray.errors import UnsupportedError
from distarray.settings import config

Block: TypeAlias = Any
"""A rank's data: an array of its backend's library."""

DType: TypeAlias = np.dtype[Any]

_DLPACK_HOST = 1


class Backend:
    """NumPy blocks in host memory."""

    device = "cpu"
    xp: Any = np
    """The namespace that kernels call; it has NumPy's functions and keywords."""
    tile_elements = 1 << 16
    """How many elements to work on at a time for temporaries to stay in cache."""
    chain_elements = 1 << 14
    """The same for a chain of operations, which has several temporaries at once."""
    fold_elements = WINDOW
    """The same for a reduction."""
    batch_bytes = 1 << 16
    """Less than this is not worth a batch, or a round of messages, of its own."""
    support = Support(True, "blocks are in host memory")
    """Whether MPI gets the blocks' own memory."""
    direct_groups: Sequence[frozenset[int]] = ()
    """Sets of ranks that have learnt together that the MPI of each is CUDA-aware."""

    def describe(self) -> str:
        """The device, for people."""
        return self.device

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Block:
        """An uninitialised C-ordered block."""
        return allocate(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Block:
        """A C-ordered block of zeros."""
        return allocate(shape, dtype, True) if self.xp is np else self.xp.zeros(shape, dtype)

    def empty_in_order(
        self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None
    ) -> Block:
        """An uninitialised block whose axes vary, from slowest to fastest, in `order`."""
        if order is None:
            return self.empty(shape, dtype)
        block = self.empty(tuple([shape[axis] for axis in order]), dtype)
        return block.transpose(sorted(range(len(order)), key=order.__getitem__))

    def copy(self, block: Block, dtype: DType | None = None) -> Block:
        """A C-ordered copy of `block`, cast to `dtype`."""
        result = self.empty(block.shape, block.dtype if dtype is None else dtype)
        loops.copy(result, block)
        return result

    adopt: Callable[[Any], Block] = staticmethod(np.asarray)
    """A plain array or scalar as a block, without a copy if it is on this device."""

    def to_host(self, block: Block) -> Any:
        """`block` as a NumPy array, without a copy if it is one."""
        return block

    def kernel(
        self, ufunc: np.ufunc, keywords: dict[str, Any], *, masked: bool = False
    ) -> Callable[..., Any]:
        """`ufunc` on blocks, with `keywords`. If `masked`, one more operand is its ``where=``."""
        if masked:
            return lambda *args, out=None: ufunc(
                *args[:-1], where=args[-1], out=out or (None,) * ufunc.nout, **keywords
            )
        return partial(ufunc, **keywords) if keywords else ufunc

    def run_program(
        self,
        program: Program,
        inputs: Sequence[Any],
        outputs: Sequence[Block],
        order: tuple[int, ...],
        report: Report | None,
        fold: Fold | None = None,
    ) -> Launch | None:
        """Fill `outputs`, whose axes vary in `order`, from `inputs` that broadcast to them.

        With a `report`, floating-point errors go there instead of to ``np.errstate``. If
        machine code did the work, it is returned, to be started again on operands like these.
        With a `fold`, the program's last results are its terms, and their outputs its partials.
        """
        by_numpy = partial(run_tiles, self, program, report=report)
        operands, planned = (*inputs, *outputs), None
        if report and config.compile and not (fold and stored_terms(program, inputs, fold)):
            planned = plan_launch(program, operands, order, fold)
        launch = planned and compiled(planned)
        if launch is None:
            if fold is None:
                by_numpy(inputs, outputs, order)
            else:  # If no loop can end in this fold, one may still fill its windows.
                fill = by_numpy if planned else partial(self.run_program, program, report=report)
                run_windows(self, program, fill, inputs, outputs, fold)
            return None
        launch.finish(launch.start(operands), inputs, outputs, by_numpy)
        return None if launch.is_stopgap else launch

    def fold_window(self, fold: Fold, terms: Sequence[Block], partials: Block) -> None:
        """Reduce windows that have been filled, just as a program that ends in `fold` would."""
        fold_window(fold, terms, partials)

    def fuses(self) -> bool:
        """Whether a program that recurs becomes one loop, in which ``where`` costs little."""
        return config.compile and is_available()

    def reduce(
        self, ufunc: np.ufunc, block: Block, axes: tuple[int, ...], **keywords: Any
    ) -> Block:
        """``ufunc.reduce`` on a block."""
        return ufunc.reduce(block, axes, **keywords)

    def extreme(
        self, name: str, values: Block, axes: tuple[int, ...], positions: Block = None
    ) -> Sequence[Block]:
        """What "argmax" or "argmin" finds along one axis or all, and where. `axes` keep length 1.

        Given their `positions`, the first of equal values is the one with the lowest. Along one
        axis those must ascend.
        """
        xp, shape = self.xp, [1 if k in axes else n for k, n in enumerate(values.shape)]
        if len(axes) == 1:
            found = searching.find_extreme(name, values, axes[0])
            value = searching.pick(values, found, axes[0])
            return value, found if positions is None else searching.pick(positions, found, axes[0])
        values = values.reshape(-1)
        if positions is not None:
            order = xp.argsort(positions, None)
            values, positions = values[order], positions.reshape(-1)[order]
        found = getattr(xp, name)(values, keepdims=True)
        results = values[found], found if positions is None else positions[found]
        return [each.reshape(shape) for each in results]

    def reshape_view(self, block: Block, shape: tuple[int, ...]) -> Block:
        """`block` in `shape`; `ValueError` if that takes a copy."""
        return block.reshape(shape, copy=False)

    def freeze(self, block: Block, frozen: bool = True) -> None:
        """Make `block` refuse writes, or accept them again."""
        block.flags.writeable = not frozen

    address: Callable[[Block], int] = staticmethod(data_address)
    """Where the first element of a block lies."""

    def root(self, block: Block) -> object:
        """The object that owns the memory of `block`, which may be a buffer that is no array."""
        while (base := getattr(block, "base", None)) is not None:
            block = base
        return block

    def alias(self, block: Block, writeable: bool) -> Block:
        """The elements of `block` as an array for the program. See `witness`."""
        return np.lib.stride_tricks.as_strided(block, writeable=writeable)

    def witness(self, alias: Block) -> object:
        """What lives for just as long as an `alias` or any view of it does."""
        return alias

    def locate(self, block: Block) -> tuple[int, int]:
        """What identifies the allocation of `block`, and its address."""
        return id(self.root(block)), self.address(block)

    def overlaps(self, a: Block, b: Block) -> bool:
        """As `may_overlap`, but it also tells interleaved blocks apart if that is easy."""
        return bool(np.may_share_memory(a, b, max_work=1000))  # type: ignore[arg-type]

    def may_overlap(self, a: Block, b: Block) -> bool:
        """False if the blocks certainly share no memory."""
        return bool(self.xp.may_share_memory(a, b))

    def any_overlap(self, these: Sequence[Block], those: Sequence[Block]) -> bool:
        """False if none of `these` shares memory with any of `those`."""
        if len(these) == len(those) == 1:
            return self.may_overlap(these[0], those[0])
        sides = enumerate((these, those))
        spans = [(self.bounds(b), side) for side, blocks in sides for b in blocks if b.size]
        reach = [0, 0]
        for (low, high), side in sorted(spans):
            if low < reach[1 - side]:
                return True
            reach[side] = max(reach[side], high)
        return False

    def bounds(self, block: Block) -> tuple[int, int]:
        """The address of the lowest byte of a block with elements, and that after its highest."""
        ends = [(n - 1) * step for n, step in zip(block.shape, block.strides)]
        low = self.address(block) + sum(end for end in ends if end < 0)
        return low, low + sum(map(abs, ends)) + block.itemsize

    def same_view(self, a: Block, b: Block) -> bool:
        """Whether the blocks are the same elements in the same order."""
        same_geometry = (a.shape, a.strides, a.itemsize) == (b.shape, b.strides, b.itemsize)
        return same_geometry and self.address(a) == self.address(b)

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """A user's own call, with whole blocks in place of the arrays."""
        if getattr(function, "__objclass__", None) is np.ndarray:
            # A method of ndarray's, but the block may be a scalar.
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        return function(*args, **kwargs)

    def synchronize(self) -> None:
        """Wait for the work that the device has been given. The host has done it already."""

    def plain_result(self, result: Block, arguments: Sequence[Any]) -> Any:
        """A result that is no DistArray, in the memory where the call's plain `arguments` are."""
        return result

    def check_dtype(self, dtype: DType) -> None:
        """Raise unless blocks can hold `dtype` and be sent."""
        if dtype.hasobject:
            raise UnsupportedError(
                f"a DistArray cannot hold dtype {dtype}, whose elements are references and have "
                "no fixed size; convert to a numeric, fixed-width string or structured dtype"
            )


HOST = Backend()


def in_one_pass(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """``function(first, *others)``, which for blocks on a GPU is one kernel if it can be.

    It can if `function` keeps to ufuncs, ``where``, ``astype`` and reductions with ``keepdims``
    over one set of axes. Arguments that are not blocks must be hashable. It may overwrite its
    blocks, but the caller cannot count on that.
    """
    if type(first) is np.ndarray or not hasattr(first, "in_one_pass"):
        return function(first, *others)
    return first.in_one_pass(function, *others)


def is_device_array(value: Any) -> bool:
    """Whether `value` is a plain array in GPU memory: CuPy's, PyTorch's or JAX's."""
    if not hasattr(type(value), "__cuda_array_interface__"):
        return False
    # PyTorch and JAX have one class for all devices.
    on_either = hasattr(value, "__dlpack_device__") and not hasattr(value, "get")
    return not on_either or value.__dlpack_device__()[0] != _DLPACK_HOST
