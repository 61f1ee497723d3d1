from itertools import product

import pytest

import distarray as da
from distarray.parallel.heads import assign_heads, cut_features


def test_every_query_head_has_one_rank_which_holds_its_key():
    for kv_heads, group, ranks in product(range(1, 6), range(1, 5), range(1, 24)):
        assigned = assign_heads(kv_heads * group, kv_heads, ranks)
        assert len(assigned) == ranks
        assert [h for query, _ in assigned for h in range(*query)] == list(range(kv_heads * group))
        for query, shared in assigned:
            assert {head // group for head in range(*query)} == set(range(*shared))


def test_fused_parts_are_cut_alike():
    assert cut_features(18, 2, "qkv", 3, None) == [
        [(0, 4), (6, 10), (12, 16)],
        [(4, 6), (10, 12), (16, 18)],
    ]
    assert cut_features(18, 1, "qkv", 3, None) == [[(0, 18)]]


def test_key_heads_are_replicated_when_ranks_outnumber_them():
    assert cut_features(6, 4, "k", 8, 2) == [[(0, 3)], [(0, 3)], [(3, 6)], [(3, 6)]]


def test_features_must_divide_into_heads():
    with pytest.raises(da.LayoutError, match="10 features"):
        cut_features(10, 2, "q", 4, None)
