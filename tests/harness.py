"""The differential harness: run a function on awkward layouts, and compare it with NumPy."""

import os
import warnings
from functools import cache
from itertools import product
from random import Random

import numpy as np
import pytest

import distarray as da
from distarray import Partial, Replicate, Shard, ShardMetadata
from distarray.layout.boxes import extents
from tests.reasons import Excused


@cache
def line():
    """All ranks in one dimension."""
    return da.DeviceMesh()


@cache
def plane():
    """All ranks in two dimensions: 2x2 on four ranks."""
    return da.DeviceMesh((-1, 2 if line().size % 2 == 0 else 1), ("dp", "tp"))


def sample(*shape, dtype=float, seed=0):
    """Values of mixed sign. They are multiples of 1/8 or whole, so that sums are exact."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.integers(-40, 41, shape)
    kind = np.dtype(dtype).kind
    if kind == "c":
        values = values + 1j * rng.integers(-40, 41, shape)
    values = {"b": values.real > 0, "u": abs(values), "f": values / 8, "c": values / 8}.get(
        kind, values
    )
    return np.asarray(values).astype(dtype)


class Checkerboard(da.ShardingSpec):
    """Each axis in three, dealt out to all ranks but, of four, the last."""

    def build_metadata(self, shape, mesh):
        cuts = [[(n * k // 3, n * (k + 1) // 3 - n * k // 3) for k in range(3)] for n in shape]
        cuts[2:] = [[(0, n)] for n in shape[2:]]
        return [
            ShardMetadata(
                [a for a, _ in box], [n for _, n in box], (k + k // 3) % min(mesh.size, 3)
            )
            for k, box in enumerate(product(*cuts))
        ]


def _uneven(a):
    """Out of rank order, with one rank empty if there are three or more."""
    count, length = line().size, len(a)
    weights = [3, 0, 1, 2][:count] if count > 2 else [1, 3][:count]
    edges = np.cumsum([0, *weights, *[1] * (count - 4)])
    sizes = np.diff(edges * length // edges[-1])
    return da.distribute(a, line(), da.ChunkShardingSpec(0, np.roll(range(count), 1), sizes))


def _partial(a):
    """Parts of mixed sign that add up to `a` exactly."""
    if a.dtype.kind not in "iufc":
        return da.distribute(a, line(), [Partial("max") if a.dtype == bool else Replicate()])
    with np.errstate(all="ignore"):
        exact = (a * 8 == np.round(a.real * 8)) & (abs(a) < 64) & (a != 0)
    noise = np.where(exact, sample(*a.shape, dtype=a.dtype, seed=99), 0).astype(a.dtype)
    rank, count = line().rank, line().size
    part = -noise if rank == 1 else np.zeros_like(a)
    if rank == 0:
        part = np.where(exact, a + noise, a) if count > 1 else a
    return da.DistArray.from_local(np.array(part, a.dtype), line(), [Partial()], shape=a.shape)


LAYOUTS = {
    "rows": lambda a: da.distribute(a, line(), [Shard(0)]),
    "columns": lambda a: da.distribute(a, line(), [Shard(-1)]),
    "uneven": _uneven,
    "reversed": lambda a: da.distribute(a[::-1], line(), [Shard(0)])[::-1],
    "transposed": lambda a: da.distribute(a.T.copy(), line(), [Shard(0)]).T,
    "owner": lambda a: da.distribute(a, line(), da.DevicePlacementSpec(line().size - 1)),
    "replicated": lambda a: da.distribute(a, line(), [Replicate()]),
    "grid": lambda a: da.distribute(a, plane(), [Shard(0), Shard(-1)]),
    "nested": lambda a: da.distribute(a, plane(), [Shard(0), Shard(0)]),
    "half": lambda a: da.distribute(a, plane(), [Replicate(), Shard(0)]),
    "boxes": lambda a: da.distribute(a, line(), Checkerboard()),
    "partial": _partial,
}
_NUMPY_TWIN = {"reversed": lambda a: a[::-1].copy()[::-1], "transposed": lambda a: a.T.copy().T}
chosen_layouts = set(LAYOUTS)
"""Those that `check` runs, which ``--layouts`` narrows."""
most_combinations = None
"""How many combinations of them each `check` runs, if ``--sample`` limits that."""
_LIKE_ROWS_IF_ODD = ("grid", "nested")
_METERED = ("rows", "columns", "uneven", "reversed", "transposed")
"""Layouts on which traffic is checked. The others rightly move more, to settle or copy replicas."""
_GATHER = 3
"""What a gather `moves` on three ranks, where CI runs every layout."""


def place(a, layout):
    """`a` in one of `LAYOUTS`."""
    return LAYOUTS[layout if a.ndim or layout in ("owner", "partial") else "replicated"](a)


def assert_same(actual, expected, rtol=None):
    """Equal values, shapes and dtypes, through any nesting. Collective."""
    if isinstance(expected, (tuple, list)):
        assert isinstance(actual, (tuple, list)), type(actual)
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected):
            assert_same(got, wanted, rtol)
        return
    if not isinstance(expected, (np.ndarray, np.generic)):
        assert actual == expected
        return
    got = da.to_numpy(actual)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if isinstance(actual, da.DistArray):
        boxes = actual._layout.boxes(actual.mesh.rank)
        assert [block.shape for block in actual.local_shards()] == list(map(extents, boxes))
    if got.tobytes() == expected.tobytes():
        return
    if expected.dtype.kind in "fc" and rtol != 0:
        rtol = rtol or 100 * float(np.finfo(expected.dtype).eps) ** (
            1 if expected.itemsize > 2 else 1.5
        )
        scale = np.abs(np.asarray(expected)[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol * float(scale))
    else:
        np.testing.assert_array_equal(got, expected)


def _leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _check_traffic(trace, moves, arrays, result, small):
    received = sum(line().collective.all_gather_objects(trace.bytes_received))
    if moves == 0 and not small:
        assert not trace.events, f"nothing should move:\n{trace}"
        return
    results = [x for x in _leaves(result) if isinstance(x, da.DistArray)]
    count = line().size
    allowed = moves * sum(a.nbytes for a in arrays) * (count - 1) / count + 64 * count**2 * bool(
        moves
    )
    if small:
        # Each rank may hear from each other about every element of the result, a few times over.
        allowed += count**2 * 4 * sum(max(x.itemsize, 8) * x.size for x in results)
    assert received <= allowed, f"{received} bytes moved, over {allowed:.0f}:\n{trace}"


def sampled(combinations):
    """As many as ``--sample`` says. Each test gets others, so that a quick run meets them all."""
    if not most_combinations:
        return combinations
    rng = Random(os.environ["PYTEST_CURRENT_TEST"])
    return rng.sample(combinations, min(most_combinations, len(combinations)))


def check(
    function,
    *arrays,
    moves,
    small=False,
    layouts=None,
    rtol=None,
    gathers=False,
    raises=None,
    may_raise=None,
):
    """Check that `function` does to distributed `arrays` what it does to NumPy's.

    It runs with all arrays in each layout, and with the layouts mixed. Compared are the results
    (values, shapes, dtypes, C order, scalar or not, or the exception's type), the operands
    afterwards and their layouts, and aliasing: what later writes to the operands do to the results.

    `moves` bounds the traffic, in all-to-alls of all operands: 0 is none at all, and a gather on
    three ranks is 3. So a bound of 3 or more needs one of `tests.reasons`. Results must stay
    sharded, unless `small` says that they may be replicated, which also allows for the traffic of
    combining them. Only if it `gathers` may the function warn.

    A call that NumPy rejects fails the test, unless it says which exception it `raises`. One that
    NumPy takes for some dtypes or strides and not for others says what it `may_raise`.
    """
    names = list(layouts or LAYOUTS)
    if moves >= _GATHER and not (gathers or raises or set(names).isdisjoint(_METERED)):
        assert isinstance(moves, Excused), (
            f"a gather would pass moves={moves}; lower it, or give one of tests/reasons.py"
        )
    names = [name for name in names if name in chosen_layouts] or names
    if layouts is None and line().size % 2:
        names = [name for name in names if name not in _LIKE_ROWS_IF_ODD] or names
    combinations = [(name,) * len(arrays) for name in names]
    if len(arrays) > 1 and len(names) > 1:
        mixed = [
            tuple(names[(start + k * step) % len(names)] for k in range(len(arrays)))
            for start, step in zip(range(len(names)), [1, -1, 4, 5, 7] * 3)
        ]
        # Two ranks take them all. Larger jobs are slower, and share them out.
        combinations += mixed if line().size <= 2 else mixed[line().size % 2 :: 2]
    for combination in sampled(combinations):
        try:
            _check_once(
                function, arrays, combination, moves, small, rtol, gathers, raises, may_raise
            )
        except Exception as error:
            error.add_note(f"with layouts {combination} on {line().size} ranks")
            raise


def cases(*rows):
    """Parametrise a test, as `case`, by `Case`s."""
    return pytest.mark.parametrize("case", rows, ids=[row.source for row in rows])


class Case:
    """The arguments of `check`, with the function as source text over operands a, b, c and d.

    The text is an expression, or statements whose effect on the operands is what gets compared.
    A case on which NumPy has changed its mind names the version `since` which it has agreed.
    """

    def __init__(self, source, *arrays, since=None, **options):
        self.source, self.arrays, self.since, self.options = source, arrays, since, options

    def check(self):
        if self.since and np.lib.NumpyVersion(np.__version__) < f"{self.since}.0":
            pytest.skip(f"needs NumPy {self.since}")
        try:
            code = compile(self.source, "<case>", "eval")
        except SyntaxError:
            code = compile(self.source, "<case>", "exec")
        check(
            lambda *xs: eval(code, {"np": np, **dict(zip("abcd", xs))}),
            *self.arrays,
            **self.options,
        )


def _check_once(function, arrays, combination, moves, small, rtol, gathers, raises, may_raise):
    originals = [
        _NUMPY_TWIN.get(name if a.ndim else "", lambda a: a.copy())(a)
        for a, name in zip(arrays, combination)
    ]
    placed = [place(a, name) for a, name in zip(arrays, combination)]
    layouts = [x._layout for x in placed]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.simplefilter("ignore" if gathers else "error", da.GatherWarning)
        try:
            expected = function(*originals)
        except Exception as error:
            if not isinstance(error, raises or may_raise or ()):
                raise AssertionError(
                    "NumPy rejects this; if it is meant to, say `raises=`"
                ) from error
            kind = next(k for k in type(error).__mro__ if not k.__module__.startswith("numpy._"))
            with pytest.raises(kind):
                function(*placed)
            assert_same(placed, originals, rtol)
            return
        assert raises is None, f"NumPy raises no {raises.__name__} here"
        with da.trace_communication() as trace:
            result = function(*placed)
    assert [x._layout for x in placed] == layouts, "a write changed its target's layout"
    assert_same(result, expected, rtol)
    assert_same(placed, originals, rtol)
    for got, wanted in zip(_leaves(result), _leaves(expected)):
        if isinstance(got, da.DistArray):
            assert got._scalar == isinstance(wanted, np.generic), "scalar or 0-d array?"
            assert not got._scalar or got[...].base is None, "a view of a scalar aliases it"
            if np.ndim(wanted) > 1 and wanted.flags.c_contiguous:
                assert got.flags.c_contiguous, "a write through its ravel() would be lost"
                assert not got._layout.replicated or got._block.flags.c_contiguous
    if len(set(combination)) == 1 and combination[0] in _METERED and not gathers:
        _check_traffic(trace, moves, arrays, result, small)
        for got, wanted in zip(_leaves(result), _leaves(expected)):
            if not small and isinstance(wanted, np.ndarray) and wanted.size > 1:
                assert isinstance(got, da.DistArray), "the result is a plain array"
                assert not got._layout.replicated, "the result is not distributed"
    for x, a in zip(placed, originals):
        x[...] = a[...] = np.ones((), a.dtype)
    try:
        assert_same(result, expected, rtol)
    except AssertionError as error:
        error.add_note("after a write to the operands: the result aliases them unlike NumPy's")
        raise
