"""Load and store vectors, whatever the stride."""

from enum import StrEnum

from distarray.backends.llvm.builder import Builder, DType, Vector, real_of, stored_type


class Stride(StrEnum):
    """How an operand's address changes along a row."""

    SCALAR = "not at all, in any direction"
    ZERO = "not at all"
    UNIT = "by one element"
    ANY = "by a number of bytes that is known only when the loop runs"


class Lanes:
    """As many elements of a row as a vector holds, from `column` on."""

    def __init__(self, b: Builder, column: str) -> None:
        self._b, self._column = b, column

    def load(self, dtype: DType, row: str, stride: Stride, step: str = "") -> Vector:
        """From the row that starts at `row`, whose elements are `step` apart."""
        b, real = self._b, real_of(dtype)
        kind, parts = stored_type(real), dtype.itemsize // real.itemsize
        if stride is Stride.UNIT:
            length, place = b.width * parts, b.offset(row, self._column, dtype.itemsize)
            run = f"<{length} x {kind}>"
            names = [b.let(f"load {run}, ptr {place}, align 1")]
            if parts > 1:
                names = [b.shuffle(run, names[0], "poison", [*range(k, length, 2)]) for k in (0, 1)]
        elif stride is Stride.ANY:
            return self.gather(dtype, self._places(row, step))
        else:
            names = [b.splat(kind, value) for value in self._element(dtype, row)]
        return self._vector(dtype, names)

    def gather(self, dtype: DType, places: list[str]) -> Vector:
        """From an address for each lane."""
        b, real = self._b, real_of(dtype)
        kind, names = stored_type(real), ["poison"] * (dtype.itemsize // real.itemsize)
        for lane, place in enumerate(places):
            for k, value in enumerate(self._element(dtype, place)):
                vector = f"<{b.width} x {kind}> {names[k]}"
                names[k] = b.let(f"insertelement {vector}, {kind} {value}, i32 {lane}")
        return self._vector(dtype, names)

    def _vector(self, dtype: DType, names: list[str]) -> Vector:
        if dtype.kind == "b":
            truth = self._b.let(f"icmp ne <{self._b.width} x i8> {names[0]}, zeroinitializer")
            return Vector(dtype, truth, raw=names[0])
        return Vector(dtype, *names)

    def store(
        self, x: Vector, row: str, stride: Stride, step: str = "", uncached: bool = False
    ) -> None:
        """The reverse of `load`. An `uncached` store does not fetch the line that it fills."""
        b, real = self._b, real_of(x.dtype)
        kind, names = stored_type(real), [part.name for part in x.parts]
        vector = f"<{b.width} x {kind}>"
        if real.kind == "b":
            names = [b.bytes_of(x)]
        if stride is Stride.UNIT:
            length, place = b.width * len(names), b.offset(row, self._column, x.dtype.itemsize)
            lanes = [k // 2 + k % 2 * b.width for k in range(length)]
            value = names[0] if len(names) == 1 else b.shuffle(vector, names[0], names[1], lanes)
            run, hint = f"<{length} x {kind}>", ""
            if uncached and (words := b.width * x.dtype.itemsize // 8) > 1:
                # Only words need no alignment for that.
                value = b.let(f"bitcast {run} {value} to <{words} x i64>")
                run, hint = f"<{words} x i64>", ", !nontemporal !{i32 1}"
            b.do(f"store {run} {value}, ptr {place}, align 1{hint}")
            return
        for lane, place in enumerate(self._places(row, step)):
            for k, name in enumerate(names):
                value = b.let(f"extractelement {vector} {name}, i32 {lane}")
                part = b.offset(place, real.itemsize) if k else place
                b.do(f"store {kind} {value}, ptr {part}, align 1")

    def _element(self, dtype: DType, place: str) -> list[str]:
        b, real = self._b, real_of(dtype)
        places = [place] if real is dtype else [place, b.offset(place, real.itemsize)]
        return [b.let(f"load {stored_type(real)}, ptr {each}, align 1") for each in places]

    def _places(self, row: str, step: str) -> list[str]:
        places = [self._b.offset(row, self._column, step)]
        while len(places) < self._b.width:
            places.append(self._b.offset(places[-1], step))
        return places
