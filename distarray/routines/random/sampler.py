"""What `Generator` and `RandomState` share: the distributions."""

import builtins
import inspect
import pickle
from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from hashlib import blake2b
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.following import follow
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.operands import host_copy, operand, operands, store
from distarray.arrays.small import follow_policy
from distarray.backends.host import HOST, DType
from distarray.comm.mesh import DeviceMesh
from distarray.errors import CommunicationForbiddenError
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Shape
from distarray.routines.random.drawing import (
    draw,
    is_exact,
    is_small,
    placed,
    site_for,
    uniform_on_device,
)
from distarray.settings import CHECK, config
from distarray.supervision.solo import Solo, solo

F = TypeVar("F", bound=Callable[..., Any])

_WHERE = ("mesh", "placements", "device")
_SCALARS = (int, float, np.generic, type(None))
_UNIFORM = ("random", "random_sample", "uniform")
_FEW_FOR_A_GPU = 1 << 12
"""So many numbers the host draws and uploads as fast as it launches a kernel."""

_VECTORS = {"dirichlet": "alpha", "multinomial": "pvals", "multivariate_hypergeometric": "colors"}
"""Distributions of vectors, and the parameter whose last axis is as long as one."""


def plain_when_alone(method: F) -> F:
    """`method`, but NumPy's own inside a function that a rank runs by itself."""

    @wraps(method)
    def drawing(self: "Sampler", /, *args: Any, **kwargs: Any) -> Any:
        running = solo.get()
        if running is None:
            draw = partial(method, self, *args, **kwargs)
            return follow(method, (*args, self._source), kwargs, draw)
        kept = {key: value for key, value in kwargs.items() if key not in _WHERE}
        drawn = getattr(self._source, method.__name__)(*args, **kept)
        return drawn if running.xp is np or not np.ndim(drawn) else running.xp.asarray(drawn)

    return cast(F, numbered(drawing) if CHECK else drawing)


def distribution(name: str) -> Callable[..., Any]:
    """The method for NumPy's ``name(*parameters, size, *options)``."""
    numpys = getattr(np.random.Generator, name, None) or getattr(np.random.RandomState, name)
    shown = [*inspect.signature(numpys).parameters.values()]
    names = [parameter.name for parameter in shown[1:]]
    count = names.index("size")

    def method(self: "Sampler", *args: Any, **kwargs: Any) -> Any:
        one_number = len(args) <= count and kwargs.keys() <= {*names[:count]}
        if one_number and all([isinstance(x, _SCALARS) for x in (*args, *kwargs.values())]):
            return getattr(self._source, name)(*args, **kwargs)
        return draw_array(self, *args, **kwargs)

    def draw(self: "Sampler", *args: Any, **kwargs: Any) -> Any:
        where = {key: kwargs.pop(key) for key in _WHERE if key in kwargs}
        if len(args) > len(names) or not kwargs.keys() <= {*names[len(args) :]}:
            raise TypeError(f"{name}() takes {', '.join(names)}, each at most once")
        bound = dict(zip(names, args), **kwargs)
        values = {key: bound.pop(key) for key in names[:count] if key in bound}
        size, out = bound.pop("size", None), bound.pop("out", None)
        return self._draw(name, values, bound, size, out, where)

    shown += [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in _WHERE
    ]
    vars(method)["__signature__"] = inspect.Signature(shown)
    method.__name__ = method.__qualname__ = draw.__name__ = name
    draw_array = plain_when_alone(draw)
    method.__doc__ = f"As NumPy's ``{name}({', '.join(names)})``; arrays are distributed."
    return method


