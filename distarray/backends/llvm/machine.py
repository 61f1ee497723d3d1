"""Turn LLVM's text into machine code for this processor, in memory."""

import ctypes
from functools import cache
from typing import Any


@cache
def is_available() -> bool:
    """Whether llvmlite is installed, with an LLVM that reads our text."""
    try:
        from llvmlite import __version__
    except ImportError:
        return False
    return tuple(map(int, __version__.split(".")[:2])) >= (0, 45)


@cache
def _engine(optimises: bool) -> tuple[Any, Any, Any]:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*processor, int(optimises), jit=True)
    context = llvm.create_context()
    made = llvm, context, llvm.create_mcjit_compiler(llvm.parse_assembly("", context), machine)
    # If llvmlite was imported by an exit handler, it would try to free these after its own end.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))
    return made


def address_of(name: str, text: str, optimises: bool = True) -> int:
    """The function `name` of the module `text`. It is vectorised already, so no pass runs.

    If LLVM `optimises`, it chooses instructions and registers with care, in thrice the time.
    """
    llvm, context, engine = _engine(optimises)
    module = llvm.parse_assembly(text, context)
    engine.add_module(module)
    engine.finalize_object()
    address: int = engine.get_function_address(name)
    engine.remove_module(module)
    return address
