"""The stand-in's array and ufunc."""

import operator
import os
import sys
from types import SimpleNamespace

import numpy as np

from cupy import cuda

_METHOD_KEYWORDS = {"axis", "dtype", "out", "keepdims", "order", "copy", "ddof", "decimals"}


def wrap(value, kind=None):
    """NumPy's result as CuPy would give it."""
    if isinstance(value, (list, tuple)):
        items = [wrap(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    dtype = value.dtype
    if not dtype.isnative or not (dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16"):
        raise ValueError(f"Unsupported dtype {dtype}")
    array = object.__new__(kind or ndarray)
    array._host, array.device = np.asarray(value), cuda.Device()
    cuda.get_current_stream().busy = True
    return array


def on_host(value, hosts=False):
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(on_host(x, hosts) for x in value)
    if isinstance(value, np.ndarray) and not hosts:
        raise TypeError(f"Unsupported type {type(value)}")
    return value._host if isinstance(value, ndarray) else value


def kernel(function):
    """`function` on device arrays alone, without NumPy's floating-point warnings."""

    def run(*args, **kwargs):
        with np.errstate(all="ignore"):
            result = function(*on_host(args), **{k: on_host(v) for k, v in kwargs.items()})
        cuda.get_current_stream().busy = True
        given = (x for x in (*args, *kwargs.values()) if isinstance(x, ndarray))
        same = next((x for x in given if x._host is result), None)
        return wrap(result) if same is None else same

    return run


def _refuse(keywords, allowed):
    if set(keywords) - allowed:
        raise TypeError(f"Wrong arguments {keywords}")


class ufunc:
    def __init__(self, original):
        self._original = original

    def __call__(self, *args, **kwargs):
        _refuse(kwargs, {"out", "dtype", "casting"})
        if any(isinstance(x, (list, tuple)) for x in (*args, kwargs.get("out"))):
            raise TypeError("Unsupported type <class 'list'>")
        return kernel(self._original)(*args, **kwargs)

    def __getattr__(self, name):
        takers = {
            "reduce": (np.add, np.multiply),
            "accumulate": (np.add, np.multiply),
            "reduceat": (np.add,),
            "at": (np.add, np.maximum, np.minimum),
            "outer": (self._original,),
        }
        if name not in takers:
            raise AttributeError(name)
        if self._original not in takers[name]:
            raise NotImplementedError(f"`{self._original.__name__}.{name}` is not supported yet")
        return kernel(getattr(self._original, name))


def _wrapped_round(key, shape):
    """CuPy checks no index array against its bounds."""
    if isinstance(key, np.ndarray) and key.dtype.kind == "i" and shape and shape[0]:
        return np.asarray(key.astype(np.intp) % shape[0])
    return key


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    @classmethod
    def _offer(cls, name):
        original = getattr(np.ndarray, name, None)
        if name in vars(cls) or original is None or name in ("device", "flat"):
            return
        if not callable(original):
            setattr(cls, name, property(lambda self: _described(getattr(self._host, name))))
            return

        def method(self, *args, **kwargs):
            _refuse(kwargs, _METHOD_KEYWORDS)
            if name in ("item", "tolist", "tobytes"):
                return original(self.get(), *args, **kwargs)
            return kernel(original)(self, *args, **kwargs)

        setattr(cls, name, method)

    def view(self, dtype=None):
        if isinstance(dtype, type) and issubclass(dtype, ndarray):
            stream, host = cuda.get_current_stream(), self._host.view()
            busy, result = stream.busy, wrap(host, dtype)
            stream.busy, result.device = busy, self.device
            return result
        return wrap(self._host.view(dtype or self.dtype), type(self))

    @property
    def base(self):
        return None if self._host.base is None else wrap(self._host.base)

    @property
    def flags(self):
        own = self._host.flags
        return SimpleNamespace(
            c_contiguous=own.c_contiguous, f_contiguous=own.f_contiguous, owndata=own.owndata
        )

    @property
    def data(self):
        owner = self._host
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        return SimpleNamespace(ptr=self._host.__array_interface__["data"][0], mem=owner)

    def get(self, stream=None, order="C", out=None):
        cuda.get_current_stream().synchronize()
        if out is None:
            return self._host.copy(order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._host
        return out

    def set(self, arr):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        self._host[...] = arr
        cuda.get_current_stream().busy = True
        cuda.get_current_stream().uploads.append((arr, arr.tobytes()))

    def _check_export(self):
        assert os.environ.get("DISTARRAY_CUDA_AWARE") == "1", "this MPI would crash on GPU memory"
        assert not cuda.get_current_stream().busy, "MPI got a buffer while the stream was busy"

    @property
    def __cuda_array_interface__(self):
        self._check_export()
        return {**self._host.__array_interface__, "version": 3}

    def __dlpack__(self, *, stream=None, **options):
        if stream == -1:  # mpi4py, which asks for no synchronisation.
            self._check_export()
        return self._host.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._host.__dlpack_device__()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, original, method, *inputs, **kwargs):
        ours = getattr(sys.modules["cupy"], original.__name__, None)
        foreign = [x for x in inputs if hasattr(x, "__array_ufunc__") and not hasattr(x, "_host")]
        if ours is None or foreign:
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(ours, method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        ours = sys.modules["cupy"]
        for name in [*function.__module__.split(".")[1:], function.__name__]:
            ours = getattr(ours, name, None)
        if ours is None or not all(issubclass(kind, (ndarray, np.ndarray)) for kind in types):
            return NotImplemented
        return ours(*args, **kwargs)

    def __getitem__(self, key):
        key = _wrapped_round(on_host(key, hosts=True), self.shape)
        parts = key if isinstance(key, tuple) else (key,)
        return wrap(self._host[parts if any(p is ... for p in parts) else (*parts, ...)])

    def __setitem__(self, key, value):
        key, value = _wrapped_round(on_host(key, hosts=True), self.shape), on_host(value)
        if np.ndim(value) == 1 == self.ndim and getattr(key, "shape", None) == np.shape(value):
            # Which of several writes to one element wins is undefined; here, the first.
            key, value = (key[::-1], value[::-1].copy()) if key.dtype.kind == "i" else (key, value)
        self._host[key] = value
        cuda.get_current_stream().busy = True

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __reduce__(self):
        return wrap, (self.get(),)

    def __repr__(self):
        return repr(self.get())


def _described(value):
    return wrap(value) if isinstance(value, np.ndarray) else value


def _binary(function, reflected=False):
    def method(self, other):
        known = isinstance(other, (ndarray, np.ndarray, np.generic))
        if hasattr(other, "__array_ufunc__") and not known:
            return NotImplemented
        return kernel(function)(*((other, self) if reflected else (self, other)))

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _binary(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ndarray, f"__i{_name}__", _binary(getattr(operator, f"__i{_name}__")))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(ndarray, f"__{_name}__", _binary(getattr(operator, _name)))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", kernel(getattr(operator, _name)))
for _kind in (bool, int, float, complex):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))
