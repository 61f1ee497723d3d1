"""What all ranks do with a call, and the calls that only the runner makes."""

import os
import pickle
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

import distarray.namespace as da
from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays
from distarray.arrays.registry import CREATORS, routine_for
from distarray.comm.agreement import from_all
from distarray.comm.float_errors import Error, holding_errors
from distarray.errors import GatherWarning
from distarray.graph import lineage, queue
from distarray.graph.links import tree_of
from distarray.graph.sharded import assemble
from distarray.graph.sites import current_watch
from distarray.layout.grid import owned_layout
from distarray.layout.lattice import field_axes, lattice_of
from distarray.layout.placements import Shard
from distarray.layout.strides import dense_strides
from distarray.primitives.movement.redistribution import assign
from distarray.runner.ranks.messages import memory_order, rebuilt
from distarray.runner.ranks.sites import Site
from distarray.settings import config, mode

Hold = Callable[[DistArray, Any], Any]

IGNORED_GATHERS = ("ignore", None, GatherWarning, None, 0)
"""A warning filter. The script is not at fault, and its output is to be Python's."""

_GATHER_LIMIT = 16 << 20
"""A routine that would put more than this on every rank raises, and the call goes to NumPy."""
_EVEN_ROWS = 8
"""With so many rows for each rank, an axis splits about evenly."""

least_held = 0.0
"""A new array of fewer elements goes to rank 0 as NumPy's own."""
spans: list[Any] | None = None
"""While a timeline is being made: a `Span` for each of this rank's calls."""


def start() -> None:
    """Make the mesh. Collective."""
    lineage.enabled = False  # These ranks cannot part ways.
    config.gather_limit = min(config.gather_limit, _GATHER_LIMIT)
    if not os.environ.get("DISTARRAY_EXACT_RANDOM"):
        config.exact_random = True
    da.default_mesh()


def configure(settings: dict[str, Any], least: float) -> None:
    """Take over the script's `settings`."""
    global least_held
    least_held = least
    for name, value in settings.items():
        setattr(config, name, value)


def place_in_ledger() -> Any:
    """What is the same on all ranks if they have entered the same collectives."""
    return da.default_mesh()._transport.awaited


def count_calls() -> tuple[int, int]:
    """How many elementwise calls this rank has replayed, and how many it has not."""
    return queue.state.replayed, queue.state.calls


def is_strict() -> bool:
    """Whether the script wants floating-point errors on the line that causes them."""
    return current_watch().words is None


def run_agreed(site: Site, function: Any, args: Any, kwargs: Any) -> tuple[Any, list[Error]]:
    """A call's result and all ranks' floating-point errors. What one rank raises, all do."""
    results = []

    def run() -> list[Error]:
        with holding_errors() as held:
            results.append(site.run(function, args, kwargs))
        return list(held)

    flags: dict[bytes, int] = {}  # NumPy reports those of one operation together, in its order.
    for own in from_all(da.default_mesh()._transport, run):
        for name, flag in own:
            flags[name] = flags.get(name, 0) | flag
    return results.pop(), list(flags.items())


class _Kept:
    """A new array that is to stay spread however small it is."""

    def __init__(self, array: DistArray) -> None:
        self.array = array


def settle(result: Any, args: Any, kwargs: Any, hold: Hold) -> Any:
    """`result`, with its views and large arrays given to `hold`, and the others on rank 0."""
    if type(result) is not DistArray:
        if type(result) is _Kept:
            if result.array._layout.replicated:
                return settle(result.array, args, kwargs, hold)
            return hold(result.array, None)
        if isinstance(result, (tuple, list)) and find_arrays(result, []):
            return rebuilt(result, [settle(item, args, kwargs, hold) for item in result])
        if type(result) is dict:
            return {key: settle(item, args, kwargs, hold) for key, item in result.items()}
        return result
    if result._scalar and result._layout.replicated:
        return np.asarray(result)[()]
    if (source := _source(result, args)) is None and kwargs:
        source = _source(result, kwargs.values())
    if source is not None:
        return hold(result, source)
    if result.size < least_held or result._scalar or result.dtype.kind not in "biufc":
        whole = fetch(result)
        return whole[()] if result._scalar and whole is not None else whole
    if result._layout.replicated:  # Views of such an array do not know it for their base.
        result = result.redistribute([Shard(_slab_axis(result.shape))])
    return hold(result, None)


