"""Have CuPy compile its own kernels, and ours, to round as NumPy does.

It would flush ``float32`` subnormals to zero, so that ``log(exp(x))`` is infinite at -90. It would
also join a * and a + into one instruction, which rounds once instead of twice. The kernels that a
program writes itself keep CuPy's options.
"""

import re
from functools import cache
from typing import Any

from cupy.cuda import compiler

_LIBRARY_KERNEL = re.compile(r"__global__\s+void\s+(cupy|distarray)_")


class _Options(tuple[str, ...]):
    """CuPy adds its option for flushing to any that it is given, before it looks in its cache."""

    def __add__(self, more: Any) -> Any:
        return (*self, *[option for option in more if option != "-ftz=true"])


@cache
def install() -> None:
    """From now on. Kernels that the process has used before stay as they are."""
    original = compiler._compile_module_with_cache

    def compile_exactly(source: str, options: tuple[str, ...] = (), **rest: Any) -> Any:
        if _LIBRARY_KERNEL.search(source):
            options = _Options([*options, "--fmad=false"])
        return original(source, options, **rest)

    compiler._compile_module_with_cache = compile_exactly
