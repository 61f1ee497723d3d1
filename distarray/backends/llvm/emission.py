"""A program as an LLVM function that works through its operands a tile at a time.

``i64 loop(operands, geometry, first, watched)`` takes a tuple of operands, inputs before outputs,
and starts at tile `first`. At a tile that raises a `watched` flag it stops, with the inputs of that
tile intact, and returns its number times `FLAGS` plus the flags. Otherwise it returns -1.

`geometry` holds the number of tiles; for each axis its length, a tile's length and the number of
tiles along it; then each operand's strides; and then how many bytes into its array each one begins.
Only the last two axes vary within a tile.

A loop may end in a reduction; see `folding`. The flags that this raises count `REDUCED` times, and
stop the loop once the tile is done. If `RESUME` is watched, the first tile only has to be reduced.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.folds import SEGMENT, terms_of
from distarray.backends.insides import FLOAT_OFFSET, TAKE_FLAGS
from distarray.backends.llvm.addresses import Addresses
from distarray.backends.llvm.builder import Builder, DType, Vector, real_of, stored_type
from distarray.backends.llvm.folding import Gathering, reducing_loop, window_address
from distarray.backends.llvm.memory import Lanes, Stride
from distarray.backends.llvm.operations import DOUBT, cast, operation_of, raise_flags
from distarray.backends.llvm.pairwise import pairwise_sum
from distarray.backends.llvm.stages import Stage, Staging, Value, loop_of, plan_stages, saved
from distarray.backends.programs import Program

REDUCED = 2 * DOUBT
RESUME = FLAGS = REDUCED * DOUBT
SCRATCH_ELEMENTS = SEGMENT
"""The most that a tile may have if the program needs scratch tiles."""
_VECTOR_BYTES, _MOST_LANES = 64, 16

_Row = tuple[str, Stride, str]
"""Where a row of an operand lies, as `Lanes` takes it."""


class Signature(NamedTuple):
    """All that a loop is specialised for."""

    program: Program
    dtypes: tuple[DType, ...]
    strides: tuple[Stride, ...]
    ndim: int
    flat: bool
    """Whether each tile is one row, which NumPy's loops can read where it lies."""
    floats: frozenset[int]
    """The inputs that are Python's floats, and not arrays."""
    uncached: bool = False
    """Whether the outputs go straight to main memory."""
    reducer: np.ufunc | None = None
    """What reduces the last output."""
    in_turn: bool = False
    """Whether it goes element by element, and not along each row."""

    def staging(self) -> Staging:
        """The stages of the loop."""

        def direct(value: Value) -> bool:
            stride, same = self.strides[~value[0]], self.dtypes[~value[0]] == value[1]
            return stride is Stride.SCALAR or (stride is Stride.UNIT and self.flat and same)

        return plan_stages(self.program, direct)


def emit(name: str, signature: Signature, staging: Staging) -> str:
    """The text of a module that defines the function `name`."""
    b = _Function(signature, staging).b
    head = f"define i64 @{name}(ptr %operands, ptr %geometry, i64 %first, i32 %watched) nounwind {{"
    return "\n".join([*b.declarations, head, "entry:", *b.lines, "}"])


