"""`Generator` and `default_rng`."""

from typing import Any, cast

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.backends.host import HOST, Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box
from distarray.routines.random import choosing
from distarray.routines.random.sampler import Sampler, distribution, plain_when_alone
from distarray.routines.random.seeding import shared_seed
from distarray.routines.random.stream import CAN_JUMP, Stream


class Generator(Sampler):
    """As ``numpy.random.Generator``, for distributed arrays. Every rank keeps the same state."""

    integers = distribution("integers")
    multivariate_hypergeometric = distribution("multivariate_hypergeometric")

    def __init__(self, bit_generator: Any) -> None:
        self._source = np.random.Generator(bit_generator)

    def __repr__(self) -> str:
        return f"distarray.random.{self._source}"

    @property
    def bit_generator(self) -> Any:
        """NumPy's bit generator, which holds the state."""
        return self._source.bit_generator

    def spawn(self, n_children: int) -> "list[Generator]":
        """Independent generators, the same on all ranks."""
        return list(map(Generator, self.bit_generator.spawn(n_children)))

    @plain_when_alone
    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
        **where: Any,
    ) -> Any:
        """As NumPy's. Collective if `a` or `p` is distributed, or a large draw has weights."""
        return choosing.choice(self, a, size, replace, p, where, axis, shuffle=shuffle)

    @plain_when_alone
    def permutation(self, x: Any, axis: int = 0, **where: Any) -> Any:
        """As NumPy's. For an integer it sends nothing; an array's elements move."""
        return choosing.permutation(self, x, axis, where)

    @plain_when_alone
    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        """As NumPy's. Collective."""
        return choosing.permuted(self, x, axis, out)

    @plain_when_alone
    def shuffle(self, x: Any, axis: int = 0) -> None:
        """As NumPy's. A distributed array keeps its layout, and its elements move."""
        choosing.shuffle(self, x, axis=axis)

    def _jumps(self) -> bool:
        return isinstance(self.bit_generator, CAN_JUMP)

    def _unit(self, dtype: DType, mesh: DeviceMesh, layout: Layout) -> DistArray:
        """NumPy's own numbers, if each rank can jump to its parts of the one stream."""
        if not self._jumps():
            return super()._unit(dtype, mesh, layout)
        stream, shape, backend = Stream(self.bit_generator, dtype), layout.shape, mesh._backend

        def fill(block: Block, box: Box) -> None:
            if backend is HOST:
                stream.fill(block, box, shape)
            else:
                cast(Any, backend).draw_uniform(
                    block, box, shape, self.bit_generator.state, shape, 1
                )

        result = generate(mesh, layout, dtype, fill)
        self.bit_generator.state = stream.seek(layout.size)
        return result


def default_rng(seed: Any = None) -> Generator:
    """As ``numpy.random.default_rng``. Without a seed it is collective: ranks share rank 0's."""
    if isinstance(seed, Generator):
        return seed
    seed = seed._source if isinstance(seed, Sampler) else shared_seed(seed)
    return Generator(np.random.default_rng(seed).bit_generator)
