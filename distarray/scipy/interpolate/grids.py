"""Interpolation on rectilinear grids. A point goes to the rank that holds its cell."""

from typing import Any

import numpy as np
from scipy import interpolate

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.tracing import is_traced
from distarray.backends.host import Block
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.movement.windows import ask_holders, window_of
from distarray.scipy.blocks import plain, with_whole
from distarray.scipy.calls import call, is_sharded, version
from distarray.scipy.mirrors import stand_in

_DEPTHS = {"linear": 1, "nearest": 1, "slinear": 1, "pchip": 3}
"""How many nodes beyond its own a rank needs. The other methods fit one spline to all nodes."""
_SPLINES = "a sharded grid, with a cubic or quintic spline"


class GridInterpolator:
    """SciPy's ``RegularGridInterpolator``, for sharded values, sharded points, or both.

    Making one is collective if `values` is sharded, and calling it if that or `xi` is.

    Parameters
    ----------
    points, values, method, bounds_error, fill_value, solver, solver_args
        As in SciPy. Every rank gets the coordinate vectors `points` whole.

    Examples
    --------
    >>> import distarray as da
    >>> from distarray.scipy.interpolate import RegularGridInterpolator
    >>> f = RegularGridInterpolator([[0.0, 1.0, 2.0]], da.asarray([0.0, 10.0, 40.0]))
    >>> f([[1.5]]).to_numpy()
    array([25.])
    """

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        **solving: Any,
    ) -> None:
        self.grid = tuple([np.asarray(plain(axis), float) for axis in points])
        self.values = (
            values if is_sharded(values) or is_traced(values) else np.asarray(plain(values))
        )
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self._solving, self._whole = solving, None
        if is_sharded(values) or is_traced(values):
            dtype = values.dtype if values.dtype.kind in "fc" else float
            hollow = np.broadcast_to(np.zeros((), dtype), values.shape)
            interpolate.RegularGridInterpolator(self.grid, hollow, "nearest", True, fill_value)
        else:
            self._whole = self._local(self.grid, self.values, method)

    def _local(self, grid: Any, values: Block, method: str) -> Any:
        return interpolate.RegularGridInterpolator(
            grid, values, method, self.bounds_error, self.fill_value, **self._solving
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_whole"), name)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        """The values at the points `xi`, sharded as they are. See SciPy for the parameters."""
        method, count = method or self.method, len(self.grid)
        if nu is None and any(map(is_traced, [self.values, *(xi if type(xi) is tuple else [xi])])):
            limits = self.bounds_error, self.fill_value
            return call(interpolate.interpn, self.grid, self.values, xi, method, *limits)
        if self._whole is not None:
            for name in ("bounds_error", "fill_value"):
                setattr(self._whole, name, getattr(self, name))
            if not any(map(is_sharded, xi if isinstance(xi, (tuple, list)) else [xi])):
                return self._whole(plain(xi), method, nu=nu)
        mesh = mesh_of(self.values, xi)
        if isinstance(xi, tuple):
            xi = xi[0] if len(xi) == 1 else np.stack(np.broadcast_arrays(*xi), axis=-1)
        points = as_array(xi, mesh).to_device("cpu")
        points = points.reshape(-1, count) if points.ndim == 1 else points
        if points.shape[-1:] != (count,):
            raise ValueError(
                f"The requested sample points xi have shape {points.shape}, but this "
                f"RegularGridInterpolator has dimension {count}"
            )
        x = as_array(self.values, mesh).to_device("cpu")
        if is_sharded(x) and method not in _DEPTHS:
            announce_gather(x.nbytes, f"RegularGridInterpolator with method {method!r}")
            x = replicated(x)
        x = with_whole(x, range(count, x.ndim)) if is_sharded(x) else x
        return self._evaluate(x, with_whole(points, [points.ndim - 1]), method, nu).to_device(
            mesh.device
        )

    def _evaluate(self, x: DistArray, points: DistArray, method: str, nu: Any) -> DistArray:
        count = len(self.grid)
        window, tail = window_of(x, [_DEPTHS.get(method, 0)] * x.ndim), x.shape[count:]
        own = [block.reshape(-1, count) for block in blocks_of(points)]
        at = np.asarray(own[0] if own else np.empty((0, count)), float)
        cells = np.zeros(at.shape, np.intp)
        for axis in grid_of(x).sharded_axes:
            nodes = self.grid[axis]
            sign = 1 if nodes[0] <= nodes[-1] else -1
            cells[:, axis] = (
                (sign * nodes).searchsorted(sign * at[:, axis]).clip(max=len(nodes) - 1)
            )

        def answer(asked: Block) -> Block:
            assert window is not None
            spans = zip(self.grid, window.offsets, window.block.shape)
            grid = [nodes[first : first + n] for nodes, first, n in spans]
            return (self._whole or self._local(grid, window.block, method))(asked, method, nu=nu)

        trial = self._local([np.arange(6.0)], np.ones((6, 1), x.dtype), method)([0.0])
        blank = np.empty((0, *tail), trial.dtype)
        layout = grid_of(points)
        values = ask_holders(answer, x, cells, at, blank, layout.largest // count)
        blocks = [values.reshape(*block.shape[:-1], *tail) for block in blocks_of(points)]
        splits = layout.splits[:-1] + grid_of(x).splits[count:]
        layout = layout.replace(shape=points.shape[:-1] + tail, splits=splits)
        return assemble(DistArray, x._mesh, layout, blocks, blank.dtype)


RegularGridInterpolator = stand_in(
    interpolate.RegularGridInterpolator,
    "distarray.scipy.interpolate",
    GridInterpolator,
    lambda value: isinstance(value, GridInterpolator),
)


@version(interpolate.interpn, gathers=_SPLINES, on_host=False)
def _interpn(points: Any, values: Any, xi: Any, method: str, **options: Any) -> Any:
    if method == "splinef2d":
        return NotImplemented
    return GridInterpolator(points, values, method, **options)(xi)
