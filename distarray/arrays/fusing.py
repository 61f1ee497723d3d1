"""`fuse`, and the choice of what to put off within it."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import wraps
from threading import local
from types import FrameType, ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from distarray.arrays.lookahead import Call, next_use, place_of
from distarray.graph.aliasing import write_hooks
from distarray.graph.sharded import Sharded
from distarray.layout.grid import GridLayout
from distarray.primitives.mapping import fusion
from distarray.primitives.mapping.elementwise import Plan, plan_elementwise
from distarray.supervision.callers import user_frame
from distarray.supervision.ledger import current

P = ParamSpec("P")
R = TypeVar("R")

_METHODS = {"sum", "prod", "min", "max", "mean", "any", "all", "clip", "astype"}
_FUNCTIONS = (abs, np.where, np.amin, np.amax, *[getattr(np, name) for name in _METHODS])
"""With the ufuncs, these keep no operand and run none of the program's own code."""


class _Scope(local):
    filters: Any = None
    """Within `fuse`, the warning filters with which it was entered."""


_scope = _Scope()


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Run the elementwise chains in `function` tile by tile, without full-size temporaries.

    A chain may end in a reduction or an assignment, and its halos are exchanged once a statement.
    Elementwise results are the same bit for bit, and sums the same up to rounding. Whatever cannot
    be fused runs in order. All ranks must run the same statements.
    """
    if not callable(function):
        raise TypeError(f"fuse decorates a function, not {type(function).__name__!r}")

    @wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        outer, _scope.filters = _scope.filters, warnings.filters
        try:
            with fusion.putting_off():
                return function(*args, **kwargs)
        finally:
            _scope.filters = outer

    return fused


def try_fusing(
    operation: Any, kernel: Callable[..., Any], operands: Sequence[Any], out: Any = None
) -> Any:
    """The result of the user's call of `operation`, put off or fused; None if it must just run.

    `kernel` is as for `elementwise`. It takes ``out=`` and has one result.
    """
    if not write_hooks or _scope.filters is None or current.operation is not operation:
        return None
    frame = _claim(operands)
    arrays = [x for x in (*operands, out) if isinstance(x, Sharded)]
    if not all(map(_is_plain_grid, arrays)) or all([x._layout.replicated for x in arrays]):
        return None
    plan = plan_elementwise(kernel, operands, [] if out is None else [out])
    patient = warnings.filters is _scope.filters
    if not _is_predictable(operation, plan) or _is_quicker_alone(arrays, plan):
        return None
    if out is not None:
        chain = fusion.Draft(kernel, plan.operands, out.dtype, copy_context(), None)
        fusion.write(out, chain, patient=patient)
        return out
    destiny = _destiny(frame)
    result = fusion.draft(kernel, plan, arrays[0], destiny)
    if destiny is None:
        fusion.name(result, patient=patient)
    return result


def try_assigning(target: Sharded, value: Any) -> bool:
    """Whether `value` was a chain, and has been computed straight into `target`."""
    if not isinstance(value, Sharded) or value._chain is None:
        return False
    _claim([value])
    chain, alike = value._chain, value.dtype == target.dtype
    if value._mesh is not target._mesh or not _is_plain_grid(target):
        return False
    if not fusion.is_near(value._layout, target._layout):
        return False
    # Other ranks may have computed a step already, and will cast it before they send it.
    if not alike and not (isinstance(chain, fusion.Draft) and _casts_quietly(value, target.dtype)):
        return False
    # Some of NumPy's loops round differently unless they write consecutive elements.
    consecutive = target.dtype.itemsize in target._block.strides
    if not (isinstance(chain, fusion.Draft) and alike and consecutive):
        chain = fusion.Draft(cast_into, [value], target.dtype, copy_context(), None)
    fusion.write(target, chain)
    return True


def cast_into(block: Any, out: tuple[Any]) -> Any:
    """The kernel of a cast."""
    out[0][...] = block
    return out[0]


def _claim(operands: Sequence[Any]) -> FrameType:
    """Note that the user's running instruction takes `operands`. Returns its frame."""
    frame = user_frame(sys._getframe())
    for x in operands:
        fusion.claim(x, (frame.f_code, place_of(frame.f_code, frame.f_lasti)))
    return frame


def _is_plain_grid(x: Sharded) -> bool:
    return isinstance(x._layout, GridLayout) and x._layout.pending is None


def _is_quicker_alone(arrays: Sequence[Sharded], plan: Plan) -> bool:
    """Whether the arrays are small and need no halo. This includes all that a shortcut takes."""
    if any([isinstance(x._chain, fusion.Draft) for x in arrays]):
        return False
    aligned = all([x._layout is plan.layout or x._layout.replicated for x in arrays])
    return aligned and isinstance(plan.layout, GridLayout) and fusion.fits_cache(plan.layout)


def _casts_quietly(x: Sharded, dtype: np.dtype[Any]) -> bool:
    return dtype.kind in ("c" if x.dtype.kind == "c" else "biufc") and _is_lenient()


def _is_lenient() -> bool:
    return set(np.geterr().values()) <= {"ignore", "warn"}


def _is_predictable(operation: Any, plan: Plan) -> bool:
    """Whether no value can make the operation raise, which it would have to do here and now."""
    if not plan.layout.shape or plan.dtypes[0].kind not in "biufc":
        return False
    if isinstance(operation, np.ufunc) and getattr(np, operation.__name__, None) is not operation:
        return _is_lenient() and _is_special(operation)
    kinds = {np.dtype(getattr(x, "dtype", type(x))).kind for x in plan.operands if x is not None}
    if operation is np.power and kinds <= set("biu"):
        return type(plan.operands[1]) is int and plan.operands[1] >= 0
    return _is_lenient() and kinds <= set("biufc")


def _is_special(ufunc: np.ufunc) -> bool:
    """Whether it is SciPy's, and not set to raise. Of other packages' ufuncs nothing is known."""
    special: Any = sys.modules.get("scipy.special")
    known = getattr(special, ufunc.__name__, None) is ufunc
    return known and set(special.geterr().values()) == {"ignore"}


def _destiny(frame: FrameType) -> Any:
    """The instruction that takes the running one's result, if nothing else can see it first."""
    use = next_use(frame.f_code, frame.f_lasti)
    if use is None or not all([_only_reads(call, frame) for call in use.between]):
        return None
    for call, maybe_method in ((use.maker, True), (use.taker, use.method)):
        if call and not ((maybe_method and call.names[-1] in _METHODS) or _is_ours(call, frame)):
            return None
    return frame.f_code, use.place


def _callee(call: Call, frame: FrameType) -> Any:
    first, *rest = call.names
    value = frame.f_globals.get(first, frame.f_builtins.get(first))
    for name in rest:
        value = getattr(value, name, None) if isinstance(value, ModuleType) else None
    return value


def _is_ours(call: Call, frame: FrameType) -> bool:
    callee = _callee(call, frame)
    return isinstance(callee, np.ufunc) or any([callee is each for each in _FUNCTIONS])


def _only_reads(call: Call, frame: FrameType) -> bool:
    callee = _callee(call, frame)
    most = callee.nin if isinstance(callee, np.ufunc) else 3 if callee is np.where else 2
    return _is_ours(call, frame) and not call.keywords and call.arguments <= most