class _Function:
    def __init__(self, signature: Signature, staging: Staging) -> None:
        self.program, self.dtypes, self.strides, self.ndim, _, self.floats = signature[:6]
        self.uncached, self.reducer, self.in_turn = signature[6:]
        self.terms = range(len(self.dtypes) - terms_of(self.reducer), len(self.dtypes))
        self.stages, self.slots = staging
        kernels = [kernel for kernel, _ in self.program.steps]
        used = [*self.dtypes, *[x for k in kernels for x in (*(k.takes or ()), k.gives, k.dtype)]]
        widest = max([real_of(dtype).itemsize for dtype in used])
        b = self.b = Builder(min(_VECTOR_BYTES // widest, _MOST_LANES))
        self.at = Addresses(b, len(self.dtypes), self.ndim)
        self._allocate(max([dtype.itemsize for dtype in used]))
        self._take_flags()
        with b.loop("%first", self.at.geometry(0)) as tile:
            b.do("store i32 0, ptr %flags")
            self._locate(tile)
            if self.reducer:
                self._compute_and_reduce(tile)
            else:
                self._compute(tile)
        b.do("ret i64 -1")

    def _compute(self, tile: str) -> None:
        for stage in self.stages:
            if stage.keeps or stage is self.stages[-1]:
                self._sweep(stage)
            for number in stage.calls:
                raise_flags(self.b, self._take_flags())  # Some of NumPy's loops clear them.
                self._call(number)
        self._stop_for(raise_flags(self.b, self._take_flags()), tile, self.program.in_place)

    def _compute_and_reduce(self, tile: str) -> None:
        b, itemsize, last = self.b, self.dtypes[-1].itemsize, len(self.dtypes) - 1
        count = self.ndim + len(Gathering._fields)
        fields = [self.at.geometry(self.at.end + k) for k in range(count)]
        period, by_rows, row_step, step = fields[self.ndim :]
        partials, offset = self.at.start(last), "0"
        for axis, index in enumerate(self.indices):
            partials = b.offset(partials, index, self.at.stride(last, axis))
            offset = b.integer("add", offset, b.integer("mul", index, fields[axis]))
        windows = [f"inttoptr (i64 {window_address(k)} to ptr)" for k in range(len(self.terms))]
        for k, window in zip(self.terms, windows):  # There, a tile's rows lie end to end.
            self.at.redirect(k, b.offset(window, offset), b.integer("mul", self.width, itemsize))
        fresh = b.let(f"icmp ult i32 %watched, {RESUME}")
        with b.only_if(b.let(f"or i1 {fresh}, {b.integer('icmp ne', tile, '%first')}")):
            self._compute(tile)
        gathered = b.integer("urem", b.integer("add", tile, 1), period)
        with b.only_if(b.integer("icmp eq", gathered, 0)):
            by_rows = b.integer("icmp ne", by_rows, 0)
            rows = b.let(f"select i1 {by_rows}, i64 {self.height}, i64 1")
            joined = b.let(f"select i1 {by_rows}, i64 1, i64 {self.height}")
            earlier = b.integer("udiv", offset, itemsize)
            length = b.integer("add", earlier, b.integer("mul", joined, self.width))
            with b.loop(0, rows) as row:
                values = [b.offset(x, b.integer("mul", row, self.width), itemsize) for x in windows]
                self._reduce(values, length, b.offset(partials, row, row_step), step)
            self._stop_for(b.let(f"mul i32 {self._take_flags()}, {REDUCED}"), tile)

    def _reduce(self, values: list[str], count: str, partials: str, step: str) -> None:
        b, dtype = self.b, self.dtypes[-1]
        loop, size = reducing_loop(self.reducer, dtype), dtype.itemsize
        sums = self.reducer is np.add and dtype.kind == "f" and not self.in_turn
        if sums and (address := pairwise_sum(dtype)):
            kind = stored_type(dtype)
            function = f"inttoptr (i64 {address} to ptr)"
            part = b.let(f"call {kind} {function}(ptr {values[0]}, i64 {count})")
            total = b.let(f"fadd {kind} {b.let(f'load {kind}, ptr {partials}')}, {part}")
            b.do(f"store {kind} {total}, ptr {partials}")
        elif len(values) > 1:  # It has an outer loop, which runs once, and then the inner one.
            self._call_loop(loop, [*values, partials], [0, 0, 0, size, size], [1, count])
        else:
            self._call_loop(loop, [partials, values[0], partials], [step, size, step], [count])

    def _allocate(self, itemsize: int) -> None:
        b = self.b
        b.do("%flags = alloca i32")
        b.do("%call = alloca [15 x i64]")
        # One more cache line each keeps the tiles from competing for the same sets of the cache.
        room = f"alloca [{SCRATCH_ELEMENTS * itemsize + 64} x i8], align 64"
        tiles = {slot: b.let(room) for slot in set(self.slots.values())}
        self.tiles = {value: tiles[slot] for value, slot in self.slots.items()}
        self.scalars: dict[int, str] = {}
        for k in [k for k, stride in enumerate(self.strides) if stride is Stride.SCALAR]:
            is_float, kind = k in self.floats, f"i{8 * self.dtypes[k].itemsize}"
            start = b.offset(self.at.operand(k), FLOAT_OFFSET) if is_float else self.at.start(k)
            value = b.let(f"load {kind}, ptr {start}, align 1")
            # On the stack it needs no register for its address.
            self.scalars[k] = b.let(f"alloca {kind}, align 16")
            b.do(f"store {kind} {value}, ptr {self.scalars[k]}")
        self.constants: dict[Value, str] = {}
        for stage in self.stages:
            for kernel, arguments in [self.program.steps[number] for number in stage.calls]:
                for k, dtype in zip(arguments, kernel.takes or ()):
                    if k < 0 and self.strides[~k] is Stride.SCALAR:
                        place = b.let(f"alloca [{b.width * dtype.itemsize} x i8], align 64")
                        lanes, self.constants[k, dtype] = Lanes(b, "0"), place
                        x = lanes.load(self.dtypes[~k], self.scalars[~k], Stride.SCALAR)
                        lanes.store(cast(b, x, dtype), place, Stride.UNIT)

    def _locate(self, tile: str) -> None:
        b = self.b
        self.indices, corner, lengths = ([""] * self.ndim for _ in range(3))
        for axis in reversed(range(self.ndim)):
            length, step, count = (self.at.geometry(1 + 3 * axis + k) for k in range(3))
            self.indices[axis] = b.integer("urem", tile, count)
            corner[axis] = b.integer("mul", self.indices[axis], step)
            lengths[axis] = b.integer("min", step, b.integer("sub", length, corner[axis]))
            tile = b.integer("udiv", tile, count)
        self.height, self.width = lengths[-2:]
        self.at.locate(corner)

    def _take_flags(self) -> str:
        return self.b.let(f"call i32 inttoptr (i64 {TAKE_FLAGS} to ptr)()")

    def _stop_for(self, raised: str, tile: str, undoes: bool = False) -> None:
        b = self.b
        flags = b.let(f"and i32 {raised}, %watched")
        with b.only_if(b.let(f"icmp ne i32 {flags}, 0")):
            if undoes:
                self._undo()
            wide = b.let(f"zext i32 {flags} to i64")
            b.do(f"ret i64 {b.integer('add', b.integer('mul', tile, FLAGS), wide)}")

    def _overwritten(self) -> dict[int, Value]:
        """For each operand whose old values are saved, where."""
        count = len(self.program.outputs)
        numbers = range(count - len(self.terms) if self.program.in_place else 0)
        return {len(self.dtypes) - count + k: saved(self.program, k) for k in numbers}

    def _undo(self) -> None:
        """Restore the outputs. This is rare, so it goes by elements, which takes little code."""
        b = self.b
        with b.loop(0, self.height) as row, b.loop(0, self.width) as column:
            index = b.integer("add", b.integer("mul", row, self.width), column)
            for k, value in self._overwritten().items():
                kind, size = f"i{8 * value[1].itemsize}", value[1].itemsize
                old = b.let(f"load {kind}, ptr {b.offset(self.tiles[value], index, size)}, align 1")
                place = b.offset(self.at.row(k, row), column, self.at.stride(k, -1))
                b.do(f"store {kind} {old}, ptr {place}, align 1")

    def _sweep(self, stage: Stage) -> None:
        """Go through each row by vectors, and through what is left of it by single elements."""
        b = self.b
        whole = b.integer("and", self.width, -b.width)
        last = b.integer("sub", self.width, b.width)
        # If elements can be computed twice, a last vector that overlaps is quicker for many.
        overlaps = not (self.program.in_place and stage is self.stages[-1])
        if overlaps:
            left = b.integer("min", whole, b.integer("sub", self.width, whole))
            many = b.integer("icmp sgt", left, 2)
            whole = b.let(f"select i1 {many}, i64 {self.width}, i64 {whole}")
        with b.loop(0, self.height) as row:
            first = b.integer("mul", row, self.width)
            # Loads can have to wait for the addresses of earlier stores, so those come first.
            rows = {k: self._row(k, row) for k in self._operands_of(stage)}
            with b.only_if(b.integer("icmp ne", whole, 0)), b.loop(0, whole, b.width) as column:
                start = b.integer("min", column, last) if overlaps else column
                self._body(stage, Lanes(b, start), rows, first)
            rest = b.only_if(b.integer("icmp ne", whole, self.width))
            with rest, b.loop(whole, self.width) as column, b.single_lane():
                self._body(stage, Lanes(b, column), rows, first)

    def _operands_of(self, stage: Stage) -> list[int]:
        """Those that `stage` reads or writes."""
        read = [k for number in stage.steps for k in self.program.steps[number][1]]
        read += [k for k, _ in stage.keeps]
        written = len(self.program.outputs) if stage is self.stages[-1] else 0
        outputs = range(len(self.dtypes) - written, len(self.dtypes))
        return [*dict.fromkeys([~k for k in read if k < 0]), *outputs]

    def _row(self, k: int, row: str) -> _Row:
        stride = self.strides[k]
        step = "" if stride in (Stride.UNIT, Stride.SCALAR) else self.at.stride(k, -1)
        return self.scalars.get(k) or self.at.row(k, row), stride, step

    def _body(self, stage: Stage, lanes: Lanes, rows: dict[int, _Row], first: str) -> None:
        """`first` is the row's place in scratch."""
        b, steps = self.b, self.program.steps
        known: dict[int, Vector] = {}

        def scratch(value: Value) -> str:
            return b.offset(self.tiles[value], first, value[1].itemsize)

        def read(k: int, dtype: DType) -> Vector:
            if k < 0 and k not in known:
                known[k] = lanes.load(self.dtypes[~k], *rows[~k])
            elif k not in known:
                held = steps[k][0].dtype
                known[k] = lanes.load(held, scratch((k, held)), Stride.UNIT)
            return cast(b, known[k], dtype)

        for number in stage.steps:
            kernel, arguments = steps[number]
            operation = operation_of(kernel)
            assert operation and kernel.takes
            result = operation(b, *map(read, arguments, kernel.takes))
            known[number] = cast(b, result, kernel.dtype)
        for value in stage.keeps:
            lanes.store(read(*value), scratch(value), Stride.UNIT)
        outputs = self.program.outputs if stage is self.stages[-1] else ()
        for at, value in self._overwritten().items() if outputs else ():
            old = lanes.load(value[1], *rows[at])
            lanes.store(old, scratch(value), Stride.UNIT)
        for at, k in enumerate(outputs, len(self.dtypes) - len(outputs)):
            lanes.store(read(k, self.dtypes[at]), *rows[at], self.uncached)

    def _call(self, number: int) -> None:
        b, (kernel, arguments) = self.b, self.program.steps[number]
        values = [*zip(arguments, kernel.takes or ()), (number, kernel.gives)]
        held = self.constants | self.tiles
        places = [held.get(x) or self.at.origin(~x[0]) for x in values]
        steps = [0 if x in self.constants else x[1].itemsize for x in values]
        self._call_loop(loop_of(kernel), places, steps, [b.integer("mul", self.height, self.width)])

    def _call_loop(self, loop: Any, *arguments: Sequence[object]) -> None:
        """Call one of NumPy's loops, with the operands' addresses, their strides, and counts."""
        b = self.b
        pointers, steps, length = lists = [b.offset("%call", 40 * k) for k in range(3)]
        for kind, start, items in zip(("ptr", "i64", "i64"), lists, arguments):
            for k, item in enumerate(items):
                b.do(f"store {kind} {item}, ptr {b.offset(start, 8 * k)}")
        function, data = (f"inttoptr (i64 {at} to ptr)" for at in loop)
        b.do(f"call void {function}(ptr {pointers}, ptr {length}, ptr {steps}, ptr {data})")
