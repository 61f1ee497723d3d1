import copy
import pickle

import numpy as np
import pytest

import distarray as da
from distarray.routines.random import drawing, partition
from tests.harness import Checkerboard, assert_same, line, place, plane

PARAMETERS = {
    "beta": (2, 3),
    "binomial": (10, 0.3),
    "chisquare": (3,),
    "dirichlet": ([1, 2, 3],),
    "exponential": (2,),
    "f": (5, 20),
    "gamma": (2, 3),
    "geometric": (0.3,),
    "gumbel": (1, 2),
    "hypergeometric": (9, 7, 5),
    "integers": (-3, 9),
    "laplace": (1, 2),
    "logistic": (1, 2),
    "lognormal": (0, 0.5),
    "logseries": (0.5,),
    "multinomial": (9, [0.2, 0.3, 0.5]),
    "multivariate_hypergeometric": ([5, 6, 7], 8),
    "multivariate_normal": ([1, -1], [[2, 1], [1, 3]]),
    "negative_binomial": (4, 0.4),
    "noncentral_chisquare": (3, 2),
    "noncentral_f": (5, 20, 2),
    "normal": (1, 2),
    "pareto": (9,),
    "poisson": (4,),
    "power": (3,),
    "randint": (-3, 9),
    "random": (),
    "random_sample": (),
    "rayleigh": (2,),
    "standard_cauchy": (),
    "standard_exponential": (),
    "standard_gamma": (2,),
    "standard_normal": (),
    "standard_t": (7,),
    "tomaxint": (),
    "triangular": (0, 1, 4),
    "uniform": (-1, 3),
    "vonmises": (1, 2),
    "wald": (2, 3),
    "weibull": (2,),
    "zipf": (3,),
}
METHODS = [
    (maker, name)
    for maker in ("default_rng", "RandomState")
    for name in PARAMETERS
    if hasattr(getattr(np.random, maker)(0), name)
]
PLACEMENTS = [da.Shard(0), da.Shard(1), Checkerboard()]


@pytest.fixture
def large(monkeypatch):
    """Makes a few thousand elements a large draw of many tiles."""
    monkeypatch.setattr(drawing, "SMALL_DRAW", 100)
    monkeypatch.setattr(partition, "_TILE_ELEMENTS", 200)


def alone(draw):
    """What `draw` gives if each rank makes all of it."""
    return draw(placements=da.Replicate()).to_numpy()


@pytest.mark.parametrize(("maker", "name"), METHODS)
def test_small_draws_are_numpys(maker, name):
    ours, theirs = (getattr(getattr(space.random, maker)(3), name) for space in (da, np))
    for size in (None, (5, 2), 0, ()):
        assert_same(ours(*PARAMETERS[name], size=size), theirs(*PARAMETERS[name], size=size), 0)


@pytest.mark.parametrize(("maker", "name"), METHODS)
def test_large_draws_have_numpys_distribution_in_any_layout(large, maker, name):
    def draw(space=da, **where):
        rng = getattr(space.random, maker)(3)
        return getattr(rng, name)(*PARAMETERS[name], size=(91, 47), **where)

    values, expected = alone(draw), draw(np)
    assert (values.shape, values.dtype) == (expected.shape, expected.dtype)
    for placements in PLACEMENTS:
        assert_same(draw(placements=placements), values)
    edges = np.quantile(expected, [0.1, 0.3, 0.5, 0.7, 0.9], axis=(0, 1))[:, None, None]
    below = [(x <= edges).mean(axis=(1, 2)) for x in (values, expected)]
    np.testing.assert_allclose(*below, atol=0.04)


@pytest.mark.parametrize("placements", PLACEMENTS, ids=repr)
def test_large_narrow_draws_do_not_depend_on_layout(large, placements):
    def draw(**where):
        return da.random.default_rng(3).integers(0, 256, (91, 147), "u1", **where)

    assert_same(draw(placements=placements), values := alone(draw))
    assert len(np.unique(values, axis=0)) == 91


@pytest.mark.parametrize("placements", PLACEMENTS, ids=repr)
def test_large_uniform_draws_are_numpys(large, placements):
    ours, theirs = da.random.default_rng(7), np.random.default_rng(7)
    for shape, dtype in [((3, 4097), "f4"), ((41, 7), "f8"), ((5, 9, 3), "f4")]:
        with da.forbid_communication():
            drawn = ours.random(shape, dtype, placements=placements)
            scaled = ours.uniform(-1, np.arange(shape[-1]) / 3, shape, placements=placements)
        assert_same(drawn, theirs.random(shape, dtype), rtol=0)
        assert_same(scaled, theirs.uniform(-1, np.arange(shape[-1]) / 3, shape), rtol=0)
    assert ours.normal() == theirs.normal()


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((1024, 1024), 1), ((4, 1 << 18), 0)])
def test_a_rank_draws_little_more_than_its_share(shape, axis):
    drawn = []

    def counting(source, size):
        drawn.append(np.prod(size))
        return source.normal(size=size)

    layout = da.empty(shape, placements=da.Shard(axis))._layout
    with da.forbid_communication():
        x = drawing.draw(np.random.default_rng(0), counting, {}, shape, len(shape), line(), layout)
    assert sum(drawn) <= 1.7 * x.to_local().size + 1
    assert len(np.unique(x.to_local())) == x.to_local().size


