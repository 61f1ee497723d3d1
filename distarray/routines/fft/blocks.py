"""Transforms along an axis that every block spans."""

from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends import loops
from distarray.backends.host import HOST, DType
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.layout.caches import cached
from distarray.layout.grid import even_split

FROM_HALF = ("irfft", "hfft")
"""Transforms that read half of a Hermitian sequence, and give a real one."""
TO_HALF = ("rfft", "ihfft")
"""Transforms that read a real sequence, and give half of a Hermitian one."""
OPPOSITE_NORM: Any = {
    None: "forward",
    "backward": "forward",
    "forward": "backward",
    "ortho": "ortho",
}
"""What scales a transform as a norm scales its inverse."""

host_kernels: ContextVar[Any] = ContextVar("host_kernels", default=np.fft)
"""What transforms blocks in host memory. It has the one-dimensional functions of ``np.fft``."""


class Step(NamedTuple):
    """A call of one of NumPy's one-dimensional transforms."""

    name: str
    n: int
    axis: int
    norm: Any = None

    @property
    def length(self) -> int:
        """The length of the axis afterwards."""
        return self.n // 2 + 1 if self.name in TO_HALF else self.n

    def result_type(self, dtype: DType) -> DType:
        """The dtype afterwards. Raises what NumPy would about the arguments."""
        return _result_type(self.name, min(self.n, 2), self.norm and str(self.norm), dtype)


@cached
def _result_type(name: str, n: int, norm: str | None, dtype: DType) -> DType:
    result: DType = getattr(np.fft, name)(np.ones(2, dtype), n, norm=norm).dtype
    return result


def transform_blocks(x: DistArray, step: Step, *, spare: bool = False) -> DistArray:
    """Take `step`, whose axis is whole in `x`. A `spare` array may be overwritten. Local."""
    mesh, layout = x._mesh, grid_of(x)
    split = even_split(step.length, layout.splits[step.axis].dims, mesh._shape)
    kernels = host_kernels.get() if mesh._backend is HOST else mesh._backend.xp.fft
    function = partial(getattr(kernels, step.name), n=step.n, norm=step.norm)
    dtype = step.result_type(x.dtype)
    blocks = [
        loops.transform(function, block, step.axis, step.length, dtype, spare)
        for block in blocks_of(x)
    ]
    return assemble(DistArray, mesh, layout.with_axis(step.axis, step.length, split), blocks, dtype)