class Sampler:
    """Draws distributed arrays. All ranks must make the same calls, which keeps them in step.

    Methods take NumPy's arguments and the keywords ``mesh``, ``placements`` and ``device``. They
    send nothing unless a parameter is an array.
    """

    _numpys: Any
    _made_alone = False
    _branches: "tuple[builtins.bytes, Counter[tuple[int, ...]]] | None" = None
    """A digest of the state, and how many streams each place has branched off it."""

    def __init_subclass__(cls) -> None:
        follow_policy(cls, [name for name in dir(cls) if not name.startswith("_")])

    @property
    def _source(self) -> Any:
        """NumPy's own generator. A rank that drew from it by itself would fall out of step."""
        running = solo.get()
        if running is None or self._made_alone:
            return self._numpys
        if self not in running.streams:
            running.streams[self] = self._branch(running)
        return running.streams[self]

    @_source.setter
    def _source(self, source: Any) -> None:
        self._numpys, self._made_alone = source, solo.get() is not None

    def _branch(self, running: Solo) -> Any:
        """A generator for one call of a block function. Replicas of the block get the same."""
        if running.place is None:
            raise CommunicationForbiddenError("random numbers must be drawn by all ranks alike")
        source = self._numpys
        legacy = isinstance(source, np.random.RandomState)
        state = source.get_state(legacy=False) if legacy else source.bit_generator.state
        digest = blake2b(pickle.dumps(state, 4), digest_size=16).digest()
        if self._branches is None or self._branches[0] != digest:
            self._branches = digest, Counter()
        counts = self._branches[1]
        counts[running.place] += 1
        key = counts[running.place], *running.place
        seed = np.random.SeedSequence(int.from_bytes(digest), spawn_key=key)
        return type(source)((np.random.MT19937 if legacy else np.random.PCG64)(seed))

    beta = distribution("beta")
    binomial = distribution("binomial")
    chisquare = distribution("chisquare")
    dirichlet = distribution("dirichlet")
    exponential = distribution("exponential")
    f = distribution("f")
    gamma = distribution("gamma")
    geometric = distribution("geometric")
    gumbel = distribution("gumbel")
    hypergeometric = distribution("hypergeometric")
    laplace = distribution("laplace")
    logistic = distribution("logistic")
    lognormal = distribution("lognormal")
    logseries = distribution("logseries")
    multinomial = distribution("multinomial")
    negative_binomial = distribution("negative_binomial")
    noncentral_chisquare = distribution("noncentral_chisquare")
    noncentral_f = distribution("noncentral_f")
    normal = distribution("normal")
    pareto = distribution("pareto")
    poisson = distribution("poisson")
    power = distribution("power")
    random = distribution("random")
    rayleigh = distribution("rayleigh")
    standard_cauchy = distribution("standard_cauchy")
    standard_exponential = distribution("standard_exponential")
    standard_gamma = distribution("standard_gamma")
    standard_normal = distribution("standard_normal")
    standard_t = distribution("standard_t")
    triangular = distribution("triangular")
    uniform = distribution("uniform")
    vonmises = distribution("vonmises")
    wald = distribution("wald")
    weibull = distribution("weibull")
    zipf = distribution("zipf")

    def bytes(self, length: int) -> Any:
        """Random bytes, the same on all ranks."""
        return self._source.bytes(length)

    @plain_when_alone
    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        **kwargs: Any,
    ) -> Any:
        """As NumPy's. Every rank needs all of `mean` and `cov`."""
        where = {key: kwargs.pop(key) for key in _WHERE if key in kwargs}
        shape = (*(() if size is None else as_shape(size)), *np.shape(mean)[:1])
        mesh, layout = site_for(shape, [mean, cov], where)
        mean, cov = np.asarray(mean), np.asarray(cov, float)
        # Asked for nothing, NumPy still checks the arguments.
        asked = size if is_small(shape) else 0
        values = self._source.multivariate_normal(mean, cov, asked, check_valid, tol, **kwargs)
        if not is_small(shape) and config.exact_random:

            def method(source: Any, size: Shape) -> Any:
                return source.multivariate_normal(mean, cov, size, "ignore", tol, **kwargs)

            values = draw(self._source, method, {}, shape, len(shape) - 1, mesh, layout)
        elif not is_small(shape):
            factor = _square_root(cov, kwargs.get("method", "svd"))
            values = self.standard_normal(shape, mesh=mesh) @ factor.T
            values += mean
        return placed(values, mesh, layout)

    def _draw(
        self,
        name: str,
        values: dict[str, Any],
        options: dict[str, Any],
        size: Any,
        out: Any,
        where: dict[str, Any],
    ) -> Any:
        inputs = [out, *values.values()]
        values = dict(zip(values, operands(*values.values())))
        samples, vector = _shapes(name, values, np.shape(out) if out is not None else None, size)
        shape = samples + vector
        if name in _UNIFORM and (prod(shape) > _FEW_FOR_A_GPU or not is_small(shape)):
            mesh, layout = site_for(shape, inputs, where)
            if self._builds_on_unit(shape, mesh._backend is not HOST):
                return store(out, self._uniform(name, values, options, mesh, layout), "no")
        if is_small(shape):
            asked = None if size is None and out is None else samples
            plain = {key: host_copy(value) for key, value in values.items()}
            drawn = getattr(self._source, name)(**plain, size=asked, **options)
            if not isinstance(drawn, np.ndarray):
                return drawn
            return store(out, placed(drawn, *site_for(shape, inputs, where)), "no")
        mesh, layout = site_for(shape, inputs, where)
        return store(out, self._large(name, values, options, len(samples), mesh, layout), "no")

    def _jumps(self) -> bool:
        """Whether any of the source's numbers can be had without those before it."""
        return False

    def _builds_on_unit(self, shape: Shape, on_gpu: bool) -> bool:
        """Whether `_unit` is the fastest way to the values that a uniform draw must have."""
        return (
            (on_gpu or not is_small(shape)) if self._jumps() else (on_gpu and not is_exact(shape))
        )

    def _unit(self, dtype: DType, mesh: DeviceMesh, layout: Layout) -> DistArray:
        """Numbers in [0, 1)."""
        return uniform_on_device(self._source, dtype, mesh, layout)

    def _uniform(
        self,
        name: str,
        values: dict[str, Any],
        options: dict[str, Any],
        mesh: DeviceMesh,
        layout: Layout,
    ) -> DistArray:
        if name != "uniform":
            return self._unit(getattr(self._source, name)(0, **options).dtype, mesh, layout)
        low, high = operand(values.get("low", 0.0), mesh), operand(values.get("high", 1.0), mesh)
        width = np.subtract(high, low, dtype=float)
        if not np.isfinite(width).all():
            raise OverflowError("high - low range exceeds valid bounds")
        if isinstance(self._source, np.random.Generator) and (width < 0).any():
            raise ValueError("high - low < 0")
        result = self._unit(np.dtype(float), mesh, layout.reduced)
        result *= width
        result += low
        return placed(result, mesh, layout)

    def _large(
        self,
        name: str,
        values: dict[str, Any],
        options: dict[str, Any],
        axes: int,
        mesh: DeviceMesh,
        layout: Layout,
    ) -> DistArray:
        # An array of counts lines up with the samples, so it needs an axis for the vector's.
        counts = name == "multinomial" and np.ndim(values.get("n", 0)) > 0
        if counts:
            values = {**values, "n": values["n"][..., None]}

        def method(source: Any, **arguments: Any) -> Any:
            if counts:
                arguments["n"] = arguments["n"][..., 0]
            return getattr(source, name)(**arguments, **options)

        return draw(self._source, method, values, layout.shape, axes, mesh, layout)


def _shapes(name: str, values: dict[str, Any], out: Shape | None, size: Any) -> tuple[Shape, Shape]:
    """The shape of the array of samples, and that of one sample."""
    shapes = {key: np.shape(value) for key, value in values.items()}
    vector: Shape = ()
    if (key := _VECTORS.get(name)) in shapes:
        shapes[key], vector = shapes[key][:-1], shapes[key][-1:]
    asked = out if size is None else as_shape(size)
    samples = np.broadcast_shapes(*shapes.values(), asked or ())
    if asked is not None and samples != asked:
        raise ValueError(f"{name}: parameters of shapes {shapes} do not broadcast to size {asked}")
    return samples, vector


def _square_root(cov: Any, method: str) -> Any:
    """A matrix whose product with its transpose is `cov`."""
    if method == "cholesky":
        return np.linalg.cholesky(cov)
    if method == "eigh":
        variances, directions = np.linalg.eigh(cov)
    else:
        directions, variances, _ = np.linalg.svd(cov)
    return directions * np.sqrt(abs(variances))
