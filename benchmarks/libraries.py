"""The array libraries that compete, behind the few operations that they spell differently."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np

import distarray as da
from benchmarks.timing import WORLD


class Library:
    """Serial NumPy. A method that a library lacks raises `NotImplementedError`."""

    name, package, alone = "NumPy", "numpy", True
    """A library that works `alone` runs on rank 0, while the other ranks sleep."""
    fft2, sort = staticmethod(np.fft.fft2), staticmethod(np.sort)
    to_columns = to_replicas = replicated = staticmethod(np.array)
    number = float

    def put(self, x: da.DistArray) -> Any:
        """A copy of `x` as this library's array. Collective."""
        return x.to_numpy(root=0)

    def assign(self, x: Any, key: Any, value: Any) -> Any:
        """`x`, after ``x[key] = value``."""
        x[key] = value
        return x

    def bind(self, workload: Any, arguments: list[Any]) -> Callable[[], Any]:
        """The work to be timed."""
        return partial(workload.program, self, *arguments)

    def finish(self, result: Any) -> Any:
        """`result`, once all work on it is done."""
        return result

    def get(self, result: Any) -> Any:
        """`result` as a NumPy array, at least on rank 0."""
        return result

    def describe(self) -> str:
        return f"{self.name} {version(self.package)}"


class Distarray(Library):
    name, package, alone = "distarray", "distarray", False

    def __init__(self, mesh: da.DeviceMesh) -> None:
        self._mesh = mesh
        self.xp = import_module("numpy" if mesh.device == "cpu" else "cupy")

    def put(self, x):
        return x.copy()

    def finish(self, result):
        da.synchronize()
        return result

    def get(self, result):
        return da.to_numpy(result, root=0)

    def to_columns(self, x):
        return x.redistribute([da.Shard(1)])

    def to_replicas(self, x):
        return x.redistribute([da.Replicate()])

    def replicated(self, a):
        return da.distribute(a, self._mesh, [da.Replicate()])

    def describe(self):
        return f"distarray {da.__version__}"


class DTensor(Library):
    name, package, alone = "DTensor", "torch", False

    def __init__(self) -> None:
        self._torch, self._tensor = (
            import_module("torch"),
            import_module("torch.distributed.tensor"),
        )
        self._torch.set_num_threads(1)
        if len(set(WORLD.allgather(os.uname().nodename))) == 1:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        folder = da.on_root(tempfile.mkdtemp, prefix="benchmark-", dir=os.getcwd())
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        store = f"file://{folder}/store"
        self._torch.distributed.init_process_group("gloo", store, None, WORLD.size, WORLD.rank)
        self._mesh = self._tensor.init_device_mesh("cpu", (WORLD.size,))
        self.fft2, self.sort = self._torch.fft.fft2, lambda x: self._torch.sort(x).values

    def put(self, x):
        block = self._torch.from_numpy(x.to_local().copy())
        return self._tensor.DTensor.from_local(block, self._mesh, [self._tensor.Shard(0)])

    def finish(self, result):
        if isinstance(result, self._tensor.DTensor):
            result = self.to_replicas(result) if result.placements[0].is_partial() else result
        return result

    def get(self, result):
        return result.full_tensor().numpy() if isinstance(result, self._tensor.DTensor) else result

    def number(self, x):
        return float(x.full_tensor())

    def to_columns(self, x):
        return x.redistribute(placements=[self._tensor.Shard(1)])

    def to_replicas(self, x):
        return x.redistribute(placements=[self._tensor.Replicate()])


class Heat(Library):
    name, package, alone = "Heat", "heat", False

    def __init__(self) -> None:
        self._heat, self._torch = import_module("heat"), import_module("torch")
        self._torch.set_num_threads(1)
        self.fft2, self.sort = self._heat.fft.fft2, lambda x: self._heat.sort(x)[0]
        self.to_columns, self.to_replicas = (lambda x: x.resplit(1)), (lambda x: x.resplit(None))

    def put(self, x):
        return self._heat.array(self._torch.from_numpy(x.to_local().copy()), is_split=0)

    def get(self, result):
        return result.numpy() if isinstance(result, self._heat.DNDarray) else result


class Dask(Library):
    """Threads in the process of rank 0, one for each rank of its node."""

    name, package = "Dask", "dask"

    def __init__(self) -> None:
        self._array = import_module("dask.array")
        self._threads = WORLD.allgather(os.uname().nodename).count(os.uname().nodename)
        import_module("dask").config.set(scheduler="threads", num_workers=self._threads)

    def put(self, x):
        whole = x.to_numpy(root=0)
        if whole is None:
            return None
        chunks = (len(whole) // self._threads, *whole.shape[1:])
        return self._array.from_array(whole, chunks).persist()

    def finish(self, result):
        return result.persist() if isinstance(result, self._array.Array) else result

    def get(self, result):
        return np.asarray(result)

    def fft2(self, x):
        return self._array.fft.fft(self.to_columns(self._array.fft.fft(x, axis=1)), axis=0)

    def to_columns(self, x):
        return x.rechunk((-1, x.shape[1] // self._threads))

    def to_replicas(self, x):
        raise NotImplementedError("threads share their memory")

    def sort(self, x):
        raise NotImplementedError("dask.array has no sort")


class Jax(Library):
    """Jitted, in the process of rank 0, with XLA's threads on all the cores."""

    name, package = "JAX", "jax"

    def __init__(self) -> None:
        self._jax = import_module("jax")
        self._jax.config.update("jax_platforms", "cpu")
        self._jax.config.update("jax_enable_x64", True)
        self.fft2, self.sort = self._jax.numpy.fft.fft2, self._jax.numpy.sort

    def put(self, x):
        whole = x.to_numpy(root=0)
        return None if whole is None else self._jax.numpy.array(whole)

    def assign(self, x, key, value):
        return x.at[key].set(value)

    def bind(self, workload, arguments):
        donated = () if workload.overwrites is None else (workload.overwrites,)
        function = self._jax.jit(partial(workload.program, self), donate_argnums=donated)

        def work():
            result = function(*arguments)
            for k in donated:
                arguments[k] = result
            return result

        return work

    def finish(self, result):
        return result.block_until_ready()

    def get(self, result):
        return np.array(result)

    def number(self, x):
        return x

    def to_columns(self, x):
        raise NotImplementedError("threads share their memory")

    to_replicas = to_columns


def installed_peers() -> list[Library]:
    """The peers that are installed. Collective."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch then asks for huge pages too.
    return [kind() for kind in (Jax, DTensor, Heat, Dask) if find_spec(kind.package)]
