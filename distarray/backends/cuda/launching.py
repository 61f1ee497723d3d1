"""Share a kernel's work out among threads, once for operands of given shapes and strides."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from threading import get_ident
from typing import Any, NamedTuple

import cupy
import numpy as np

from distarray.backends.cuda.kernels import LARGEST_RESULT, THREADS, Listing, Signature, compiled
from distarray.backends.cuda.selection import select
from distarray.backends.cuda.statements import as_scalar
from distarray.backends.host import DType
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.strides import merged_axes

huge = 1 << 30
"""From this many elements on, a kernel counts them in 64 bits. Tests lower it."""

_WARP = 32
_BLOCKS = 2048
"""About as many as keep a large GPU busy."""
_SHORTEST_PART, _LONGEST_WALK = 16, 1024
"""In elements for each thread."""
_PARAMETER_BYTES = 4096
"""The most that every GPU takes for the arguments of a kernel."""


class Rows(NamedTuple):
    """The axes of `shape` that tell rows apart, and those along a row. The last vary fastest."""

    shape: Shape
    kept: tuple[int, ...]
    along: tuple[int, ...]
    are_columns: bool = False
    """Whether neighbouring addresses lie in different rows."""


class _Sharing(NamedTuple):
    """The last fields of a kernel's ``Geometry``."""

    rows: int
    length: int
    parts: int
    lanes: int
    spacing: int = 1
    """How far apart the lanes of one row are among the threads."""

    @property
    def blocks(self) -> int:
        return -(-self.rows * self.lanes // THREADS) * self.parts


class Launch(NamedTuple):
    """A kernel, and how it works through its operands. It serves as the host's `Launch` does."""

    kernel: Any
    grid: tuple[int]
    geometry: Any
    numbers: list[tuple[int, DType]]
    """The inputs that are the host's numbers, each with the dtype that it is taken in."""
    partial_bytes: int

    def displaced(self, offsets: list[int], words: object = None) -> "Launch":
        """The same for arrays in which the operands lie at `offsets`."""
        geometry = self.geometry.copy()
        geometry.view(np.int64)[: len(offsets)] = offsets
        return self._replace(geometry=geometry)

    def start(self, operands: Sequence[Any]) -> int:
        """Queue the work on the current stream. It never stops halfway, and so returns -1."""
        select()
        arguments = [*operands, 0, 0, self.geometry]
        for k, dtype in self.numbers:
            arguments[k] = as_scalar(arguments[k], dtype)
        if self.partial_bytes:
            arguments[-3:-1] = cupy.cuda.alloc(self.partial_bytes), counters()
        self.kernel(self.grid, (THREADS,), arguments)
        return -1


def counters() -> Any:
    """Zeros, in which the parts of rows count themselves. Kernels that may overlap share none."""
    return _counters(cupy.cuda.get_current_stream(), get_ident())


@lru_cache(64)
def _counters(stream: Any, thread: int) -> Any:
    return cupy.zeros(_BLOCKS, np.uint32)


def plan_launch(listing: Listing, operands: Sequence[Any], rows: Rows) -> Launch | None:
    """For inputs and outputs that broadcast to a shape with elements. None if it is no use."""
    traits = [(x.shape, x.strides) if isinstance(x, cupy.ndarray) else None for x in operands]
    return _plan(listing, tuple(traits), rows, prod(rows.shape) >= huge)


@cached
def _plan(listing: Listing, traits: tuple[Any, ...], rows: Rows, is_huge: bool) -> Launch | None:
    forms = [form or ((), ()) for form in traits]
    kept, outer = merged_axes(rows.shape, rows.kept, forms)
    along, inner = merged_axes(rows.shape, rows.along, forms, least=1)
    strides = [None if form is None else (*a, *b) for form, a, b in zip(traits, outer, inner)]
    distinct = list(dict.fromkeys(filter(None, strides)))
    words = [*[0] * len(traits), *kept, *along, *[step for own in distinct for step in own]]
    sharing = _share_out(listing, prod(kept), prod(along), rows.are_columns)
    if sharing is None or 8 * (len(words) + 2 * len(traits) + 8) > _PARAMETER_BYTES:
        return None
    kinds = tuple([None if own is None else distinct.index(own) for own in strides])
    select()
    try:
        kernel = compiled(Signature(listing, kinds, len(kept), len(kept) + len(along), is_huge))
    except NotImplementedError:
        return None
    numbers = [(k, dtype) for k, dtype in enumerate(listing.inputs) if traits[k] is None]
    partials = sharing.rows * sharing.parts if listing.reductions and sharing.parts > 1 else 0
    geometry = _struct([*words, *sharing])
    return Launch(kernel, (sharing.blocks,), geometry, numbers, partials * LARGEST_RESULT)


def _struct(words: list[int]) -> Any:
    """CuPy passes an array of one element by value."""
    return np.array(words, np.int64).view(f"V{8 * len(words)}")


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def _share_out(listing: Listing, rows: int, length: int, are_columns: bool) -> _Sharing | None:
    """None if a few long rows would leave the GPU idle.

    That of a reduction follows from its rows alone, so it adds in one order whatever its inputs.
    """
    if not listing.reductions:
        return _Sharing(1, length, -(-length // (THREADS * listing.batch)), THREADS)
    # Neighbouring threads must take neighbouring addresses, be those in one row or in several.
    most = THREADS // min(_power_of_two(2 * rows - 1), _WARP) if are_columns else THREADS
    lanes = min(most, _power_of_two(length // 4))
    whole = _Sharing(rows, length, 1, lanes, THREADS // lanes if are_columns else 1)
    walk = length // lanes
    parts = max(min(_BLOCKS // whole.blocks, walk // _SHORTEST_PART), 1)
    if listing.takes_parts:
        return whole._replace(parts=parts)
    return None if parts > _BLOCKS // 128 and walk > _LONGEST_WALK else whole


def compute(
    listing: Listing, inputs: Sequence[Any], shape: Shape, axes: tuple[int, ...]
) -> list[Any] | None:
    """New outputs, for rows along `axes`; see `plan_launch`. Those of a row keep `axes`."""
    select()
    largest = max(inputs, key=lambda x: x.size if isinstance(x, cupy.ndarray) else -1)
    reduced = [1 if axis in axes else n for axis, n in enumerate(shape)]
    outputs = [
        cupy.empty(shape if k in listing.varying else reduced, t) for k, t in listing.outputs
    ]
    operands = (*inputs, *outputs)
    launch = plan_launch(listing, operands, _rows_of(shape, axes, largest.shape, largest.strides))
    if launch is None:
        return None
    launch.start(operands)
    return outputs


@cached
def _rows_of(shape: Shape, axes: tuple[int, ...], lengths: Shape, strides: Shape) -> Rows:
    """The innermost axis is that of an operand with `lengths` and `strides`."""
    own = enumerate(zip(lengths, strides), len(shape) - len(lengths))
    steps = {axis: abs(step) for axis, (n, step) in own if n > 1 and step}
    kept = tuple([axis for axis in range(len(shape)) if axis not in axes])
    return Rows(shape, kept, axes, min(steps, key=steps.__getitem__, default=None) in kept)
