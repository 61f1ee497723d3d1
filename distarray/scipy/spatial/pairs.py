"""Distances between all pairs of points. One set stays put, and the other passes by in panels."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, store
from distarray.comm.agreement import together
from distarray.graph.sharded import allocate, grid_of
from distarray.primitives.movement.redistribution import replicated
from distarray.scipy.blocks import plain, with_whole
from distarray.scipy.calls import version

_PANEL_ELEMENTS = 1 << 20


def _scales(metric: Any, a: DistArray, b: DistArray, options: dict[str, Any]) -> dict[str, Any]:
    """The parameters that SciPy would estimate from all points."""
    name = str(getattr(metric, "__name__", metric)).lower().removeprefix("test_")
    if name in ("seuclidean", "se", "s") and options.get("V") is None:
        return {"V": plain(np.var(np.vstack([a, b]), 0, float, ddof=1))}
    if name in ("mahalanobis", "mahal", "mah") and options.get("VI") is None:
        if len(a) + len(b) <= a.shape[1]:
            raise ValueError("The number of observations is too small; the covariance is singular")
        return {"VI": np.linalg.inv(np.atleast_2d(plain(np.cov(np.vstack([a, b]).T)))).T}
    return {}


@version(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any, out: Any, **options: Any) -> Any:
    a, b = arrays(XA, XB, *[out] * isinstance(out, DistArray))[:2]
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(
            f"XA and XB must be matrices with equally many columns, not {a.shape} and {b.shape}"
        )
    if out is not None and out.dtype != float:
        raise ValueError("Output array must be double type.")
    options = {name: plain(value) for name, value in options.items()}
    options |= _scales(metric, a, b, options)
    turned = (
        len(b) > len(a) if a._layout.replicated == b._layout.replicated else a._layout.replicated
    )
    staying, passing = with_whole(b if turned else a, [1]), a if turned else b
    layout = grid_of(staying).with_axis(1, len(passing))
    if turned:
        layout = layout.replace(shape=layout.shape[::-1], splits=layout.splits[::-1])
    result = allocate(DistArray, a._mesh, layout, np.dtype(float))
    step = max(min(_PANEL_ELEMENTS // max(a.shape[1], 1), len(passing)), 1)
    for start in range(0, len(passing), step):
        part = slice(start, start + step)
        panel = replicated(passing[part])._block
        target = result._block[part] if turned else result._block[:, part]
        with together(a._mesh._transport):
            if target.size:
                pair = (panel, staying._block) if turned else (staying._block, panel)
                direct = target if target.flags.c_contiguous else None
                target[...] = distance.cdist(*pair, metric, out=direct, **options)
    return store(out, result)
