"""Check that replicas agree, by digests."""

import hashlib
from typing import Any

import numpy as np

from distarray.backends.host import Backend, Block, DType
from distarray.graph.sharded import Sharded, placed_blocks
from distarray.layout.boxes import describe, tiles, whole, within

_TILE_ELEMENTS = 1 << 17


def digest(block: Block, backend: Backend) -> bytes:
    """A hash of the values of `block`. All NaNs count as one value, and so do both zeros."""
    state = hashlib.blake2b(digest_size=16)
    for tile in tiles(whole(block.shape), _TILE_ELEMENTS):
        _absorb(state, backend.to_host(block[within(tile)]))
    return state.digest()


def _absorb(state: Any, values: Any) -> None:
    if values.dtype.names:  # Field by field, to leave the padding out.
        for name in values.dtype.names:
            _absorb(state, values[name])
    elif values.dtype.kind == "c":
        _absorb(state, values.real)
        _absorb(state, values.imag)
    elif values.dtype.kind == "f" or _is_foreign_number(values.dtype):
        # As two doubles, since a long double has padding too.
        with np.errstate(all="ignore"):
            head = values.astype(np.float64)
            parts = [head, (values - head).astype(np.float64)] if values.itemsize > 8 else [head]
        for part in parts:
            state.update(np.where(np.isnan(part), np.nan, part + 0.0).tobytes())
    else:
        state.update(values.tobytes())


def _is_foreign_number(dtype: DType) -> bool:
    """Whether `dtype` is a number of another package, such as bfloat16."""
    return dtype.kind == "V" and np.can_cast(dtype, np.float64)


def validate(x: Sharded) -> None:
    """See `DistArray.validate`."""
    mesh, partial = x._mesh, x._layout.partial
    part = tuple([mesh.coordinate[dim] for dim in partial.dims]) if partial else ()
    mine = [(box, part, digest(block, mesh._backend)) for box, block in placed_blocks(x)]
    copies: dict[Any, dict[bytes, list[int]]] = {}
    for rank, listed in enumerate(mesh._transport.all_gather_objects(mine)):
        for box, part, value in listed:
            copies.setdefault((box, part), {}).setdefault(value, []).append(rank)
    for (box, _), camps in copies.items():
        if len(camps) > 1:
            sides = " against ".join(f"ranks {ranks}" for ranks in camps.values())
            raise ValueError(f"replicas of {describe(box)} of shape {x.shape} differ: {sides}")
