"""The vectors of an iteration: one layout for all of them, and orthonormal bases."""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty, generate
from distarray.arrays.operands import as_array, mesh_of
from distarray.backends.host import Block, DType
from distarray.layout.boxes import Box
from distarray.layout.grid import GridLayout
from distarray.layout.plans.views import stacked_layout
from distarray.primitives.movement.redistribution import arranged, redistribute
from distarray.primitives.reducing.reduction import keep_partial
from distarray.scipy import blocks
from distarray.scipy.blocks import plain, rows_layout
from distarray.scipy.calls import is_sharded
from distarray.scipy.sparse.linalg.operators import LinearOperator
from distarray.scipy.sparse.storage import layout_of

_NOISE_RUN = 1 << 14
"""How many elements of a random vector come from one stream."""


class Space:
    """The vectors along an `axis` of `a`. They lie as suits `a`, or else as `like` does."""

    def __init__(self, a: LinearOperator, axis: int, dtype: DType, *like: Any) -> None:
        self.dtype, self.length = dtype, a.shape[axis]
        self.mesh = a._mesh or mesh_of(*like)
        self.layout = rows_layout(self.mesh, (self.length,))
        if a._splits:
            self.layout = layout_of(self.mesh, a._splits[axis])
        elif like and is_sharded(like[0]) and like[0].shape == (self.length,):
            given = as_array(like[0], self.mesh)._layout.reduced
            if isinstance(given, GridLayout) and given.sharded_axes:
                self.layout = given

    def fit(self, x: Any) -> Any:
        """`x` as one of these vectors, for reading."""
        return arranged(as_array(x, self.mesh), self.layout)

    def copy(self, x: Any) -> Any:
        """A vector or a column, as a new one of these vectors."""
        flat = as_array(x, self.mesh).reshape(self.length)
        return redistribute(flat, self.layout).astype(self.dtype, copy=False)

    def zeros(self) -> Any:
        """The zero vector."""
        return generate(self.mesh, self.layout, self.dtype, lambda block, _: block.fill(0))

    def noise(self, *seed: int) -> Any:
        """A random vector, which does not depend on the layout."""

        def fill(block: Block, box: Box) -> None:
            ((start, stop),) = box
            runs = range(start // _NOISE_RUN, -(-stop // _NOISE_RUN))
            draws = [np.random.default_rng([*seed, k]).uniform(-1, 1, _NOISE_RUN) for k in runs]
            own = np.concatenate(draws)[start % _NOISE_RUN :][: stop - start]
            block[...] = self.mesh._backend.adopt(own)

        return generate(self.mesh, self.layout, self.dtype, fill)

    def stack(self, count: int) -> Any:
        """Room for `count` vectors, as rows."""
        rows: DistArray = empty(self.mesh, stacked_layout(self.layout, count), self.dtype)
        return rows


def working_type(*dtypes: Any) -> DType:
    """The dtype in which SciPy iterates on operands of `dtypes`."""
    return np.result_type(*[d if np.dtype(d).char in "fdFD" else float for d in dtypes])


def inner(x: Any, y: Any) -> Any:
    """The inner product, as one of NumPy's scalars."""
    return plain(np.vdot(x, y))


def norm(x: Any) -> Any:
    """The length, as one of NumPy's scalars."""
    return np.sqrt(inner(x, x).real)


careful_norm = partial(blocks.careful_norm, norm=norm)
"""The length, also of a vector whose squares overflow or underflow."""


def orthogonalized(w: Any, basis: Any) -> tuple[Any, Any]:
    """`w` without its parts along the orthonormal rows of `basis`, and the sizes of those.

    Gram-Schmidt's classical form takes one message for all rows, and twice over is accurate.
    """
    total = 0
    for _ in range(2):
        with keep_partial():  # So that the sums go straight to all ranks.
            sizes = (basis @ (w.conj() if w.dtype.kind == "c" else w)).to_numpy().conj()
        w, total = w - sizes @ basis, total + sizes
    return w, total
