import numpy as np
import pytest

import distarray as da
from distarray import nn
from tests.harness import LAYOUTS, assert_same, place

PROBABILITIES = np.array([0.05, 0.3, 0.0, 0.1, 0.25, 0.02, 0.2, 0.08])
with np.errstate(divide="ignore"):
    LOGITS = np.log(PROBABILITIES)


@pytest.mark.parametrize(
    ("options", "kept", "power"),
    [
        ({}, range(8), 1),
        ({"temperature": 0.5}, range(8), 2),
        ({"top_k": 3}, [1, 4, 6], 1),
        ({"top_p": 0.8}, [1, 3, 4, 6], 1),
        ({"top_p": 0.01}, [1], 1),
        ({"top_k": 3, "top_p": 0.7}, [1, 4], 1),
        ({"temperature": 0}, [1], 1),
    ],
)
def test_tokens_come_as_often_as_they_should(options, kept, power):
    tokens = nn.sample(place(np.tile(LOGITS, (2000, 1)), "columns"), rng=0, **options)
    expected = PROBABILITIES**power * np.isin(range(8), kept)
    assert set(tokens) <= set(np.flatnonzero(expected))
    np.testing.assert_allclose(
        np.bincount(tokens, minlength=8) / 2000, expected / expected.sum(), atol=0.035
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_does_not_change_the_tokens(layout):
    logits = np.random.default_rng(0).integers(5, size=(3, 2, 50)).astype(np.float32)
    for options in ({"top_k": 7}, {"top_p": 0.6}):
        found = nn.sample(place(logits, layout), rng=da.random.default_rng(1), **options)
        assert_same(found, nn.sample(logits, rng=1, **options))


@pytest.mark.parametrize(
    ("options", "most"), [({"top_k": 40, "top_p": 0.9}, 1), ({"top_p": 0.9}, 5)]
)
def test_it_takes_a_few_small_messages(options, most):
    logits = place(np.random.default_rng(0).normal(size=(1, 50_000)), "columns")
    with da.trace_communication() as trace:
        nn.sample(logits, rng=0, **options)
    assert len(trace.events) <= most and trace.bytes_received < 2500, str(trace)


def test_bad_arguments():
    for options in ({"top_k": 0}, {"top_p": 0}, {"temperature": -1}):
        with pytest.raises(ValueError, match="sample needs"):
            nn.sample(LOGITS, **options)
    for top_k in (None, 2):
        with pytest.raises(ValueError, match="NaN"):
            nn.sample(place(np.array([0, 1, 2, np.nan]), "rows"), top_k=top_k)
