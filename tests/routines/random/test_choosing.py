import numpy as np
import pytest

import distarray as da
from distarray.routines.random import drawing
from tests.harness import assert_same, place, sample

TABLE, ODDS = sample(9, 7), np.arange(9) / 36
LAYOUTS = ["rows", "uneven", "grid", "boxes", "replicated"]


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(drawing, "SMALL_DRAW", 5)


def choices(rng, table, odds):
    return [
        *(rng.choice(9), rng.choice(10**12, 3), rng.choice(9, (2, 3), False)),
        *(rng.choice(table[:, 0]), rng.choice(table[:, 0], 20, p=odds)),
        *(rng.choice(9, 6, False, odds), rng.choice(["a", "bc"], 7), rng.choice(9, p=odds)),
        *(rng.permutation(11), rng.permutation(table), rng.permutation(list(range(8)))),
        *(rng.shuffle(table), table),
    ]


def modern_choices(rng, table):
    return [
        *(rng.choice(table), rng.choice(table, (3, 2), axis=1), rng.permutation(table, 1)),
        *(rng.permuted(table), rng.permuted(table, axis=0), rng.permuted(table, axis=1, out=table)),
        rng.shuffle(table, 1),
    ]


def all_choices(space, array):
    return [
        choices(space.random.default_rng(2), array(TABLE), array(ODDS)),
        choices(space.random.RandomState(2), array(TABLE), array(ODDS)),
        modern_choices(space.random.default_rng(2), array(TABLE)),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_small_choices_are_numpys(layout):
    assert_same(all_choices(da, lambda a: place(a, layout)), all_choices(np, np.array))


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_large_choices_do_not_depend_on_layout(large, layout):
    expected = all_choices(da, lambda a: place(a, "replicated"))
    for got, wanted, numpys in zip(
        *[sum(x, []) for x in (all_choices(da, lambda a: place(a, layout)), expected)],  # noqa: RUF017
        sum(all_choices(np, np.array), []),  # noqa: RUF017
    ):
        assert np.shape(got) == np.shape(numpys)
        assert np.array_equal(da.to_numpy(got), da.to_numpy(wanted))


def test_a_large_permutation_is_one_and_shows_no_pattern():
    count = drawing.SMALL_DRAW + 1001
    with da.forbid_communication():
        order = da.random.default_rng(0).permutation(count)
    assert order.to_local().size <= -(-count // order.mesh.size)
    order = order.to_numpy()
    assert (np.sort(order) == np.arange(count)).all()
    pairs = [(np.arange(count), order), *[(order[:-lag], order[lag:]) for lag in (1, 512)]]
    for a, b in pairs:
        for cells in (a * 16 // count * 16 + b * 16 // count, a % 16 * 16 + b % 16):
            seen = np.bincount(cells)
            assert 150 < ((seen - seen.mean()) ** 2).sum() / seen.mean() < 320


def test_large_choices(large):
    rng, odds = da.random.default_rng(0), place(ODDS, "rows")
    assert_same(rng.choice(9, 500, p=odds), np.random.default_rng(0).choice(9, 500, p=ODDS))
    assert len(set(rng.choice(10**15, 300, replace=False).tolist())) == 300
    weights = np.repeat([0, 1, 9], 2000) / 20_000
    chosen = rng.choice(6000, 300, replace=False, p=weights).to_numpy()
    assert len(set(chosen)) == 300
    np.testing.assert_allclose(np.bincount(chosen // 2000) / 300, [0, 0.1, 0.9], atol=0.06)
    for bad in ({"p": ODDS * 2}, {"p": ODDS[1:]}, {"replace": False, "p": ODDS}):
        with pytest.raises(ValueError):
            rng.choice(9, 9, **bad)


def test_a_smaller_choice_is_the_start_of_a_larger_one(large):
    weights = np.arange(6000) / np.arange(6000).sum()
    for p in None, weights:
        few, many = (da.random.default_rng(0).choice(6000, n, False, p) for n in (20, 4000))
        assert_same(few, many.to_numpy()[:20])


def test_what_is_not_distributed_is_shuffled_in_place():
    ours, theirs = [{k} for k in range(9)], [{k} for k in range(9)]
    da.random.default_rng(0).shuffle(ours)
    np.random.default_rng(0).shuffle(theirs)
    assert ours == theirs
    assert da.random.default_rng(0).choice(ours) == np.random.default_rng(0).choice(ours)
