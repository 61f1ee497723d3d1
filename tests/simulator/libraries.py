"""NVIDIA's compiled libraries, in NumPy, on the addresses that CuPy gives them.

There are cuBLAS's matrix products, cuFFT's transforms and Thrust's sorts. cuSOLVER refuses every
call, so factorisations take the backend's detour over the host.
"""

import sys
from types import ModuleType

import ml_dtypes
import numpy as np

from tests.simulator import device
from tests.simulator.device import array_at

_CUDA_DTYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}


class _Library(ModuleType):
    """A module whose constants are 0 unless given, and whose other functions refuse."""

    def __init__(self, name, **members):
        super().__init__(name)
        vars(self).update(members)
        sys.modules[name] = self
        package, _, own = name.rpartition(".")
        setattr(sys.modules[package], own, self)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.startswith("CU"):
            return 0
        raise NotImplementedError(f"the simulator lacks {self.__name__}.{name}")


def _launch(name):
    device.launch(name, sys.modules["cupy"].cuda.get_current_stream().ptr)


def _matrix(address, shape, dtype, leading, transposed=False):
    """cuBLAS stores columns, `leading` elements apart."""
    size = np.dtype(dtype).itemsize
    if leading < max(shape[transposed], 1) or address % size:
        device.faults.append(
            f"cuBLAS got a {shape} matrix at {address} with columns {leading} apart"
        )
    strides = (size, leading * size)
    return array_at(address, shape, dtype, strides[::-1] if transposed else strides)


def _multiply(dtype, flip_a, flip_b, m, n, k, lda, ldb, ldc, addresses, result=None):
    _launch("gemm")
    wide = np.promote_types(dtype, "f4")
    for a, b, c in addresses:
        left = _matrix(a, (m, k), dtype, lda, bool(flip_a)).astype(wide, copy=False)
        right = _matrix(b, (k, n), dtype, ldb, bool(flip_b)).astype(wide, copy=False)
        with np.errstate(all="ignore"):
            _matrix(c, (m, n), result or dtype, ldc)[...] = left @ right


def _gemm(_, ta, tb, m, n, k, one, a, kind, lda, b, _b, ldb, zero, c, result, ldc, *rest):
    _multiply(_CUDA_DTYPES[kind], ta, tb, m, n, k, lda, ldb, ldc, [(a, b, c)], _CUDA_DTYPES[result])


def _strided_gemm(_, ta, tb, m, n, k, one, a, kind, lda, sa, b, _b, ldb, sb, zero, c, *rest):
    (_, ldc, sc, count), dtype = rest[:4], np.dtype(_CUDA_DTYPES[kind])
    offsets = [index * dtype.itemsize for index in range(count)]
    addresses = [(a + at * sa, b + at * sb, c + at * sc) for at in offsets]
    _multiply(dtype, ta, tb, m, n, k, lda, ldb, ldc, addresses)


def _batched_gemm(dtype):
    def gemm(_, ta, tb, m, n, k, one, a, lda, b, ldb, zero, c, ldc, count):
        tables = [array_at(table, (count,), np.intp).tolist() for table in (a, b, c)]
        _multiply(dtype, ta, tb, m, n, k, lda, ldb, ldc, zip(*tables))

    return gemm


def _order(values):
    """A vector of floats is sorted by its bits, but for the sign of a zero."""
    if values.ndim == 1 and values.dtype.char in "fd":
        bits = np.where(values == 0, abs(values), values).view(f"i{values.itemsize}")
        values = np.where(bits < 0, ~bits ^ np.iinfo(bits.dtype).min, bits)
    return values.argsort(kind="stable")


def _sort(dtype, data, _, shape):
    _launch("sort")
    values = array_at(data, shape, dtype)
    values[...] = np.take_along_axis(values, _order(values), -1)


def _argsort(dtype, order, data, _, shape):
    _launch("sort")
    array_at(order, shape, np.intp)[...] = _order(array_at(data, shape, dtype))


def _lexsort(dtype, order, keys, count, length):
    _launch("sort")
    array_at(order, (length,), np.intp)[...] = np.lexsort(array_at(keys, (count, length), dtype))


_FORWARD, _INVERSE = -1, 1
_TRANSFORMS = {"C2C": "c8", "Z2Z": "c16", "R2C": "c8", "D2Z": "c16", "C2R": "f4", "Z2D": "f8"}
"""The dtype that each gives."""


class _Plan:
    """Unscaled transforms of `length` points along the last axis."""

    gpus = work_area = None

    def __init__(self, length, kind, batch, devices=None):
        self.nx, self.fft_type, self.batch = length, kind, batch
        self._from_real = kind in ("R2C", "D2Z")

    def get_output_array(self, a):
        length = self.nx // 2 + 1 if self._from_real else self.nx
        return sys.modules["cupy"].empty((*a.shape[:-1], length), _TRANSFORMS[self.fft_type])

    def fft(self, a, out, direction):
        _launch("fft")
        source, target = (array_at(x.data.ptr, x.shape, x.dtype) for x in (a, out))
        forward = np.fft.rfft if self._from_real else np.fft.fft
        inverse = np.fft.ifft if target.dtype.kind == "c" else np.fft.irfft
        with np.errstate(all="ignore"):
            if direction == _FORWARD:
                target[...] = forward(source, self.nx)
            else:
                target[...] = inverse(source, self.nx, norm="forward")
            if target.dtype.kind == "f" and direction == _INVERSE:
                # cuFFT leaves the result undefined unless these terms are real.
                ends = [0] if self.nx % 2 else [0, self.nx // 2]
                target[source[..., ends].imag.any(-1)] = np.nan


def _watch_exports(array_type):
    """mpi4py takes device memory through DLPack, and asks for no synchronisation."""
    export = array_type.__dlpack__

    def __dlpack__(self, *, stream=None, **options):
        if stream == -1:
            device.hand_to_mpi()
        return export(self, stream=stream, **options)

    array_type.__dlpack__ = __dlpack__


def install(cupy):
    import cupyx  # noqa: F401

    batched = {"s": "f4", "d": "f8", "c": "c8", "z": "c16"}
    _Library(
        "cupy_backends.cuda.libs.cublas",
        create=lambda: 1,
        destroy=lambda handle: None,
        gemmEx=_gemm,
        gemmStridedBatchedEx=_strided_gemm,
        **{f"{letter}gemmBatched": _batched_gemm(dtype) for letter, dtype in batched.items()},
    )
    _Library("cupy_backends.cuda.libs.cusolver")
    _Library("cupyx.cusolver")
    _Library(
        "cupy.cuda.cufft",
        Plan1d=_Plan,
        PlanNd=type("PlanNd", (), {}),
        get_current_plan=lambda: None,
        CUFFT_FORWARD=_FORWARD,
        CUFFT_INVERSE=_INVERSE,
        **{f"CUFFT_{kind}": kind for kind in _TRANSFORMS},
    )
    cupy.fft.config._enable_nd_planning.set(False)
    vars(cupy.cuda.thrust).update(sort=_sort, argsort=_argsort, lexsort=_lexsort)
    _watch_exports(cupy.ndarray)
