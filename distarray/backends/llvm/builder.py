"""Write the text of an LLVM function whose values are vectors of NumPy's elements."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
BOOL = np.dtype(bool)


class Vector(NamedTuple):
    """Some elements in registers."""

    dtype: DType
    name: str
    imag: str = ""
    """For complex numbers, of which `name` is the real part."""
    raw: str = ""
    """For booleans that have only been copied: their bytes, which may be other than 0 and 1."""

    @property
    def parts(self) -> list["Vector"]:
        """The real vectors that make it up."""
        return [Vector(real_of(self.dtype), name) for name in (self.name, self.imag) if name]


def real_of(dtype: DType) -> DType:
    """The type of each part of a complex number; any other is its own."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def stored_type(dtype: DType) -> str:
    """LLVM's name for a real element in memory."""
    return {"f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


class Builder:
    """Instructions in order. Vectors have `width` lanes; all other integers have 64 bits."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers, self.block = count(), "entry"

    def let(self, instruction: str) -> str:
        """Append `instruction`, and return the name of its value."""
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        """Append an instruction that has no value."""
        self.lines.append(instruction)

    def type(self, dtype: DType) -> str:
        """LLVM's name for a vector of real `dtype` in registers."""
        return f"<{self.width} x {'i1' if dtype.kind == 'b' else stored_type(dtype)}>"

    def typed(self, x: Vector) -> str:
        """`x` as an argument."""
        return f"{self.type(x.dtype)} {x.name}"

    def bytes_of(self, x: Vector) -> str:
        """Booleans as they lie in memory."""
        return x.raw or self.let(f"zext {self.typed(x)} to <{self.width} x i8>")

    def constant(self, dtype: DType, value: float) -> Vector:
        """`value`, which `dtype` holds exactly, in every lane."""
        text = f"0x{np.float64(value).view(np.uint64):016X}" if dtype.kind == "f" else int(value)
        return Vector(dtype, f"splat ({'i1' if dtype.kind == 'b' else stored_type(dtype)} {text})")

    def intrinsic(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """Call ``llvm.name`` on pairs of a type and a value."""
        kinds = ", ".join([kind.split(" align")[0] for kind, _ in arguments])
        self.declarations[f"declare {result} @llvm.{name}({kinds})"] = None
        call = f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.let(call)
        self.do(call)
        return ""

    def shuffle(self, kind: str, first: str, second: str, lanes: list[int]) -> str:
        """The chosen `lanes` of two vectors of type `kind`, end to end."""
        chosen = f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"
        return self.let(f"shufflevector {kind} {first}, {kind} {second}, {chosen}")

    def splat(self, kind: str, scalar: str) -> str:
        """A vector of a `scalar` that is known only when the function runs."""
        vector = f"<{self.width} x {kind}>"
        first = self.let(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.shuffle(vector, first, "poison", [0] * self.width)

    def integer(self, operation: str, a: object, b: object) -> str:
        """Arithmetic on two indices."""
        if operation == "min":
            return self.intrinsic("smin.i64", "i64", ("i64", str(a)), ("i64", str(b)))
        return self.let(f"{operation} i64 {a}, {b}")

    def offset(self, pointer: str, index: object, step: object = 1) -> str:
        """`pointer`, moved on by `index` times `step` bytes."""
        if isinstance(step, int):
            return self.let(f"getelementptr [{step} x i8], ptr {pointer}, i64 {index}")
        return self.offset(pointer, self.integer("mul", index, step))

    @contextmanager
    def single_lane(self) -> Iterator[None]:
        """What is written inside has vectors of one element."""
        width, self.width = self.width, 1
        yield
        self.width = width

    def _enter(self, block: str) -> None:
        self.do(f"{block}:")
        self.block = block

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        """What is written inside runs if `condition` holds."""
        name = f"if{next(self._numbers)}"
        self.do(f"br i1 {condition}, label %{name}, label %{name}.end")
        self._enter(name)
        yield
        if not self.lines[-1].startswith("ret "):
            self.do(f"br label %{name}.end")
        self._enter(f"{name}.end")

    @contextmanager
    def loop(self, start: object, stop: object, step: int = 1) -> Iterator[str]:
        """What is written inside runs for each index of a range, which must not be empty."""
        name, before = f"for{next(self._numbers)}", self.block
        self.do(f"br label %{name}")
        self._enter(name)
        self.do(f"%{name}.i = phi i64 [{start}, %{before}], [%{name}.next, %{name}.latch]")
        yield f"%{name}.i"
        self.do(f"br label %{name}.latch")
        self._enter(f"{name}.latch")
        self.do(f"%{name}.next = add nsw i64 %{name}.i, {step}")
        more = self.integer("icmp slt", f"%{name}.next", stop)
        self.do(f"br i1 {more}, label %{name}, label %{name}.end")
        self._enter(f"{name}.end")