@pytest.mark.parametrize("layout", ["uneven", "columns", "owner", "grid", "boxes", "partial"])
@pytest.mark.parametrize("shape", [(5, 4), (61, 40)])
def test_parameters_may_be_distributed(large, layout, shape):
    means = np.arange(np.prod(shape)).reshape(shape) * 100.0

    def draws(array):
        rng = da.random.default_rng(1)
        return (
            rng.normal(array(means), array(np.ones(shape[1]))),
            rng.uniform(array(means), 1e7),
            rng.poisson(array(means[:, :1]), shape),
            rng.multinomial(array(means.astype(int)), [0.5, 0.5]),
        )

    expected = [x.to_numpy() for x in draws(np.asarray)]
    assert_same(draws(lambda a: place(a, layout)), expected, rtol=0)
    assert abs(expected[0] - means).max() < 6
    assert (expected[-1].sum(-1) == means).all()


@pytest.mark.parametrize("length", [10, 1000])
def test_bad_arguments_raise_on_all_ranks(large, length):
    rng, scales = da.random.default_rng(0), np.append(np.ones(length - 1), -1)
    for bad in (
        lambda: rng.normal(0, scales),
        lambda: rng.normal(0, place(scales, "rows")),
        lambda: rng.uniform(0, place(scales, "rows")),
        lambda: rng.normal(0, -1, length),
        lambda: rng.normal(scales, size=(length, 1)),
        lambda: rng.integers(0, size=length),
    ):
        with pytest.raises(ValueError):
            bad()
    with pytest.raises(TypeError):
        rng.normal(0, loc=1, size=length)


@pytest.mark.parametrize("length", [10, 1000])
def test_out_and_dtype(large, length):
    out = place(np.zeros(length, "f4"), "uneven")
    assert da.random.default_rng(0).standard_normal(dtype="f4", out=out) is out
    assert_same(out, da.random.default_rng(0).standard_normal(length, "f4").to_numpy())
    assert da.random.default_rng(0).integers(3, 4, length, "u1", True).max() == np.uint8(4)


def test_large_multivariate_normal_has_its_covariance(large):
    cov = [[2, 1], [1, 3]]
    for method in ("svd", "eigh", "cholesky"):
        x = da.random.default_rng(0).multivariate_normal([5, 0], cov, 9000, method=method)
        np.testing.assert_allclose(np.cov(x.to_numpy().T), cov, atol=0.15)


def test_copies_and_children_go_on_as_numpys():
    ours, theirs = da.random.default_rng(5), np.random.default_rng(5)
    assert ours.spawn(2)[1].random() == theirs.spawn(2)[1].random()
    with da.forbid_communication():
        copies = [
            pickle.loads(pickle.dumps(ours)),
            copy.deepcopy(ours),
            da.random.default_rng(ours),
        ]
    assert {rng.random() for rng in copies} == {theirs.random()}


def test_every_name_of_numpys_is_there():
    assert set(da.random.__all__) == set(np.random.__all__)
    for name in ("Generator", "RandomState"):
        public = {method for method in dir(getattr(np.random, name)) if method[0] != "_"}
        assert public <= set(dir(getattr(da.random, name)))
    assert isinstance(da.random.PCG64(1), da.random.PCG64)


def test_legacy_functions_are_numpys():
    def draws(random):
        random.seed(4)
        state = random.get_state()
        first = random.rand(5, 3), random.randn(), random.randint(9, size=6), random.ranf(3)
        random.set_state(state)
        return first, random.randn(4), random.choice(9, 4), random.permutation(7), random.bytes(3)

    assert_same(draws(da.random), draws(np.random), rtol=0)


def test_without_a_seed_ranks_agree(monkeypatch):
    random = da.random
    monkeypatch.setattr("distarray.routines.random.legacy._seeded", [])
    with plane()["tp"]:
        random.rand()
    makers = [random.MT19937, random.PCG64, random.PCG64DXSM, random.Philox, random.SFC64]
    values = [random.Generator(make()).random() for make in makers]
    values += [random.rand(), random.RandomState().rand(), random.SeedSequence().entropy]
    random.seed()
    values += [random.rand(), np.random.rand(), random.default_rng(None).random()]
    assert line().collective.all_gather_objects(values) == [values] * line().size
    assert random.default_rng().random() != random.default_rng().random()
