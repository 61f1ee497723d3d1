"""Transforms along an axis that every block spans."""

from typing import Any, NamedTuple

import numpy as np

from distarray.core.array import DistArray
from distarray.engine.sharded import assemble, blocks_of, grid_of
from distarray.layout.grid import even_split
from distarray.runtime.backend import DType

FROM_HALF = ("irfft", "hfft")
"""Transforms that read half of a Hermitian sequence, and give a real one."""
TO_HALF = ("rfft", "ihfft")
"""Transforms that read a real sequence, and give half of a Hermitian one."""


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
        trial = getattr(np.fft, self.name)(np.ones(2, dtype), min(self.n, 2), norm=self.norm)
        result: DType = trial.dtype
        return result


def transform_blocks(x: DistArray, step: Step) -> DistArray:
    """Take `step`, whose axis is whole in `x`. Nothing is sent."""
    mesh, layout = x._mesh, grid_of(x)
    split = even_split(step.length, layout.splits[step.axis].dims, mesh._shape)
    function = getattr(mesh._backend.xp.fft, step.name)
    blocks = [function(block, step.n, step.axis, step.norm) for block in blocks_of(x)]
    dtype = blocks[0].dtype if blocks else step.result_type(x.dtype)
    return assemble(DistArray, mesh, layout.with_axis(step.axis, step.length, split), blocks, dtype)
