"""How an array that names no mesh is cut among many ranks.

Slabs are best while they are thick. Thin ones send much of themselves as halos, and leave ranks
idle. So the same ranks are also arranged as a *lattice*, of up to four dimensions that multiply
to a nearly square plane and to a nearly cubic grid: 512 ranks are (8, 4, 2, 8), which gives
32 x 16 and 8 x 8 x 8.

Arrays of like shapes, such as n x n and (n + 1) x (n - 2), have to be cut alike. Every threshold
here therefore lies halfway between two powers of two, where few arrays do.
"""

from itertools import product
from math import log2, prod

from distarray.layout.boxes import Shape
from distarray.layout.caches import cached

FEW_RANKS = 8
"""Up to here, blocks would save too little to be worth a second all-to-all in each FFT."""

_THICK = 2**4.5
"""From this many rows on, a slab's halos are under a tenth of it."""
_LONG = 1 / 8
"""A shorter axis, relative to the longest, holds components or levels."""
_LARGE_FIELD = 2**15.5
"""With fewer elements, work on one field is too little to be worth sharing."""
_FIELD_DOUBLINGS = 5
"""A field's first axis is at least 2**5 times as long as the axes that count the fields."""
_LAST_AXIS_PRICE = 2.9
"""Pencils keep rows contiguous and suit FFTs, which is worth this many times the halo of blocks."""


class Lattice(tuple[int, ...]):
    """The shape of a lattice. It equals no plain tuple, so a user's mesh is never taken for it."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) is Lattice and tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


@cached
def lattice_of(ranks: int) -> Lattice | None:
    """The lattice of `ranks`; None if they are few, or their number is prime."""
    if ranks <= FEW_RANKS:
        return None
    divisors = [k for k in range(1, ranks + 1) if ranks % k == 0]
    cubes = [
        (a, b, ranks // a // b) for a, b in product(divisors, repeat=2) if ranks % (a * b) == 0
    ]
    a, b, c = sorted(min(cubes, key=sum), reverse=True)
    share = min([k for k in divisors if b % k == 0], key=lambda k: (a * k + b // k * c, -k))
    sizes = [size for size in (a, share, b // share, c) if size > 1]
    return Lattice(sizes) if len(sizes) > 1 else None


def is_thin(shape: Shape, ranks: int) -> bool:
    """Whether an array in slabs, along its first axis with a row for each rank, has thin ones."""
    return bool(shape) and next((n for n in shape if n >= ranks), 0) < _THICK * ranks


def field_axes(shape: Shape, ranks: int) -> int:
    """How many leading axes only count a few large fields, as in a velocity of shape (3, n, n).

    Programs take ``u[k]`` from such an array. If that lay on one rank, the others would be idle,
    and half of it would travel to meet any array of its own shape.
    """
    if ranks == 1 or shape[:-1] == (ranks,):  # A row for each rank is meant to be cut so.
        return 0
    doublings = [round(log2(max(n, 1))) for n in shape]
    most = _THICK * ranks if len(shape) == 2 else _THICK  # More images than that are a batch.
    for axis in range(1, len(shape)):
        if shape[axis - 1] >= most or prod(shape[axis:]) < _LARGE_FIELD:
            break
        if doublings[axis] >= max(doublings[:axis]) + _FIELD_DOUBLINGS:
            return axis
    return 0


@cached
def block_axes(shape: Shape, lattice: Lattice) -> tuple[int, ...]:
    """The axis that each dimension cuts, so that all ranks work and blocks have least surface."""
    longest = max(*shape, 1)
    lengths = [2.0 ** round(log2(max(n, 1) / longest)) for n in shape]
    axes = sorted(sorted(range(len(shape)), key=lambda axis: -lengths[axis])[:4])
    long = [axis for axis in axes if lengths[axis] >= _LONG]

    def price(choice: tuple[int, ...]) -> tuple[int, float, int]:
        parts = {axis: prod([n for n, k in zip(lattice, choice) if k == axis]) for axis in choice}
        busy = prod([min(count, shape[axis]) for axis, count in parts.items()])
        surface = sum([count / lengths[axis] for axis, count in sorted(parts.items())])
        surface *= _LAST_AXIS_PRICE if len(long) > 2 and long[-1] in parts else 1
        return -busy, surface, -len(parts)

    return min(product(axes, repeat=len(lattice)), key=price)
