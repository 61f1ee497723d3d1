"""Peak memory beyond an operation's inputs and outputs, in blocks, on the worst rank.

    mpirun -n 2 python -m benchmarks.memory [--elements 100000 1000000] [--only NAME ...]

A block is a rank's even share of the operation's largest input or output. Memory is what
tracemalloc sees, which is every array but not MPI's or a sort's own buffers, with the buffer pool
off, since that keeps what has been freed.
"""

import argparse
import gc
import tracemalloc
from functools import cached_property

import numpy as np

import distarray as da

WORK = {
    "x[i]": "x[i]",
    "x[i], one index": "x[same]",
    "x[i], all on one rank": "x[low]",
    "x[i], negative": "x[negative]",
    "rows[i], all on one rank": "rows[few]",
    "rows[i, j], all on one rank": "rows[top, column]",
    "x[i] = v": "x.__setitem__(i, y)",
    "x[i] = v, one index": "x.__setitem__(same, y)",
    "x[i] = v, all on one rank": "x.__setitem__(low, y)",
    "x[i] = v, in columns": "x.__setitem__(low_columns, columns)",
    "add.at, all on one rank": "np.add.at(x, low, y)",
    "searchsorted": "np.searchsorted(knots, y)",
    "searchsorted, all on one rank": "np.searchsorted(knots, tiny)",
    "interp": "np.interp(y, knots, x)",
    "interp, all on one rank": "np.interp(tiny, knots, x)",
    "interp with a period": "np.interp(y, knots, x, period=0.75 ** 0.5)",
    "isin": "np.isin(i, low)",
    "isin, equal keys": "np.isin(same, i)",
    "sort": "np.sort(x)",
    "argsort": "np.argsort(x)",
    "argsort, ties": "np.argsort(low)",
    "lexsort of two keys": "np.lexsort((x, low))",
    "lexsort of five keys": "np.lexsort((x, y, i, same, low))",
    "unique": "np.unique(x)",
    "unique_all": "np.unique_all(x)",
    "unique_all, repeats": "np.unique_all(low)",
    "unique_all, one value": "np.unique_all(same)",
    "unique_counts": "np.unique_counts(i)",
    "intersect1d": "np.intersect1d(i, low)",
    "intersect1d with indices": "np.intersect1d(i, low, return_indices=True)",
    "union1d": "np.union1d(i, low)",
    "setxor1d": "np.setxor1d(i, low)",
    "quantile": "np.quantile(x, np.linspace(0, 1, 11))",
    "quantile with weights": "np.quantile(x, 0.5, weights=y, method='inverted_cdf')",
    "fft": "np.fft.fft(x)",
    "rfft": "np.fft.rfft(x)",
    "fft of a prime length": "np.fft.fft(prime)",
    "irfft": "np.fft.irfft(x)",
    "histogram2d": "np.histogram2d(x, y)",
    "polyfit of degree 3": "np.polyfit(x, y, 3)",
    "wide.T @ wide": "wide.T @ wide",
    "half.T @ half": "half.T @ half",
    "half.var(0)": "half.var(0)",
    "half.cumsum(0)": "half.cumsum(0)",
}
"""Source text, over the attributes of `Operands`."""


class Operands:
    """Arrays with `elements` on each rank, made when they are first named."""

    def __init__(self, elements):
        self.elements, self.size = elements, elements * da.default_mesh().size
        self._rng = da.random.default_rng(0)

    def _integers(self, stop, size=None):
        return self._rng.integers(stop, size=size or self.size)

    def _in_columns(self, a):
        return a.reshape(100, -1).redistribute([da.Shard(1)])

    x = cached_property(lambda self: self._rng.random(self.size))
    y = cached_property(lambda self: self._rng.random(self.size))
    tiny = cached_property(lambda self: self._rng.uniform(0, 1e-3, self.size))
    knots = cached_property(lambda self: da.linspace(0, 1, self.size))
    i = cached_property(lambda self: self._integers(self.size))
    negative = cached_property(lambda self: self._rng.integers(-self.size, 0, self.size))
    same = cached_property(lambda self: da.ones(self.size, int))
    low = cached_property(lambda self: self._integers(self.elements))
    rows = cached_property(lambda self: self._rng.random((self.size // 50, 50)))
    few = cached_property(lambda self: self._integers(self.elements // 50, self.size // 50))
    top = cached_property(lambda self: self._integers(self.elements // 50))
    column = cached_property(lambda self: self._integers(50))
    columns = cached_property(lambda self: self._in_columns(self.y))
    low_columns = cached_property(lambda self: self._in_columns(self.low))
    half = cached_property(lambda self: self.rows.astype(np.float16))

    @cached_property
    def wide(self):
        return self._rng.random((16, int(self.size**0.5)))

    @cached_property
    def prime(self):
        divisors = np.arange(2, int(self.size**0.5) + 1)
        return self._rng.random(next(n for n in range(self.size, 0, -1) if (n % divisors).all()))


def peak(source, operands):
    """The extra memory, in blocks, that `source` takes on the rank where it takes most."""
    code, ranks = compile(source, "<work>", "eval"), da.default_mesh().collective
    inputs = {name: getattr(operands, name) for name in code.co_names if name in vars(Operands)}
    with da.config.override(pool_limit=0, gather_limit=operands.elements):
        da.synchronize()
        gc.collect()
        tracemalloc.start()
        result = eval(code, {"np": np, **inputs})
        made = result if isinstance(result, (tuple, list)) else [result]
        made = [x.wait() for x in made if isinstance(x, da.DistArray)]
        da.synchronize()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    block = max([x.nbytes for x in (*made, *inputs.values())]) / ranks.world_size
    return max(ranks.all_gather_objects((most - sum([x.local_nbytes for x in made])) / block))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--elements", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names to run")
    arguments = parser.parse_args()
    sizes = list(map(Operands, arguments.elements))
    ranks = da.default_mesh().size
    da.print("| Work |" + "".join([f" {ranks} ranks of {s.elements:,} |" for s in sizes]))
    da.print("|---|" + "--:|" * len(sizes))
    for name, source in WORK.items():
        if any([part in name for part in arguments.only]):
            da.print(f"| `{name}` |" + "".join([f" {peak(source, s):.1f} |" for s in sizes]))


if __name__ == "__main__":
    main()
