"""Functions that need the whole of each signal. Every rank takes some of the signals."""

from typing import Any

from scipy import signal

from distarray.arrays.operands import as_array, mesh_of
from distarray.routines.memory_order import c_ordered
from distarray.scipy.blocks import along, plain
from distarray.scipy.calls import family


@family(
    signal.decimate,
    signal.hilbert,
    signal.resample,
    signal.resample_poly,
    gathers="one sharded vector",
)
def _by_lines(function: Any, x: Any, axis: int, **options: Any) -> Any:
    lines = as_array(x, mesh_of(x, *options.values()))
    if options.get("t") is not None or not lines.size:
        return NotImplemented
    options = {name: plain(value) for name, value in options.items()}
    return c_ordered(along(lambda block: function(block, axis=-1, **options), lines, axis))