def _source(result: DistArray, values: Any) -> DistArray | None:
    """The array among `values` that `result` is, or is a view of. All ranks find the same."""
    owner, tree = result.base, tree_of(result)
    for x in values:
        if type(x) is DistArray:
            if x is result or (owner is not None and (owner is x or owner is x.base)):
                return x
            if tree is not None and tree is tree_of(x):
                return x
        elif type(x) in (list, tuple) and (found := _source(result, x)) is not None:
            return found
    return None


def _slab_axis(shape: tuple[int, ...]) -> int:
    """The first axis that is long enough to split evenly, and does more than count a few fields.

    Every way of making an array must choose the same, or half of it travels whenever two meet.
    """
    ranks = da.default_mesh().size
    axes = range(field_axes(shape, ranks), len(shape))
    return next((k for k in axes if shape[k] >= _EVEN_ROWS * ranks), shape.index(max(shape)))


def placements_for(shape: tuple[int, ...], axis: int | None) -> list[Shard] | None:
    """Along `axis`. Without one, slabs on a few ranks, and the default layout on many."""
    if axis is not None:
        return [Shard(axis)]
    return None if lattice_of(da.default_mesh().size) else [Shard(_slab_axis(shape))]


def fetch(x: DistArray) -> Any:
    """On rank 0, a copy of `x` that owns its memory, in the order that NumPy's array would have."""
    x, order = x.to_device("cpu"), memory_order(x)
    in_order = order == sorted(order)
    turned = x if in_order else x.transpose(order)
    blocks, whole = [], None
    if x.mesh.rank == 0:
        strides = [step * x.itemsize for step in dense_strides(x.shape, order)]
        whole = np.ndarray(x.shape, x.dtype, strides=None if in_order or not x.size else strides)
        blocks = [whole.transpose(order)]
    layout = owned_layout(x._mesh._shape, turned.shape, 0)
    assign(assemble(DistArray, x.mesh, layout, blocks, x.dtype), turned)
    return whole


def scatter(
    whole: Any, shape: tuple[int, ...], order: list[int], where: Any, writeable: bool = True
) -> Any:
    """Rank 0's array, whose axes lie in memory in that `order`. `where` is an axis or an array."""
    if isinstance(where, DistArray):
        placements: Any = where._layout
    else:
        axis = None if where is None else order.index(where)
        placements = placements_for(tuple([shape[k] for k in order]), axis)
    turned = None if whole is None else whole.transpose(order)
    x = da.distribute(turned, placements=placements, root=0)
    if order != sorted(order):
        x = x.transpose([order.index(axis) for axis in range(len(order))])
    x.flags.writeable = writeable
    return _Kept(x)


def split_along(x: DistArray, axis: int) -> Any:
    """A copy of `x` that is split along `axis`."""
    return _Kept(x.redistribute([Shard(axis)]))


def create(name: str, shape: Any, axis: int | None, /, *args: Any, **kwargs: Any) -> Any:
    """What the creation function `name` makes. If the `shape` is known, it is split evenly."""
    if shape is not None:
        kwargs.setdefault("placements", placements_for(shape, axis))
    creator = CREATORS[name]
    return creator(*args, **kwargs) if callable(creator) else creator[args[0]]


