"""Turn an array into one that every rank has whole, for code that needs a single buffer."""

from typing import Any

from distarray.graph.storage import become
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.redistribution import replicated


def whole_in_place(x: Any) -> Any:
    """A NumPy array with all of `x`, whose memory `x` shares from now on. Collective."""
    if not x._layout.replicated:
        check_gather(x.nbytes, "viewing a DistArray as another class")
        become(x, replicated(x))
    return x.to_local()
