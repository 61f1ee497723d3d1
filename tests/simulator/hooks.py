"""Connect CuPy to the simulated device, module by module as it is imported.

CuPy's compiled modules call the CUDA runtime and driver through tables of C pointers, which Cython
exports as ``__pyx_capi__``. Replacing the pointers before others copy them replaces CUDA.
"""

import ctypes
import functools
import os
import sys
import traceback
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder

_C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def _c_type(text):
    text = text.removesuffix("__pyx_skip_dispatch").strip()
    if text.startswith("struct"):  # An instance of one of CuPy's classes, or optional arguments.
        return ctypes.py_object if "__pyx_obj" in text else ctypes.c_void_p
    return _C_TYPES[text]


def _replace(module, name, function):
    """Make both Python's and C's calls of ``module.name`` reach `function`."""
    capsule = module.__pyx_capi__[name]
    result, _, listed = _capsule_name(capsule).decode().removesuffix(")").partition("(")
    parameters = [] if listed == "void" else listed.split(",")
    count = function.__code__.co_argcount

    def call(*arguments):
        try:
            return function(*arguments[:count])
        except BaseException:  # C would carry on as if the call had succeeded.
            traceback.print_exc()
            os._exit(70)

    callback = ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, parameters))(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # CuPy frees memory until the very end.
    _set_pointer(capsule, ctypes.cast(callback, ctypes.c_void_p))
    setattr(module, name, functools.wraps(function)(lambda *args: function(*args[:count])))


def _connect(module):
    from tests.simulator import api

    for name, function in api.functions(module).items():
        _replace(module, name, function)


def _connect_compiler(module):
    from tests.simulator import kernels

    module._compile_module_with_cache = kernels.load_module


def _connect_libraries(cupy):
    from tests.simulator import libraries

    libraries.install(cupy)


_HOOKS = {
    "cupy_backends.cuda.api.runtime": _connect,
    "cupy_backends.cuda.api.driver": _connect,
    "cupy.cuda.compiler": _connect_compiler,
    "cupy": _connect_libraries,
}


class _Finder(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name in _HOOKS else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), _HOOKS[name](module))
        return spec


def install():
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes compiled, for real GPUs.
    # CuPy does not see NVIDIA's wheels outside site-packages.
    if nvidia := PathFinder.find_spec("nvidia"):
        os.environ["CUDA_PATH"] = os.path.join(nvidia.submodule_search_locations[0], "cu13")
    sys.meta_path.insert(0, _Finder())
