"""`Generator` and `default_rng`."""

from math import prod
from typing import Any

import numpy as np

from distarray.core.construction import generate
from distarray.core.local_blocks import as_shape
from distarray.core.operands import store
from distarray.layout.boxes import Box
from distarray.routines.creation import site
from distarray.routines.random.stream import Stream
from distarray.runtime.backend import Block
from distarray.runtime.mesh import default_mesh


class Generator:
    """As ``numpy.random.Generator``, for distributed arrays. Every rank keeps the same state."""

    def __init__(self, bit_generator: Any) -> None:
        if not isinstance(bit_generator, (np.random.PCG64, np.random.PCG64DXSM)):
            raise TypeError(
                f"each rank has to jump to its own part of the stream, which {bit_generator!r} "
                "cannot do; use PCG64 or PCG64DXSM"
            )
        self.bit_generator: Any = bit_generator

    def random(
        self, size: Any = None, dtype: Any = np.float64, out: Any = None, **where: Any
    ) -> Any:
        """Uniform numbers in [0, 1), equal to NumPy's bit for bit. Sends nothing."""
        local = np.random.Generator(self.bit_generator)
        if size is None and out is None:
            return local.random(None, dtype)
        local.random(0, dtype)
        shape = out.shape if size is None else as_shape(size)
        mesh, layout = site(shape, **where)
        stream = Stream(self.bit_generator, dtype)

        def fill(block: Block, box: Box) -> None:
            stream.fill(block, box, shape)

        result = store(out, generate(mesh, layout, np.dtype(dtype), fill), "no")
        self.bit_generator.state = stream.seek(prod(shape))
        return result


def default_rng(seed: Any = None) -> Generator:
    """As ``numpy.random.default_rng``. Without a seed it is collective: ranks share rank 0's."""
    if isinstance(seed, Generator):
        return seed
    if seed is None:
        seed = default_mesh()._transport.broadcast_object(np.random.SeedSequence().entropy, 0)
    return Generator(np.random.default_rng(seed).bit_generator)
