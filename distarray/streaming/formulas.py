"""How to get any region of an unread array: from a file, or from regions of other formulas.

``u[1:] - u[:-1]`` is a `Mapped` of two `Selected` of one `Stored`. Its rows 4 to 7 need rows 5 to 8
and rows 4 to 7 of the file. A formula's values never change, and computing one sends nothing.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.io.sources import Region, Source, as_slices
from distarray.layout.boxes import Shape
from distarray.layout.plans.alignment import broadcast_labels
from distarray.layout.strides import dense_strides

Need = tuple["Formula", Region]
Axes = Sequence[int | None]
"""For each axis of an operand: the axis of the result that it follows, or None to need it whole."""


class Grain(NamedTuple):
    """How an axis lies in the files, which decides where slabs are cut."""

    chunk: int = 1
    step: int = 0
    """How many elements apart its neighbours are stored."""
    sharded: bool = False
    """Whether ranks split the axis when the array is read in."""


class Formula:
    """An array that is defined by its `operands`. One without operands is a leaf."""

    kept: DistArray | None = None
    """All the values, if they are in memory. Nothing writes to them."""
    is_costly = False
    """Whether an element is made of many, so that it should not be computed over and over."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        grains: Sequence[Grain],
        operands: Sequence["Formula"] = (),
    ) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.grains, self.operands = tuple(grains), tuple(operands)
        self.size = prod(self.shape)
        self.nbytes = self.size * dtype.itemsize
        self.depth: int = 1 + max([each.depth for each in operands], default=0)
        self.is_costly = any([each.is_costly for each in operands])
        self._leaves = {leaf: None for each in operands for leaf in each.leaves}

    @property
    def leaves(self) -> list["Formula"]:
        """Those that it is made of, in an order that is the same on all ranks."""
        return list(self._leaves) or [self]

    @property
    def files(self) -> list["Stored"]:
        """The leaves that are in files."""
        return [leaf for leaf in self.leaves if isinstance(leaf, Stored)]

    @property
    def chunk(self) -> Shape:
        """The shape of the pieces that are best asked for whole."""
        return tuple([max(min(grain.chunk, n), 1) for grain, n in zip(self.grains, self.shape)])

    def needs(self, region: Region) -> Sequence[Need]:
        """What `region` is computed from."""
        return ()

    def compute(self, region: Region, *values: Any) -> Any:
        """`region` as a NumPy array, given the values of its needs. It writes to none of them."""
        raise NotImplementedError


def whole_region(shape: Shape) -> Region:
    """All of an array."""
    return tuple(map(range, shape))


def _grains(shape: Shape, chunk: Shape | None, fortran: bool, sharded: Any) -> list[Grain]:
    axes = range(len(shape))
    steps = dense_strides(shape, axes[::-1] if fortran else axes)
    return [Grain(chunk[k] if chunk else 1, steps[k], k in sharded) for k in axes]


class Stored(Formula):
    """An array in files, which would be read in with `layout`."""

    def __init__(self, source: Source, layout: Any) -> None:
        grains = _grains(source.shape, source.chunk, source.fortran, layout.sharded_axes)
        super().__init__(source.shape, source.dtype, grains)
        self.source, self.layout, self.stamps = source, layout, source.stamps

    def follow_chunks(self) -> None:
        """From now on, `stamps` also tell of a write to a chunk of a Zarr array."""
        self.stamps = tuple([stamp.following_chunks() for stamp in self.stamps])


class Held(Formula):
    """A sharded array that nothing else can reach."""

    def __init__(self, array: DistArray) -> None:
        sharded = getattr(array._layout, "sharded_axes", ())
        super().__init__(array.shape, array.dtype, _grains(array.shape, None, False, sharded))
        self.kept = array


class Constant(Formula):
    """A NumPy array that every rank has, and that nothing else can reach."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape, array.dtype, [Grain()] * array.ndim)
        self._array = array

    def compute(self, region: Region, *values: Any) -> Any:
        return self._array[(*as_slices(region), ...)]


def leading(operands: Sequence[Formula]) -> Formula:
    """The operand whose grain counts most."""
    return max(operands, key=_precedence)


def _precedence(formula: Formula) -> tuple[bool, int]:
    return bool(formula.files), formula.size


class Mapped(Formula):
    """A `kernel` of operands, each of whose axes follows one of the result or is needed whole.

    The kernel's result is broadcast to the region. Along the axes in `entire` it has the full
    length, as that of a scan has, and is cut down.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        operands: Sequence[Formula],
        axes: Sequence[Axes],
        shape: Sequence[int],
        dtype: DType,
        entire: Sequence[int] = (),
    ) -> None:
        grains = [Grain(n if k in entire else 1) for k, n in enumerate(shape)]
        for operand, own in sorted(zip(operands, axes), key=lambda pair: _precedence(pair[0])):
            for grain, axis in zip(operand.grains, own):
                if axis is not None:
                    grains[axis] = grain
        super().__init__(shape, dtype, grains, operands)
        self.kernel, self.axes, self._entire = kernel, axes, entire
        self.errors: Any = np.geterr()

    def needs(self, region: Region) -> Sequence[Need]:
        return [
            (x, tuple([range(n) if k is None else region[k] for k, n in zip(own, x.shape)]))
            for x, own in zip(self.operands, self.axes)
        ]

    def compute(self, region: Region, *values: Any) -> Any:
        with np.errstate(**self.errors):
            result = np.asarray(self.kernel(*values), self.dtype)
        if self._entire:
            cuts = enumerate(as_slices(region))
            result = result[tuple([cut if k in self._entire else slice(None) for k, cut in cuts])]
        shape = tuple(map(len, region))
        return result if result.shape == shape else np.broadcast_to(result, shape)


def broadcast(x: Formula, shape: Shape) -> Formula:
    """``np.broadcast_to(x, shape)``."""
    if x.shape == shape:
        return x
    return Mapped(np.asarray, [x], [broadcast_labels(x.shape, shape)], shape, x.dtype)


def permuted(x: Formula, order: Sequence[int]) -> Formula:
    """``x.transpose(order)``."""
    shape, axes = [x.shape[k] for k in order], np.argsort(order).tolist()
    return Mapped(lambda values: values.transpose(order), [x], [axes], shape, x.dtype)
