"""NumPy's functions that work element by element, run on blocks as they are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, mesh_of, operands, store, write
from distarray.arrays.registry import routine
from distarray.backends.programs import NUMBERS
from distarray.layout.boxes import Box, tiles, whole, within
from distarray.primitives.mapping.callbacks import map_slices
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics.elementwise import joins_chains, pointwise
from distarray.routines.memory_order import c_ordered, fortran_if

_ARRAY_LIKE = (DistArray, np.ndarray, list, tuple, range)


def _kernel_and_arrays(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], list[DistArray]]:
    """`function` of the array-like arguments alone, with all others filled in; and those."""
    values = [*args, *kwargs.values()]
    varying = [k for k, value in enumerate(values) if isinstance(value, _ARRAY_LIKE)]

    def kernel(*blocks: Any) -> Any:
        filled = list((dict(enumerate(values)) | dict(zip(varying, blocks))).values())
        return function(*filled[: len(args)], **dict(zip(kwargs, filled[len(args) :])))

    return kernel, arrays(*[values[k] for k in varying])


def on_blocks(name: str, /, *args: Any, **kwargs: Any) -> DistArray:
    """The function called `name`, whose result's dtype follows from those of its arguments."""
    function = getattr(mesh_of(*args, *kwargs.values())._backend.xp, name)
    kernel, xs = _kernel_and_arrays(function, args, kwargs)
    return scalar_if_0d(_by_tiles(kernel, xs))


def _by_tiles(kernel: Callable[..., Any], xs: list[DistArray]) -> DistArray:
    """As `pointwise`, a tile at a time, so that the kernel's many temporaries stay in cache."""
    most = xs[0]._mesh._backend.tile_elements // 2
    # Tiles are cut in C order. In any other, they would be read in short runs.
    if all([x._layout.largest <= most for x in xs]) or any([x._strides for x in xs]):
        return pointwise(kernel, *xs)

    def tiled(*blocks: Any, out: Any = None) -> Any:
        if out is None:
            return kernel(*blocks)
        for tile in tiles(whole(out[0].shape), most):
            out[0][within(tile)] = kernel(*[_part(block, tile) for block in blocks])
        return out[0]

    result: DistArray = elementwise(tiled, xs, takes_out=True)[0]
    return result


def _part(block: Any, tile: Box) -> Any:
    """What of `block` broadcasts to `tile`."""
    cuts = [slice(*cut) if n > 1 else slice(None) for n, cut in zip(block.shape[::-1], tile[::-1])]
    return block[(..., *cuts[::-1])]


