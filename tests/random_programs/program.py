"""A program that runs twice over, statement by statement: on DistArrays, and on NumPy's."""

import warnings

import numpy as np

import distarray as da
from distarray.graph.lineage import lineage_of
from distarray.graph.links import tree_of
from distarray.layout.caches import clear_caches
from tests.harness import assert_same, line, place, plane, sample

LARGEST = 600


def adopt(rows):
    """An array in rows that shares the memory of the plain array `rows`."""
    own = da.empty(rows.shape, placements=[da.Shard(0)]).local_slices
    return da.DistArray.from_local(rows[own], line(), [da.Shard(0)], shape=rows.shape)


def own_slices(x):
    """The index in `x` of each of this rank's blocks."""
    return [(*shard.slices, ...) for shard in x.shards if shard.rank == x.mesh.rank]


NAMES = {
    "np": np,
    "da": da,
    "line": line,
    "plane": plane,
    "sample": sample,
    "place": place,
    "move": lambda x, placements, **options: x.redistribute(placements, **options),
    "like": lambda x, model: x.redistribute(model.spec, mesh=model.mesh),
    "rebalance": lambda x: x.rebalance(),
    "adopt": adopt,
    "rank": line().rank,
    "lend": lambda x: None if type(x) is np.ndarray or tree_of(x) else x.local_shards(),
    "forget": clear_caches,
    # An error state that makes work run on its own line, now and then on one rank.
    "errors": lambda t: {"under": "warn"} if t % 5 == line().rank else {},
}
NUMPY_NAMES = NAMES | {
    "place": lambda a, layout: {
        "reversed": np.flip(np.flip(a, 0).copy(), 0) if a.ndim else a,
        "transposed": a.T.copy().T,
    }.get(layout, a),
    "move": lambda a, placements, **options: a.copy(),
    "like": lambda a, model: a.copy(),
    "rebalance": lambda a: a.copy(),
    "adopt": lambda rows: rows,
    "lend": lambda a: None,
    "forget": lambda: None,
}


class Program:
    """Arrays by name, twice over, and the statements that made them."""

    def __init__(self):
        self.ours, self.numpys = dict(NAMES), dict(NUMPY_NAMES)
        self.statements = []
        self.names = []
        """The arrays that later statements may use. Their values are exact, and so are sums."""
        self.finished = []
        """Those that are only compared."""
        self.dropped = []
        """Those that only some ranks still have."""
        self.plain = []
        """NumPy arrays, on both sides, that have been operands or lend their memory."""
        self.held = {}
        """For each name of a list of blocks that the program holds, the array that they are of."""

    def run(self, statement):
        """Run `statement` on both sides; tell whether NumPy took it."""
        self.statements.append(statement)
        code = compile(statement, "<program>", "exec")
        # Warnings that are errors would keep work from being deferred.
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                exec(code, self.numpys)
            except (ValueError, TypeError, IndexError, OverflowError):
                self.statements[-1] = f"# must raise: {statement}"
                try:
                    exec(code, self.ours)
                except (ValueError, TypeError, IndexError, OverflowError):
                    return False
                raise AssertionError("NumPy raises here") from None
            exec(code, self.ours)
        return True

    def run_ours(self, statement):
        """Run a statement that has no counterpart in NumPy."""
        self.statements.append(statement)
        exec(statement, self.ours)

    def new_name(self, letter="v"):
        return f"{letter}{len(self.statements)}"

    def assign(self, expression, prefix="", exact=True):
        """Give `expression` a new name."""
        name = self.new_name()
        if self.run(f"{prefix}{name} = {expression}"):
            got, wanted = self.ours[name], self.numpys[name]
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if wanted.size <= LARGEST and isinstance(got, da.DistArray):
                (self.names if exact else self.finished).append(name)

    def write(self, name, statement):
        """Run a statement that writes to `name`. A Partial may refuse values of another mesh."""
        before = self.numpys[name].copy()
        try:
            self.run(statement)
        except da.UnsupportedError as error:
            if "cannot be written from" not in str(error):
                raise
            self.numpys[name][...] = before

    def has_own_blocks(self, name):
        """Whether the blocks of `name` are its values, and the only place where it has them."""
        x = self.ours[name]
        return not x._layout.partial and tree_of(x) is None and not x._scalar

    def look(self, name, blocks=None):
        """Compare this rank's blocks of `name`, or the `blocks` that it got earlier. Local."""
        x = self.ours[name]
        if x._layout.partial or (blocks is not None and tree_of(x) is not None):
            return
        try:
            blocks = x.local_shards() if blocks is None else blocks
        except da.StaleViewError:
            assert tree_of(x) is not None
            return
        self.compare_blocks(x, self.numpys[name], blocks)

    def compare_blocks(self, x, expected, blocks=None):
        blocks = x.local_shards() if blocks is None else blocks
        for key, block in zip(own_slices(x), blocks, strict=True):
            assert_same(x.mesh._backend.to_host(block), np.asarray(expected)[key], rtol=0)

    def verify(self, name):
        self.statements.append(f"{name}.to_numpy()")
        assert_same(self.ours[name], self.numpys[name], rtol=0)
        self.ours[name].validate()
        if not (x := self.ours[name])._layout.replicated:
            assert len(set(x.mesh.collective.all_gather_objects(lineage_of(x)))) == 1

    def verify_all(self):
        for blocks, name in self.held.items():
            self.statements.append(f"# compare {blocks}")
            self.look(name, self.ours[blocks])
        for name in self.plain:
            self.statements.append(f"# compare {name}")
            assert_same(self.ours[name], self.numpys[name], rtol=0)
        for name in self.dropped:
            if name in self.ours:
                self.statements.append(f"# compare the blocks of {name}")
                self.look(name)
        for name in self.finished + self.names:
            self.verify(name)
