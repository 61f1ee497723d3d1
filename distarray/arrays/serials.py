"""For ``DISTARRAY_CHECK``: a number for each sharded array, which is the same on all its ranks.

Arrays of one shape and layout differ only in their blocks, which ranks cannot compare. But all
ranks make them in the same order.
"""

import weakref
from typing import Any

from distarray.arrays.nests import leaves
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import Sharded
from distarray.supervision.ledger import Group

_serials: dict[int, str] = {}
_latest: dict[Group, tuple[int, int]] = {}
"""Numbers restart at each comparison, so ranks agree again after one made an array alone."""


def number_arrays(result: Any) -> None:
    """Number the new sharded arrays in what a call of the user's returns."""
    for x in leaves(result):
        if isinstance(x, Sharded) and id(x) not in _serials and not x._layout.replicated:
            group = x._mesh._transport
            compared, made = _latest.get(group.members, (0, 0))
            made = made + 1 if compared == group.comparisons else 1
            _latest[group.members] = group.comparisons, made
            _serials[id(x)] = f"{group.comparisons}.{made}"
            weakref.finalize(x, _serials.pop, id(x)).atexit = False


def serial_of(x: Sharded, mesh: DeviceMesh) -> str | None:
    """The number of `x`, if all ranks of `mesh` share it. Other sub-meshes count for themselves."""
    return _serials.get(id(x)) if x._mesh._transport is mesh._transport else None
