"""The caches of plans stay within their budget, whatever is planned."""

import tracemalloc
from weakref import ref

import pytest

from distarray.layout import caches
from distarray.layout.grid import placed_layout
from distarray.layout.placements import Shard
from distarray.layout.plans.transfers import plan_transfer
from distarray.layout.plans.views import plan_selection

BUDGET = 1 << 19


def slice_anew(step):
    plan_selection(placed_layout((256,), (10**6,), (Shard(0),)), (range(step, 10**6),), 7)


def transpose_anew(step):
    plan_transfer(*[placed_layout((64,), (99 + step, 99), (Shard(k),)) for k in (0, 1)], 7)


@pytest.mark.parametrize(("plan", "steps"), [(slice_anew, 400), (transpose_anew, 60)])
def test_new_plans_take_no_more_than_the_budget(plan, steps, monkeypatch):
    monkeypatch.setattr(caches, "BUDGET", BUDGET)
    caches.clear_caches()
    tracemalloc.start()
    try:
        for step in range(steps):
            plan(step)
        assert BUDGET / 4 < tracemalloc.get_traced_memory()[1] < 1.5 * BUDGET
    finally:
        tracemalloc.stop()


def test_a_table_is_emptied_when_any_cache_fills_the_budget():
    table = caches.Cache()
    caches.clear_caches()
    assert table.keep("plan", 1) == table["plan"] == 1
    caches.Cache().keep("large", 2, caches.BUDGET)
    assert not table


@pytest.fixture
def kept(monkeypatch):
    """A table with one entry, in caches that have met no layout."""
    monkeypatch.setattr(caches, "_met", set())
    caches.clear_caches()
    table = caches.Cache()
    table.keep("plan", 1)
    return table


def test_shapes_that_pass_are_soon_forgotten(kept, monkeypatch):
    monkeypatch.setattr(caches, "_choosy", [])
    choosy = caches.Cache(lasts=lambda value: value > 1)
    choosy.update(passing=1, lasting=2)
    layout = placed_layout((2,), (10**6,), (Shard(0),))
    views = [ref(plan_selection(layout, (range(k, 10**6),), 0).layout) for k in range(1, 3000)]
    assert not kept and choosy == {"lasting": 2}
    assert sum(view() is not None for view in views) < 600


def test_shapes_that_come_back_are_kept(kept):
    layout = placed_layout((2,), (10**6,), (Shard(0),))
    _, second, third = [
        [id(plan_selection(layout, (range(k, 10**6),), 0)) for k in range(1, 3000)]
        for _ in range(3)
    ]
    assert second == third
    assert plan_selection.cache_info().currsize == 2999


def test_a_few_new_shapes_do_not_cost_a_loop_its_plans(kept):
    caches.charge(4 << 20)
    layout = placed_layout((2,), (10**6,), (Shard(0),))
    for k in range(1, 3000):
        plan_selection(layout, (range(k, 10**6),), 0)
    assert kept
