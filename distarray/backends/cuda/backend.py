"""The backend whose blocks are CuPy arrays on this rank's GPU."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda import copies, exactness, launching, selection, vetted
from distarray.backends.cuda.blocks import CudaBlock, Namespace, as_block, run
from distarray.backends.cuda.calls import each, errors_raise, is_method, targets
from distarray.backends.cuda.extremes import extreme
from distarray.backends.cuda.fused import launch_for
from distarray.backends.cuda.uniform import draw_uniform
from distarray.backends.folds import Fold
from distarray.backends.host import Backend, Block, DType, is_device_array
from distarray.backends.programs import Program, Report, program_of
from distarray.backends.tiles import run_tiles, run_windows
from distarray.errors import DeviceError


class _Alias(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """An allocation under another name. CuPy's views keep this alive, if not always their base."""

    def __init__(self, root: Any) -> None:
        super().__init__(root.ptr, root.size, root, root.device_id)
        self.root = root


class CudaBackend(Backend):
    """CuPy blocks. They live on the GPU of `local_rank`."""

    device = "cuda"
    xp = Namespace(np)
    tile_elements = chain_elements = 1 << 24
    fold_elements = 1 << 62
    batch_bytes = 1 << 27

    def __init__(self, local_rank: int) -> None:
        if np.lib.NumpyVersion(cupy.__version__) < "14.2.0":
            raise DeviceError(f"device 'cuda' needs CuPy 14.2 or later, not {cupy.__version__}")
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            missing = "GPU" if "NoDevice" in str(error) else "usable NVIDIA driver"
            raise DeviceError(f"device 'cuda': CuPy finds no {missing} ({error})") from None
        if not count:
            raise DeviceError("device 'cuda': CuPy finds no GPU; see CUDA_VISIBLE_DEVICES")
        self.index: int = local_rank % count
        selection.choose(self.index)
        exactness.install()
        launching.counters()

    def select(self) -> None:
        """Make this the calling thread's GPU."""
        cupy.cuda.Device(self.index).use()

    def describe(self) -> str:
        name = cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode()
        return f"cuda:{self.index} ({name}, CuPy {cupy.__version__})"

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Block:
        copies.check_dtype(np.dtype(dtype))
        selection.select()
        return as_block(cupy.empty(shape, dtype))

    def adopt(self, array: Any) -> Block:
        if isinstance(array, CudaBlock) and not array.is_scalar:
            return array
        if not is_device_array(array):
            host = np.asarray(array)
            block: Block = as_block(copies.upload(_without_repeats(host)))
            block = block if block.shape == host.shape else np.broadcast_to(block, host.shape)
            block.writeable = host.flags.writeable
            return block
        selection.select()
        if not isinstance(array, cupy.ndarray):
            array = cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
        if array.size and array.device.id != self.index:
            raise DeviceError(
                f"this array is on GPU {array.device.id}, but this rank computes on GPU "
                f"{self.index}; make it after the mesh, which selects the GPU, or copy it over"
            )
        return as_block(array)

    def to_host(self, block: Block) -> Any:
        return copies.download(block) if isinstance(block, cupy.ndarray) else block

    def reshape_view(self, block: Block, shape: tuple[int, ...]) -> Block:
        reshaped = block.reshape(shape)
        if block.size and reshaped.data.mem is not block.data.mem:
            raise ValueError("this reshape takes a copy")
        return reshaped

    def freeze(self, block: Block, frozen: bool = True) -> None:
        block.writeable = not frozen

    def address(self, block: Block) -> int:
        return int(block.data.ptr)

    def may_overlap(self, a: Block, b: Block) -> bool:
        if not (isinstance(a, cupy.ndarray) and isinstance(b, cupy.ndarray) and a.size and b.size):
            return False
        (low, high), (other_low, other_high) = self.bounds(a), self.bounds(b)
        return low < other_high and other_low < high

    overlaps = may_overlap

    def root(self, block: Block) -> object:
        memory = block.data.mem
        return memory.root if type(memory) is _Alias else memory

    def alias(self, block: Block, writeable: bool) -> Block:
        memory = _Alias(self.root(block))
        start = cupy.cuda.MemoryPointer(memory, block.data.ptr - memory.ptr)
        made = CudaBlock(block.shape, block.dtype, start, block.strides)
        made.writeable = writeable
        return made

    def witness(self, alias: Block) -> object:
        return alias.data.mem

    def check_dtype(self, dtype: DType) -> None:
        super().check_dtype(dtype)
        copies.check_dtype(dtype)

    def wants_routine(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        """Whether a call on replicated arrays is better left to its routine than to `run`."""
        if is_method(function) or function in vetted.VIEWS or targets(function, args, kwargs):
            return False
        first = args[0] if args and isinstance(args[0], (list, tuple)) else ()
        blocks = [x for x in (*args, *first) if isinstance(x, cupy.ndarray) and x.ndim > 1]
        return function not in vetted.GENERAL or not all([x.flags.c_contiguous for x in blocks])

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in _INDEXING and len(args) > 1 and isinstance(args[0], cupy.ndarray):
            _check_bounds(name, args[0].shape, each(self.to_host, args[1]), args[2:], kwargs)
        if getattr(operator, name, None) is function:
            return function(*args, **kwargs)
        if is_method(function) and name in vars(CudaBlock):
            return super().run(function, args, kwargs)
        return run(function, *args, **kwargs)

    def run_program(
        self,
        program: Program,
        inputs: Sequence[Any],
        outputs: Sequence[Block],
        order: tuple[int, ...],
        report: Report | None,
        fold: Fold | None = None,
    ) -> Any:
        strict = report is None and errors_raise()
        if not strict and (launch := launch_for(program, inputs, outputs, order, fold)):
            launch.start((*inputs, *outputs))
            return report and launch
        if fold is None:
            return run_tiles(self, program, inputs, outputs, order, report)
        fill = partial(self.run_program, program, report=report)
        return run_windows(self, program, fill, inputs, outputs, fold)

    def fold_window(self, fold: Fold, terms: Sequence[Block], partials: Block) -> None:
        copy = program_of((), (fold.dtype,), fold.dtype)
        if errors_raise() or not (launch := launch_for(copy, terms, [partials], fold.order, fold)):
            super().fold_window(fold, terms, partials)
        else:
            launch.start((*terms, partials))

    def fuses(self) -> bool:
        return True

    def extreme(
        self, name: str, values: Block, axes: tuple[int, ...], positions: Block = None
    ) -> Sequence[Block]:
        if values.dtype.kind == "c" or not values.size:
            return super().extreme(name, values, axes, positions)
        return list(map(as_block, extreme(name, values, axes, positions)))

    def plain_result(self, result: Block, arguments: Sequence[Any]) -> Any:
        if not isinstance(result, CudaBlock) or any(map(is_device_array, arguments)):
            return result
        return copies.download(result)[() if result.is_scalar else ...]

    def synchronize(self) -> None:
        """Wait for the current stream. MPI knows nothing of streams."""
        copies.synchronize()

    current_stream = staticmethod(cupy.cuda.get_current_stream)
    pinned = staticmethod(copies.pinned)
    stage_out, stage_in = staticmethod(copies.stage_out), staticmethod(copies.stage_in)

    def draw_uniform(self, block: Block, *stream: Any) -> None:
        """See `uniform.draw_uniform`."""
        draw_uniform(block.plain(), *stream)


_INDEXING = {"getitem", "setitem", "at", "put", "take", "take_along_axis", "delete"}


def _check_bounds(
    name: str, shape: tuple[int, ...], key: Any, rest: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """CuPy wraps stray indices round, so NumPy tries them on elements that take no memory."""
    hollow = np.empty(shape, np.dtype([]))
    if name == "put":
        hollow.take(key, mode=rest[1] if len(rest) > 1 else kwargs.get("mode", "raise"))
    elif name in ("getitem", "setitem", "at"):
        operator.getitem(hollow, key)
    elif kwargs.get("mode", "raise") == "raise" and len(rest) < 3:
        axis = {"axis": kwargs["axis"]} if "axis" in kwargs else {}
        getattr(np, name)(hollow, key, *rest[:1], **axis)


def _without_repeats(host: Any) -> Any:
    """`host` with one element along each axis that is only broadcast."""
    if host.flags.writeable or not host.size:
        return host
    return host[(*[slice(None) if step else slice(1) for step in host.strides], ...)]
