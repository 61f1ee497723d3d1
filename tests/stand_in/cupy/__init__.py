"""A strict stand-in for CuPy, in host memory, for machines without a GPU.

It has only the functions and parameters that ``api.txt`` records of the real package. Like CuPy it
refuses host operands, implicit conversion to NumPy and most dtypes, returns 0-d arrays for scalars,
and wraps stray indices round. It also fails if MPI gets a buffer while the stream is busy.
"""

import inspect
import sys
from functools import partial, reduce
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from cupy import cuda as cuda
from cupy._array import kernel, ndarray, on_host, ufunc, wrap
from cupy._elementwise import ElementwiseKernel as ElementwiseKernel

__version__ = "0+stand.in"

_CONVERTERS = {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray"}


def _signature(words):
    kind, parameters = inspect.Parameter.POSITIONAL_OR_KEYWORD, []
    for word in words:
        if word.startswith("**"):
            parameters.append(inspect.Parameter(word[2:], inspect.Parameter.VAR_KEYWORD))
        elif word.startswith("*"):
            if word != "*":
                parameters.append(inspect.Parameter(word[1:], inspect.Parameter.VAR_POSITIONAL))
            kind = inspect.Parameter.KEYWORD_ONLY
        elif word != "/":
            parameters.append(inspect.Parameter(word, kind, default=None))
    return inspect.Signature(parameters)


def _function(original, words):
    name = original.__name__
    signature = None if words == ["?"] else _signature(words)
    original = partial(original, kind="stable") if name in ("sort", "argsort") else original
    run = _converter(original) if name in _CONVERTERS else kernel(original)

    def function(*args, **kwargs):
        if signature:
            signature.bind(*args, **kwargs)
        if name == "copyto" and len(args) == 4 and args[3] is None:
            args = args[:3]
        result = run(*args, **kwargs)
        is_named = hasattr(result, "_fields") and not name.startswith("unique")
        return tuple(result) if is_named else result

    if signature:
        function.__signature__ = signature
    return function


def _converter(original):
    def convert(source, *args, blocking=False, **kwargs):
        if isinstance(source, ndarray):
            return kernel(original)(source, *args, **kwargs)
        result = wrap(original(np.array(on_host(source, hosts=True)), *args, **kwargs))
        if blocking:
            cuda.get_current_stream().synchronize()
        return result

    return convert


def _install():
    for line in Path(__file__).with_name("api.txt").read_text().splitlines():
        path, *words = line.split()
        *packages, name = path.split(".")
        if packages == ["ndarray"]:
            ndarray._offer(name)
            continue
        home = sys.modules[__name__]
        for package in packages:
            home = vars(home).setdefault(package, SimpleNamespace())
        original = getattr(reduce(getattr, packages, np), name, None)
        if original is None:
            continue
        if words == ["ufunc"] and isinstance(original, np.ufunc):
            setattr(home, name, ufunc(original))
        else:
            setattr(home, name, _function(original, ["?"] if words == ["ufunc"] else words))


_install()


def from_dlpack(array):
    return wrap(np.from_dlpack(array))


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)
