"""Keep track of where a loop's operands lie, in tables on its stack.

Written out for each operand, this arithmetic would take longer to compile than the program itself.
So one short loop locates a tile in all of them.
"""

from collections.abc import Sequence

from distarray.backends.insides import DATA_OFFSET, ITEMS_OFFSET
from distarray.backends.llvm.builder import Builder

_WORD = 8


class Addresses:
    """For `count` operands with `ndim` axes. It reads `geometry`, which `emission` describes."""

    def __init__(self, b: Builder, count: int, ndim: int) -> None:
        self._b, self._count, self._ndim = b, count, ndim
        self._starts, self._origins, self._row_steps = (
            b.let(f"alloca [{count} x i64]") for _ in range(3)
        )
        self.end = 1 + ndim * (3 + count) + count
        """The number of the first field of `geometry` after the operands' own."""
        with b.loop(0, count) as k:  # For a Python float this gives nonsense, which is never used.
            data = b.let(f"load ptr, ptr {b.offset(self.operand(k), DATA_OFFSET)}")
            offset = self.geometry(b.integer("add", k, self.end - count))
            self._put(self._starts, k, b.offset(data, offset))
            self._put(self._row_steps, k, self.stride(k, -2), "i64")

    def _get(self, table: str, k: object, kind: str = "ptr") -> str:
        return self._b.let(f"load {kind}, ptr {self._b.offset(table, k, _WORD)}")

    def _put(self, table: str, k: object, value: str, kind: str = "ptr") -> None:
        self._b.do(f"store {kind} {value}, ptr {self._b.offset(table, k, _WORD)}")

    def operand(self, k: object) -> str:
        """The Python object."""
        return self._get(self._b.offset("%operands", ITEMS_OFFSET), k)

    def geometry(self, index: object) -> str:
        """One field."""
        return self._get("%geometry", index, "i64")

    def stride(self, k: object, axis: int) -> str:
        """That of operand `k` along `axis`."""
        b, first = self._b, 1 + 3 * self._ndim + axis % self._ndim
        if isinstance(k, int):
            return self.geometry(first + k * self._ndim)
        return self.geometry(b.integer("add", b.integer("mul", k, self._ndim), first))

    def start(self, k: int) -> str:
        """The first element of an operand."""
        return self._get(self._starts, k)

    def origin(self, k: int) -> str:
        """Its first element in this tile."""
        return self._get(self._origins, k)

    def row(self, k: int, number: str) -> str:
        """Its first element in a row of the tile."""
        return self._b.offset(self.origin(k), number, self._get(self._row_steps, k, "i64"))

    def locate(self, corner: Sequence[str]) -> None:
        """Go to the tile that begins at the indices `corner`."""
        with self._b.loop(0, self._count) as k:
            origin = self._get(self._starts, k)
            for axis, index in enumerate(corner):
                origin = self._b.offset(origin, index, self.stride(k, axis))
            self._put(self._origins, k, origin)

    def redirect(self, k: int, origin: str, row_step: str) -> None:
        """Have this tile of an operand lie elsewhere."""
        self._put(self._origins, k, origin)
        self._put(self._row_steps, k, row_step, "i64")
