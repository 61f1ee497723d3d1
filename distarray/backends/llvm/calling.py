"""Make a compiled loop one of Python's built-in functions.

A call through ctypes takes two microseconds, which is as long as the loop over a halo. So one small
function of machine code unpacks the arguments for all loops. It uses only CPython's stable ABI.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from distarray.backends.llvm import machine

_TEXT = """
define ptr @call_loop(ptr %address, ptr %arguments, i64 %count) nounwind {{
entry:
  %loop = call ptr {PyLong_AsVoidPtr}(ptr %address)
  %all = load [4 x ptr], ptr %arguments
  %operands = extractvalue [4 x ptr] %all, 0
  %bytes = extractvalue [4 x ptr] %all, 1
  %number = extractvalue [4 x ptr] %all, 2
  %flags = extractvalue [4 x ptr] %all, 3
  %geometry = call ptr {PyBytes_AsString}(ptr %bytes)
  %first = call i64 {PyLong_AsLongLong}(ptr %number)
  %wide = call i64 {PyLong_AsLongLong}(ptr %flags)
  %watched = trunc i64 %wide to i32
  %thread = call ptr {PyEval_SaveThread}()
  %stop = call i64 %loop(ptr %operands, ptr %geometry, i64 %first, i32 %watched)
  fence seq_cst ; Other cores may see uncached stores late.
  call void {PyEval_RestoreThread}(ptr %thread)
  %result = call ptr {PyLong_FromLongLong}(i64 %stop)
  ret ptr %result
}}
"""
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Python(dict[str, str]):
    """LLVM's text for the address of each of CPython's functions."""

    def __missing__(self, name: str) -> str:
        return f"inttoptr (i64 {ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value} to ptr)"


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _definition() -> _MethodDef:
    address = machine.address_of("call_loop", _TEXT.format_map(_Python()), optimises=False)
    definition = _MethodDef(b"loop", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Loops outlive modules at exit.
    return definition


def load(name: str, text: str, optimises: bool) -> Callable[..., int]:
    """Compile the loop `name`, which `emission` has written, for Python to call."""
    address = machine.address_of(name, text, optimises)
    loop: Callable[..., int] = _new_function(_definition(), address, None)
    return loop
