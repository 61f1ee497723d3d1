"""``minimize``: SciPy's arguments, stopping rules and result, around a distributed L-BFGS."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array
from distarray.backends.host import Block
from distarray.graph.sharded import assemble, blocks_of
from distarray.layout.boxes import extents
from distarray.layout.grid import GridLayout
from distarray.primitives.movement.redistribution import arranged
from distarray.scipy.blocks import plain, rows_layout
from distarray.scipy.calls import any_size, is_sharded, version
from distarray.scipy.optimize.descent import Descent, Point
from distarray.scipy.sparse.linalg.operators import LinearOperator
from distarray.supervision.callers import warn

_DEFAULTS = {
    "maxcor": 10,
    "ftol": 1e7 * float(np.finfo(float).eps),
    "gtol": 1e-5,
    "maxfun": 15000,
    "maxiter": 15000,
    "maxls": 20,
}
_IGNORED = ("disp", "iprint", "eps", "finite_diff_rel_step", "workers")


class _Unknowns:
    """Converts between arrays like `x0`, and vectors of which each element lies on one rank."""

    def __init__(self, x0: DistArray) -> None:
        self.mesh, self.shape, self._shown = x0._mesh, x0.shape, x0._layout.reduced
        self._layout = rows_layout(self.mesh, x0.shape)
        if isinstance(self._shown, GridLayout) and len(self._shown.dividing_dims) == self.mesh.ndim:
            self._layout = self._shown

    def own(self, x: Any) -> Block:
        """This rank's elements of `x`, as a new vector."""
        blocks = blocks_of(arranged(as_array(x, self.mesh), self._layout))
        return blocks[0].astype(float, order="C").ravel()

    def array(self, own: Block) -> DistArray:
        """A new array, laid out as `x0` is."""
        blocks = [own.reshape(extents(box)).copy() for box in self._layout.boxes(self.mesh._rank)]
        return arranged(
            assemble(DistArray, self.mesh, self._layout, blocks, own.dtype), self._shown
        )


def _box(bounds: Any, unknowns: _Unknowns) -> tuple[Block, Block]:
    """This rank's lower and upper bounds, from ``Bounds`` or from a pair for each unknown."""
    if isinstance(bounds, optimize.Bounds):
        sides = [bounds.lb, bounds.ub]
    elif isinstance(bounds, DistArray):
        sides = [bounds[..., 0], bounds[..., 1]]
    else:
        table = np.array(plain(bounds), float).reshape(-1, 2)  # None becomes NaN.
        sides = list(np.where(np.isnan(table), [-np.inf, np.inf], table).T)
    size = int(np.prod(unknowns.shape))
    try:
        sides = [x.reshape(unknowns.shape) if x.size == size else x for x in sides]
        low, high = (np.broadcast_to(x, unknowns.shape) for x in sides)
    except ValueError:
        raise ValueError(
            "The number of bounds is not compatible with the length of `x0`."
        ) from None
    if np.any(sides[0] > sides[1]):
        raise ValueError("An upper bound is less than the corresponding lower bound.")
    return unknowns.own(low), unknowns.own(high)


def _settings(options: Any, tol: Any) -> dict[str, Any]:
    options = dict(options or {})
    if unknown := [name for name in options if name not in (*_DEFAULTS, *_IGNORED)]:
        warn(f"Unknown solver options: {', '.join(unknown)}", optimize.OptimizeWarning)
    settings: dict[str, Any] = (
        _DEFAULTS | ({} if tol is None else {"ftol": tol, "gtol": tol}) | options
    )
    if not settings["maxls"] > 0 or not settings["maxcor"] > 0:
        raise ValueError("maxls and maxcor must be positive.")
    return settings


