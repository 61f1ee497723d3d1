"""Power spectra, and the removal of trends."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import signal

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.backends.host import Block
from distarray.comm.agreement import together
from distarray.graph.sharded import allocate, grid_of
from distarray.layout.grid import PartialDims, Split
from distarray.layout.plans.views import projected_layout
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.routines.creation.ranges import arange
from distarray.scipy.blocks import along, check_finite, moved, plain
from distarray.scipy.calls import version


@version(signal.welch, gathers='one sharded vector, with `average="median"`')
def _welch(x: Any, axis: int, **options: Any) -> Any:
    """Each rank averages the segments that start in its block, and the averages are averaged."""
    x = gridded(as_array(moved(x, axis, -1), mesh_of(x, *options.values())))
    options = {name: plain(value) for name, value in options.items()}
    window, n = options["window"], x.shape[-1]
    length = options["nperseg"] or (256 if isinstance(window, (str, tuple)) else len(window))
    if not x.size:
        return NotImplemented
    frequencies, trial = signal.welch(np.ones(min(int(length), n), x.dtype), **options)
    length = options["nperseg"] = min(int(length), n)
    if options["average"] != "mean":
        power = along(lambda block: signal.welch(block, **options)[1], x, -1)
        return frequencies, moved(power, -1, axis)
    step = length - (length // 2 if options["noverlap"] is None else int(options["noverlap"]))
    total, held = (n - length) // step + 1, grid_of(x)
    dims, cuts = held.splits[-1]
    segments = [[min(-(-edge // step), total) for edge in cut] for cut in cuts]
    reads = tuple([(a * step, (b - 1) * step + length) if a < b else (0, 0) for a, b in segments])
    layout = held.with_axis(-1, len(trial)).replace(
        partial=PartialDims("sum", dims) if dims else None
    )
    parts = allocate(DistArray, x._mesh, layout, trial.dtype)
    parts._block[...] = 0
    stretches: list[Block] = fetch(x, held.with_axis(-1, n, Split(dims, reads)))
    with together(x._mesh._transport):
        for stretch in [each for each in stretches if each.size]:
            share = ((stretch.shape[-1] - length) // step + 1) / total
            parts._block[...] = share * signal.welch(stretch, **options)[1]
    return frequencies, moved(reduce_in_place(parts), -1, axis)


@version(signal.detrend, on_host=False)
def _detrend(data: Any, axis: int, type: str, bp: Any, overwrite_data: bool) -> Any:
    dtype = signal.detrend(np.ones(2, data.dtype), type=type).dtype
    if type in ("constant", "c"):
        return data - np.mean(data, axis, keepdims=True)
    result = gridded(as_array(data, mesh_of(data, bp))).astype(dtype)
    lines = moved(result, axis, -1)
    edges = np.unique(np.append([0, lines.shape[-1]], plain(bp))).tolist()
    if edges[-1] > lines.shape[-1]:
        raise ValueError("Breakpoints must be less than length of data along given axis.")
    check_finite(data)
    beside = projected_layout(lines._layout, lines.shape[-1:])
    times = arranged(arange(lines.shape[-1], mesh=result._mesh), beside)
    for start, stop in pairwise(edges):
        piece, n = lines[..., start:stop], stop - start
        centred = times[start:stop] - (start + stop - 1) / 2
        piece -= piece.mean(axis=-1, keepdims=True)
        if n > 1:
            piece -= (
                (piece * centred).sum(axis=-1, keepdims=True) / (n * (n * n - 1) / 12) * centred
            )
    return store(data, result) if overwrite_data and data.dtype == dtype else result
