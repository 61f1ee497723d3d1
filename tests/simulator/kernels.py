"""Launch the kernels whose source CuPy hands over, after looking at their arguments."""

import ctypes
import os
import re
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from tests.simulator import compiler, device, shortcuts

DTYPES = {
    name: np.dtype(code)
    for code, names in {
        "?": "bool",
        "i1": "signed char",
        "i2": "short",
        "i4": "int",
        "i8": "long, long long, ptrdiff_t",
        "u1": "unsigned char",
        "u2": "unsigned short",
        "u4": "unsigned int",
        "u8": "unsigned long, unsigned long long",
        "f2": "float16",
        "f4": "float",
        "f8": "double",
        "c8": "thrust::complex<float>",
        "c16": "thrust::complex<double>",
        ml_dtypes.bfloat16: "bfloat16",
    }.items()
    for name in names.split(", ")
}

_PARAMETER = re.compile(
    r"(?P<const>const )?(?:CArray<(?P<element>.+?), (?P<ndim>\d+), \d, \d>|(?P<other>.+?))"
    r" (?P<name>\w+)(?:, |$)"
)
_OWN_ARRAY = re.compile(r"Array<(?P<const>const )?(?P<element>.+), (?P<kind>\d+)> (?P<name>\w+)")
_MOST_THREADS = 1024
_DIMENSIONS = ctypes.c_uint * 6


@dataclass
class Kernel:
    name: str
    source: str
    options: tuple

    @cached_property
    def parameters(self):
        """Those of a kernel that CuPy has generated. Handwritten ones take bare pointers."""
        name = re.escape(self.name)
        listed = re.search(rf"__global__ void {name}\((.*CIndexer<.*)\) {{", self.source)
        return list(_PARAMETER.finditer(listed[1])) if listed else []

    @cached_property
    def shortcut(self):
        if os.environ.get("SIMULATOR_COMPILES_ALL"):
            return None
        aliases = re.findall(r"typedef (.+?) (\w+);", self.source)
        return shortcuts.find(self.name, {alias: DTYPES.get(text) for text, alias in aliases})

    @cached_property
    def compiled(self):
        return compiler.build(self.name, self.source, self.options)

    @cached_property
    def own_parameters(self):
        """Of a kernel that distarray has written: its operands, and the sizes in its geometry."""
        listed = re.search(
            r"void distarray_\w+\((.*), void \*partials, .*, const Geometry<(.*)>", self.source
        )
        operands = listed and re.split(r"(?<=\w), (?=\D)", listed[1])
        return listed and (
            list(map(_OWN_ARRAY.match, operands)),
            list(map(int, listed[2].split(","))),
        )

    def arguments(self, address):
        """The arrays and numbers among the arguments, each after its parameter."""
        if self.own_parameters:
            return self._own_arrays(address)
        found, places = [], device.words_at(address, len(self.parameters))
        for parameter, place in zip(self.parameters, places):
            if parameter["element"] in DTYPES:
                # A ``CArray`` is an address, a size, a shape and strides.
                ndim = int(parameter["ndim"])
                start, _, *rest = device.words_at(place, 2 + 2 * ndim)
                found.append((parameter, self._array(parameter, start, rest[:ndim], rest[ndim:])))
            elif parameter["other"] in DTYPES:
                found.append((parameter, device.array_at(place, (), DTYPES[parameter["other"]])))
        return found

    def _own_arrays(self, address):
        operands, (count, axes, kinds) = self.own_parameters
        *places, _, _, geometry = device.words_at(address, count + 3)
        words = device.words_at(geometry, count + (1 + kinds) * axes)
        shape, *strides = np.reshape(words[count:], (-1, axes)).tolist()
        return [
            (x, self._array(x, device.words_at(at, 1)[0] + offset, shape, strides[int(x["kind"])]))
            for x, at, offset in zip(operands, places, words)
            if x
        ]

    def _array(self, parameter, start, shape, strides):
        dtype = DTYPES[parameter["element"]]
        steps = [step for step, length in zip(strides, shape) if length > 1]
        if all(shape) and any([n % dtype.itemsize for n in (start, *steps)]):
            device.faults.append(f"{self.name} got a misaligned array of {dtype}")
        return device.array_at(start, tuple(shape), dtype, strides)

    def check_races(self, arguments):
        """Threads run in any order, so none may write what another reads, or add to its floats."""
        arrays = [(parameter, array) for parameter, array in arguments if parameter["element"]]
        outputs = [array for parameter, array in arrays if not parameter["const"]]
        if outputs and "atomicAdd" in self.source and all([x.dtype.kind == "f" for x in outputs]):
            device.faults.append(f"{self.name} adds floats in an order that varies from run to run")
        for written in outputs:
            for read in [array for parameter, array in arrays if parameter["const"]]:
                if np.shares_memory(written, read) and not _same_elements(written, read):
                    device.faults.append(f"{self.name} writes over its input")


def _same_elements(a, b):
    first, second = ((x.ctypes.data, x.itemsize, x.squeeze().strides) for x in (a, b))
    return first == second and a.shape == b.shape


_modules, known = [None], [None]
"""Handles count from 1."""


def load_module(source, options=(), name_expressions=None, **_):
    """Nothing is compiled until it is launched."""
    from cupy.cuda.function import Module

    _modules.append((source, options))
    module = Module()
    module.load_file(str(len(_modules) - 1))
    module._set_mapping({name: name for name in name_expressions or ()})
    return module


def find(module, name):
    known.append(Kernel(name, *_modules[module]))
    return len(known) - 1


def launch(handle, grid, block, stream, address):
    kernel = known[handle]
    device.launch(kernel.name, stream)
    if not 0 < np.prod(block) <= _MOST_THREADS or 0 in grid or max(grid[1:]) >= 1 << 16:
        device.faults.append(f"{kernel.name} was launched with {grid} blocks of {block} threads")
        return
    arguments = kernel.arguments(address)
    device.note("grid", int(np.prod(grid)))
    kernel.check_races(arguments)
    if kernel.shortcut:
        with np.errstate(all="ignore"):
            kernel.shortcut(*[value for _, value in arguments])
        return
    try:
        entry = kernel.compiled
    except RuntimeError as error:
        device.faults.append(str(error))
    else:
        entry(_DIMENSIONS(*grid, *block), ctypes.c_void_p(address))
