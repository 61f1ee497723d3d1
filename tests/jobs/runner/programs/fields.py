"""Arrays of one shape lie alike, so that nothing travels when they meet."""

import numpy as np
from checks import UNDER_RUNNER, spread


def alike(*arrays):
    spread(*arrays)
    assert not UNDER_RUNNER or len({x._array.placements for x in arrays}) == 1
    print(sum(arrays)[::5, ::7].max())


def made(shape):
    np.random.seed(0)
    rng = np.random.default_rng(0)
    column = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    drawn = rng.random(shape), rng.integers(9, size=shape), np.random.randn(*shape)
    return np.zeros(shape), np.ones(shape), column * np.ones(shape[1:]), *drawn


channels = (30, 50_000)
np.save("channels.npy", np.ones(channels))
alike(*made(channels), np.load("channels.npy"), np.fromfunction(np.add, channels))
alike(*made((12, 300, 400)))
alike(*made((3, 300, 300)))

rng = np.random.default_rng(1)
print(rng.permutation(200_000)[:3], rng.choice(9, (4, 50_000))[:, 7])
print(rng.multinomial(9, (1,), (4, 50_000)).shape, rng.dirichlet((1, 2), (4, 50_000))[3, 9])