def _reporter(callback: Any, unknowns: _Unknowns) -> Callable[[Point], bool]:
    """What shows `callback` a point in the form that it asks for, and tells whether to stop."""
    if callback is None:
        return lambda _: False
    takes_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def report(point: Point) -> bool:
        x = unknowns.array(point.x)
        try:
            if takes_result:
                callback(intermediate_result=optimize.OptimizeResult(x=x, fun=point.value))
            else:
                callback(x)
        except StopIteration:
            return True
        return False

    return report


@version(
    optimize.minimize,
    creates=any_size,
    on_host=False,
    gathers="a `method` other than L-BFGS-B; `constraints`; no `jac`",
)
def _minimize(
    fun: Any, x0: Any, args: Any, method: Any, jac: Any, bounds: Any, constraints: Any, **rest: Any
) -> Any:
    ours = method is None or (isinstance(method, str) and method.lower() == "l-bfgs-b")
    spread = is_sharded(x0) or (isinstance(x0, DistArray) and x0._mesh.size == 1)
    if not (ours and spread and (jac is True or callable(jac))) or constraints:
        return NotImplemented
    if x0.dtype.kind == "c":
        raise TypeError("minimize takes real unknowns; give it the real and imaginary parts")
    unknowns, settings, calls = _Unknowns(x0), _settings(rest["options"], rest["tol"]), 0
    extra = args if isinstance(args, tuple) else (args,)
    report = _reporter(rest["callback"], unknowns)

    def evaluate(x: Block) -> Point:
        nonlocal calls
        calls, found = calls + 1, fun(unknowns.array(x), *extra)
        value, gradient = found if jac is True else (found, jac(unknowns.array(x), *extra))
        if np.size(value) != 1:
            raise ValueError("The user-provided objective function must return a scalar value.")
        gradient = as_array(gradient, unknowns.mesh)
        if gradient.size != x0.size:
            raise ValueError(f"the gradient has shape {gradient.shape}, but x0 has {x0.shape}")
        gradient = gradient if gradient.shape == x0.shape else gradient.reshape(x0.shape)
        return Point(x, float(np.asarray(plain(value)).item()), unknowns.own(gradient))

    box = None if bounds is None else _box(bounds, unknowns)
    descent = Descent(unknowns.mesh, evaluate, unknowns.own(x0), box, settings["maxcor"])
    iterations, before = 0, None
    while not (outcome := _verdict(descent, before, settings)):
        before = descent.point.value
        if not descent.step(settings["maxls"]):
            outcome = 2, "ABNORMAL: the line search found no lower value. Is the gradient right?"
            break
        iterations += 1
        if report(descent.point):
            outcome = 99, "`callback` raised `StopIteration`."
        elif iterations >= settings["maxiter"]:
            outcome = 1, "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"
        elif calls > settings["maxfun"]:
            outcome = 1, "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT"
        if outcome:
            break
    model = descent.model

    def inverse(v: Any) -> Any:
        return unknowns.array(model.solve(unknowns.own(v.reshape(unknowns.shape)))).ravel()

    return optimize.OptimizeResult(
        fun=descent.point.value,
        jac=unknowns.array(descent.point.gradient),
        nfev=calls,
        njev=calls,
        nit=iterations,
        status=outcome[0],
        message=outcome[1],
        x=unknowns.array(descent.point.x),
        success=outcome[0] == 0,
        hess_inv=LinearOperator((x0.size,) * 2, inverse, inverse, dtype=float),
    )


def _verdict(descent: Descent, before: float | None, settings: Any) -> tuple[int, str] | None:
    """The status and the message, if the point is good enough or hopeless."""
    value, steepness = descent.point.value, descent.steepness()
    if not (np.isfinite(value) and steepness < np.finfo(float).max):
        return 2, "ABNORMAL: the value or the gradient is not finite"
    if steepness <= settings["gtol"]:
        return 0, "CONVERGENCE: NORM OF PROJECTED GRADIENT <= PGTOL"
    if before is not None and before - value <= settings["ftol"] * max(abs(before), abs(value), 1):
        return 0, "CONVERGENCE: RELATIVE REDUCTION OF F <= FACTR*EPSMCH"
    return None
