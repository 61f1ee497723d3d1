"""A sharding spec of one's own: ScaLAPACK's block-cyclic layout.

mpirun -n 4 python examples/custom_spec.py
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

import distarray as da


@dataclass(frozen=True)
class BlockCyclic(da.ShardingSpec):
    """Tiles of shape `tile`, dealt round-robin along each dimension of the mesh."""

    tile: tuple[int, ...]

    def build_metadata(self, shape, mesh):
        counts = [-(-length // step) for length, step in zip(shape, self.tile, strict=True)]
        shards = []
        for index in product(*map(range, counts)):
            offsets = [k * step for k, step in zip(index, self.tile)]
            sizes = [min(step, n - start) for step, n, start in zip(self.tile, shape, offsets)]
            rank = np.ravel_multi_index(index[: mesh.ndim], mesh.shape, mode="wrap")
            shards.append(da.ShardMetadata(offsets, sizes, rank))
        return shards


def main():
    mesh = da.DeviceMesh((-1, 2 if da.default_mesh().size % 2 == 0 else 1), ("rows", "columns"))
    matrix = np.arange(70.0).reshape(7, 10)
    x = BlockCyclic((2, 3)).shard(matrix, mesh)
    da.print(da.visualize(x))

    with da.forbid_communication():  # Elementwise work stays where the tiles are.
        y = 2 * x + 1
    da.print("column sums:", y.sum(axis=0))
    da.print("same as NumPy:", np.array_equal((y @ x.T).to_numpy(), (2 * matrix + 1) @ matrix.T))


if __name__ == "__main__":
    main()