def on_blocks_by_value(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function`, on the host. Values may decide the dtype of its result, or make it raise."""
    kernel, xs = _kernel_and_arrays(function, args, kwargs)
    to_host = xs[0]._mesh._backend.to_host
    results = map_slices(lambda *blocks: kernel(*map(to_host, blocks)), xs, [0] * len(xs))
    return scalar_if_0d(results[0]) if len(results) == 1 else tuple(map(scalar_if_0d, results))


_function: Any
for _function in (np.angle, np.i0, np.sinc):
    routine(_function)(partial(on_blocks, _function.__name__))


@routine(np.iscomplex)
def iscomplex(x: DistArray) -> Any:
    found = on_blocks("iscomplex", x)
    return found if x.dtype.kind == "c" else c_ordered(found)


@routine(np.isreal)
def isreal(x: DistArray) -> Any:
    found = on_blocks("isreal", x)
    return found if x.dtype.kind == "c" else fortran_if(x, found)


_CHAR_FUNCTIONS = "equal not_equal less less_equal greater greater_equal join"
_STRING_FUNCTIONS = (
    "capitalize center decode encode expandtabs ljust lower mod multiply partition replace rjust "
    "rpartition swapcase title translate upper zfill"
)
for _function in (
    np.datetime_as_string,
    *[getattr(np.emath, name) for name in np.emath.__all__],
    *[getattr(np.strings, name) for name in _STRING_FUNCTIONS.split()],
    *[getattr(np.char, name) for name in _CHAR_FUNCTIONS.split()],
):
    routine(_function)(partial(on_blocks_by_value, _function))


def _with_out(name: str, x: Any, out: Any = None) -> Any:
    return store(out, on_blocks(name, arrays(x, *[out] * (out is not None))[0]), "same_kind")


for _function in (np.fix, np.isneginf, np.isposinf):
    routine(_function)(partial(_with_out, _function.__name__))


def _business_day_routine(function: Callable[..., Any], *leading: str) -> None:
    @routine(function)
    def on_dates(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip((*leading, "weekmask", "holidays", "busdaycal", "out"), args)) | kwargs
        out, dates = given.pop("out", None), {k: given.pop(k) for k in leading if k in given}
        calendar = {k: np.asarray(v) if isinstance(v, DistArray) else v for k, v in given.items()}
        return store(out, on_blocks_by_value(partial(function, **calendar), **dates))


_business_day_routine(np.busday_count, "begindates", "enddates")
_business_day_routine(np.busday_offset, "dates", "offsets", "roll")
_business_day_routine(np.is_busday, "dates")


@routine(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    fit = [joins_chains(x, "fd") or type(x) is float for x in (a, b)]
    if not all([*fit, *[type(x) in (int, float) and abs(x) < np.inf for x in (rtol, atol)]]):
        return on_blocks("isclose", a, b, rtol, atol, equal_nan)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
        return close | (a != a) & (b != b) if equal_nan else close


@routine(np.nan_to_num)
def nan_to_num(x: Any, copy: bool | None = True, *args: Any, **kwargs: Any) -> Any:
    cleaned: Any
    is_simple = not args and all([k == "nan" and type(v) is float for k, v in kwargs.items()])
    if is_simple and joins_chains(x, "fd"):
        most = np.finfo(x.dtype).max
        cleaned = np.where(x != x, x.dtype.type(kwargs.get("nan", 0)), np.clip(x, -most, most))
    else:
        cleaned = on_blocks("nan_to_num", x, True, *args, **kwargs)
    if copy or not isinstance(x, DistArray) or x._scalar:
        return cleaned
    write(x, cleaned)
    return x


@routine(np.real_if_close)
def real_if_close(a: DistArray, tol: float = 100) -> Any:
    if a.dtype.kind != "c":
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if (abs(a.imag) < limit).all() else a


@routine(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = operands(a1, a2)
    if np.shape(a) != np.shape(b):
        return False
    return bool(np.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


@routine(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    a, b = arrays(a1, a2)
    fit = all([n == m or 1 in (n, m) for n, m in zip(a.shape[::-1], b.shape[::-1])])
    return fit and bool((a == b).all())


@routine(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    count, values = len(condlist), [*condlist, *choicelist, default]
    masks = [joins_chains(x, "?") for x in condlist]
    choices = [joins_chains(x) or type(x) in NUMBERS for x in values[count:]]
    if count and len(choices) == count + 1 and all(masks + choices):
        return c_ordered(_chained_choice(list(condlist), values[count:]))
    xp = mesh_of(values)._backend.xp
    chosen = pointwise(lambda *parts: xp.select(parts[:count], parts[count:-1], parts[-1]), *values)
    return c_ordered(chosen)


def _chained_choice(masks: list[Any], choices: list[Any]) -> Any:
    """``select`` by one ``where`` for each mask. The last of the `choices` is the default."""
    # NumPy picks each choice once, and so finds the dtype and converts the numbers.
    trials = [np.zeros(1, x.dtype) if isinstance(x, DistArray) else x for x in choices]
    numbers = np.select(list(np.eye(len(masks), len(choices), dtype=bool)), trials[:-1], trials[-1])
    *chosen, result = [
        x.astype(numbers.dtype, copy=False) if isinstance(x, DistArray) else number
        for x, number in zip(choices, numbers)
    ]
    for mask, choice in zip(masks[::-1], chosen[::-1]):
        result = np.where(mask, choice, result)
    return result


@routine(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    single = np.isscalar(condlist) or (np.ndim(x) and not np.ndim(condlist[0]))
    x, *conditions = arrays(x, *([condlist] if single else condlist))
    masks: list[Any] = [condition.astype(bool, copy=False) for condition in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), axis=0))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions need as many functions, or one more")
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result
