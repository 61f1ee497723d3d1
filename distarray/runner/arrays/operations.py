"""What the runner knows of a function: how it runs on each side, and what spreading it saves."""

import operator
import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from distarray.runner.ranks.leader import leader

_FACTORING = "solve inv pinv lstsq det slogdet cholesky qr svd svdvals eig eigh eigvals eigvalsh"
_CONTRACTING = ("matmul", "imatmul", "vecdot", "matvec", "vecmat")
_WEIGHTS = {
    **dict.fromkeys(["sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"], 12),
    **dict.fromkeys(["exp", "log", "log2", "log10", "log1p", "expm1", "sinh", "cosh", "tanh"], 5),
    **dict.fromkeys(["power", "mod", "remainder", "floordiv", "floor_divide", "cumsum"], 4),
    **dict.fromkeys(["sqrt", "std", "var", "gradient", "einsum", "norm", "nonzero", "where"], 2),
    **dict.fromkeys(["sort", "unique", "median", "percentile", "histogram"], 10),
    # NumPy's BLAS has all of the host's cores at home too.
    **dict.fromkeys(["matmul", "imatmul", "dot", "tensordot", "inner", "vdot", "multi_dot"], 0.3),
    **dict.fromkeys(_FACTORING.split(), 0),
    **dict.fromkeys(["shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj"], 0),
}
"""How many cheap operations an element of each is worth; any other is worth one."""
_TRANSFORM_WEIGHT, _SCIPY_WEIGHT = 15, 15

_BETTER_AT_HOME: dict[str, Callable[[Any, Any], bool]] = {
    # LAPACK uses the host's cores, and gives vectors the signs that the script expects.
    **dict.fromkeys(_FACTORING.split(), lambda x, _: x.ndim == 2),
    # The ranks would take another algorithm, with other bits or another order of ties.
    **dict.fromkeys(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"], lambda x, _: x.ndim == 1),
    **dict.fromkeys(["partition", "argpartition"], lambda *_: True),
    **dict.fromkeys(["minimum_position", "maximum_position", "extrema"], lambda *_: True),
    "argsort": lambda _, kw: not (kw.get("stable") or kw.get("kind") in ("stable", "mergesort")),
}
"""By name: whether a call on an array, with keywords, is left to NumPy if that fits at home."""
_ONLY_AT_HOME = {np.broadcast_arrays, np.shares_memory, np.may_share_memory, np.array2string}
_ONLY_AT_HOME |= {np.array_repr, np.array_str, np.savetxt, np.savez, np.savez_compressed, np.save}
_WRITERS = {"setitem", "fill", "put", "copyto", "place", "putmask", "fill_diagonal", "at"}
_WRITERS |= {"put_along_axis"}
SCIPY_PACKAGES = ("ndimage", "signal", "fft", "special", "spatial", "interpolate")
"""Those whose distributed functions take and give nothing but arrays."""


class Operation:
    """A function, an operator or a method."""

    def __init__(
        self,
        at_home: Any,
        find: Callable[[Any], Any] | None = None,
        *,
        name: str | None = None,
        weight: float | None = None,
        is_fresh: bool = False,
        writes: bool = False,
    ) -> None:
        self.at_home = at_home
        self._find = find
        self.name: str = name or getattr(at_home, "__name__", "a function")
        self.weight = _WEIGHTS.get(self.name, 1) if weight is None else weight
        self.is_fresh = is_fresh
        """Whether its result never shares memory with an operand, except for ``out``."""
        self.writes = writes or self.name in _WRITERS
        """Whether it writes to its first argument."""
        self.picks = at_home is operator.getitem or at_home is operator.setitem
        """Whether its work is on a part of its first argument."""
        self.uses_blas = not (is_fresh or self.picks) or self.name in _CONTRACTING
        is_method = type(getattr(at_home, "__self__", None)) is np.ufunc
        self.broadcasts = is_fresh and not (is_method or self.name in _CONTRACTING)
        self.prefers_home = _BETTER_AT_HOME.get(self.name)

    @cached_property
    def on_ranks(self) -> Any:
        """What the ranks call, once they have joined; None if it has no distributed algorithm."""
        return self.at_home if self._find is None else self._find(leader.commands)


GETITEM, SETITEM = Operation(operator.getitem), Operation(operator.setitem)

_known: dict[Any, Operation] = {}


def of_method(name: str, writes: bool = False) -> Operation:
    """That for the method `name` of ``ndarray``."""
    method = getattr(np.ndarray, name)
    return Operation(method, lambda commands: partial(commands.call_method, name), writes=writes)


def _watches_special_errors(*_: Any) -> bool:
    """``scipy.special.errstate`` holds on rank 0 alone."""
    ways = sys.modules["scipy.special"].geterr()
    return any([way != "ignore" for kind, way in ways.items() if kind != "memory"])


def of_ufunc(ufunc: Any, method: str) -> Operation:
    """That for a `method` of `ufunc`. The ranks can only find NumPy's and SciPy's own by name."""
    if (found := _known.get((ufunc, method))) is None:
        function, name = ufunc if method == "__call__" else getattr(ufunc, method), ufunc.__name__
        if getattr(np, name, None) is ufunc:
            found = Operation(function, is_fresh=True)
        elif getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
            found = Operation(function, is_fresh=True, weight=_SCIPY_WEIGHT)
            found.prefers_home = _watches_special_errors
        else:
            return Operation(function, lambda _: None, weight=0)
        _known[ufunc, method] = found
    return found


def of_function(function: Any) -> Operation:
    """That for a function that NumPy dispatches."""
    if (found := _known.get(function)) is None:
        is_transform = function.__module__ == "numpy.fft" and "shift" not in function.__name__

        def find(commands: Any) -> Any:
            if function in _ONLY_AT_HOME or not commands.has_routine(function, None):
                return None
            return partial(commands.transform, function) if is_transform else function

        found = Operation(function, find, weight=_TRANSFORM_WEIGHT if is_transform else None)
        if function in _ONLY_AT_HOME:
            found.weight = 0
        _known[function] = found
    return found


def of_scipy(function: Any, package: str) -> Operation:
    """That for a function of one of `SCIPY_PACKAGES`."""

    def find(commands: Any) -> Any:
        found = commands.has_routine(function, package)
        return partial(commands.call_scipy, package, function) if found else None

    if function not in _known:
        weight = 0 if package == "interpolate" else _SCIPY_WEIGHT
        _known[function] = Operation(function, find, weight=weight)
    return _known[function]