def grow(function: Any, broadcasts: bool, /, *args: Any, **kwargs: Any) -> Any:
    """`function` of plain arguments, one of which is first split.

    If it `broadcasts` them, that is one which spans the axis along which the result should be
    split. Otherwise it is the first, by its rows.
    """
    operands, position, axis = list(args), 0, 0
    if broadcasts:
        shapes = [x.shape if type(x) is np.ndarray else () for x in args]
        shape = np.broadcast_shapes(*shapes)
        axis = _slab_axis(shape) - len(shape)
        position = [len(own) >= -axis and own[axis] > 1 for own in shapes].index(True)
    placements = None if lattice_of(da.default_mesh().size) else [Shard(axis)]
    operands[position] = da.distribute(args[position], placements=placements)
    return function(*operands, **kwargs)


def draw(source: Any, name: str, shape: Any, axis: int | None, /, *args: Any, **kwargs: Any) -> Any:
    """A draw from NumPy's generator `source`, which is rank 0's own and a copy on the others."""
    kind = da.random.Generator if isinstance(source, np.random.Generator) else da.random.RandomState
    sampler: Any = object.__new__(kind)
    sampler._source = source
    return getattr(sampler, name)(*args, **kwargs, placements=placements_for(shape, axis))


def transform(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One of NumPy's FFTs, with NumPy's bits."""
    from distarray.routines.fft.transforms import in_numpys_order

    with mode(in_numpys_order, True):
        return function(*args, **kwargs)


def text(x: DistArray, show: Any, threshold: int, edgeitems: int) -> str | None:
    """What `show` would make of the whole array."""
    from distarray.routines.text import Excerpt

    excerpt = Excerpt(x, 0, threshold, edgeitems)
    return excerpt.text(show) if x.mesh.rank == 0 else None


def call_method(name: str, x: DistArray, /, *args: Any, **kwargs: Any) -> Any:
    """``x.name(...)``."""
    return getattr(x, name)(*args, **kwargs)


@cache
def _scipy_calls(package: str) -> Any:
    import_module(f"distarray.scipy.{package}")
    return import_module("distarray.scipy.calls")


def has_routine(function: Any, package: str | None) -> bool:
    """Whether NumPy's `function`, or that of SciPy's `package`, has a distributed algorithm."""
    if package is None:
        return routine_for(function) is not None
    return function in _scipy_calls(package).VERSIONS


def call_scipy(package: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The distributed version of a `function` of SciPy's `package`."""
    return _scipy_calls(package).call(function, *args, **kwargs)


def call_own(name: str, folder: str, /, *args: Any, **kwargs: Any) -> Any:
    """``distarray.name(...)``, with paths taken from the script's working `folder`."""
    if da.default_mesh().rank:
        os.chdir(folder)
    result = getattr(da, name)(*args, **kwargs)
    return _Kept(result) if name == "distribute" else result


def map_function(
    name: str, func: Any, pickled: bytes, path: list[str], /, *args: Any, **kwargs: Any
) -> Any:
    """`map_blocks` or `map_overlap`, of a function and keywords that the other ranks unpickle."""

    def unpickle() -> None:
        nonlocal func
        if func is None:
            sys.path[:] = path
            func = pickle.loads(pickled)

    from_all(da.default_mesh()._transport, unpickle)
    result = getattr(da, name)(func, *args, **kwargs)
    return None if kwargs.get("out") is not None else _Kept(result)


def set_context(errors: Any, filters: list[Any]) -> None:
    """Treat floating-point errors and warnings as the script now does."""
    np.seterr(**errors)
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


synchronize, release_buffers = da.synchronize, da.release_buffers


def keep_spans(wanted: bool) -> list[Any]:
    """Begin to note the time of each call, or end and return all ranks' notes."""
    global spans
    noted, spans = spans, [] if wanted else None
    return da.default_mesh()._transport.all_gather_objects(noted or [])


def finish() -> None:
    """Return once all ranks have done their deferred work."""
    synchronize()
    da.default_mesh()._transport.barrier()
