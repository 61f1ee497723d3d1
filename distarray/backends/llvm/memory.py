"""Load and store vectors, whatever the stride and however few elements are left in the row."""

from enum import StrEnum

from distarray.backends.llvm.builder import Builder, DType, Vector, real_of, stored_type


class Stride(StrEnum):
    """How an operand's address changes along a row."""

    SCALAR = "not at all, in any direction"
    ZERO = "not at all"
    UNIT = "by one element"
    ANY = "by a number of bytes that is known only when the loop runs"


class Lanes:
    """The elements of a row from `column` on. If only `count` are left, the last one repeats.

    So spare lanes meet no floating-point error that the real ones do not.
    """

    def __init__(self, b: Builder, column: str, count: str | None) -> None:
        self._b, self._column, self._count = b, column, count
        self._columns: list[str] = []
        self._masks: dict[int, str] = {}
        self._last = count and b.integer("add", column, b.integer("sub", count, 1))

    def load(self, dtype: DType, row: str, stride: Stride, step: str = "") -> Vector:
        """From the row that starts at `row`, whose elements are `step` apart."""
        b, real = self._b, real_of(dtype)
        kind, parts = stored_type(real), dtype.itemsize // real.itemsize
        if stride is Stride.UNIT:
            names = self._load_run(dtype, row, kind, parts)
        elif stride is Stride.ANY:
            names = ["poison"] * parts
            for lane, column in enumerate(self._each_column()):
                for k, value in enumerate(self._element(dtype, b.offset(row, column, step))):
                    vector = f"<{b.width} x {kind}> {names[k]}"
                    names[k] = b.let(f"insertelement {vector}, {kind} {value}, i32 {lane}")
        else:
            names = [b.splat(kind, value) for value in self._element(dtype, row)]
        if dtype.kind == "b":
            names = [b.let(f"icmp ne <{b.width} x i8> {names[0]}, zeroinitializer")]
        return Vector(dtype, *names)

    def store(self, x: Vector, row: str, stride: Stride, step: str = "") -> None:
        """The reverse of `load`."""
        b, real = self._b, real_of(x.dtype)
        kind, names = stored_type(real), [part.name for part in x.parts]
        vector = f"<{b.width} x {kind}>"
        if real.kind == "b":
            names = [b.let(f"zext {b.typed(x)} to {vector}")]
        if stride is not Stride.UNIT:
            for lane, column in enumerate(self._each_column()):
                for k, name in enumerate(names):
                    place = b.offset(b.offset(row, column, step), k * real.itemsize)
                    value = b.let(f"extractelement {vector} {name}, i32 {lane}")
                    b.do(f"store {kind} {value}, ptr {place}, align 1")
            return
        length, place = b.width * len(names), b.offset(row, self._column, x.dtype.itemsize)
        run, value = f"<{length} x {kind}>", self._interleaved(vector, names)
        if self._count is None:
            b.do(f"store {run} {value}, ptr {place}, align 1")
        else:
            arguments = (run, value), ("ptr", place), ("i32", "1"), self._mask(len(names))
            b.intrinsic(f"masked.store.{suffix(length, kind)}.p0", "void", *arguments)

    def _load_run(self, dtype: DType, row: str, kind: str, parts: int) -> list[str]:
        b, length = self._b, self._b.width * parts
        run, place = f"<{length} x {kind}>", b.offset(row, self._column, dtype.itemsize)
        if self._count is None:
            value = b.let(f"load {run}, ptr {place}, align 1")
        else:
            last = self._element(dtype, b.offset(row, self._last, dtype.itemsize))
            spare = self._interleaved(f"<{b.width} x {kind}>", [b.splat(kind, x) for x in last])
            arguments = ("ptr", place), ("i32", "1"), self._mask(parts), (run, spare)
            value = b.intrinsic(f"masked.load.{suffix(length, kind)}.p0", run, *arguments)
        if parts == 1:
            return [value]
        return [b.shuffle(run, value, "poison", list(range(k, length, 2))) for k in (0, 1)]

    def _element(self, dtype: DType, place: str) -> list[str]:
        b, real = self._b, real_of(dtype)
        places = [place] if real is dtype else [place, b.offset(place, real.itemsize)]
        return [b.let(f"load {stored_type(real)}, ptr {each}, align 1") for each in places]

    def _interleaved(self, vector: str, names: list[str]) -> str:
        width = self._b.width
        lanes = [k // 2 + k % 2 * width for k in range(2 * width)]
        return names[0] if len(names) == 1 else self._b.shuffle(vector, names[0], names[1], lanes)

    def _each_column(self) -> list[str]:
        for lane in range(len(self._columns), self._b.width):
            column = self._b.integer("add", self._column, lane)
            self._columns.append(
                self._b.integer("min", column, self._last) if self._count else column
            )
        return self._columns

    def _mask(self, parts: int) -> tuple[str, str]:
        b, length = self._b, self._b.width * parts
        if parts not in self._masks:
            counts = b.splat("i32", b.let(f"trunc i64 {self._count} to i32"))
            counts = self._interleaved(f"<{b.width} x i32>", [counts] * parts)
            lanes = ", ".join([f"i32 {k // parts}" for k in range(length)])
            self._masks[parts] = b.let(f"icmp sgt <{length} x i32> {counts}, <{lanes}>")
        return f"<{length} x i1>", self._masks[parts]


def suffix(length: int, kind: str) -> str:
    """How the name of an intrinsic spells a vector type."""
    return f"v{length}{ {'float': 'f32', 'double': 'f64'}.get(kind, kind) }"
