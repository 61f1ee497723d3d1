"""`RandomState`, and the hidden one behind functions such as ``distarray.random.rand``."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from distarray.comm.mesh import DeviceMesh, default_mesh
from distarray.errors import CommunicationForbiddenError
from distarray.routines.random import choosing
from distarray.routines.random.sampler import Sampler, distribution, plain_when_alone
from distarray.routines.random.seeding import shared_seed
from distarray.supervision.solo import solo


class RandomState(Sampler):
    """As ``numpy.random.RandomState``. Without a seed it is collective: ranks share rank 0's."""

    randint = distribution("randint")
    random_integers = distribution("random_integers")
    random_sample = distribution("random_sample")
    tomaxint = distribution("tomaxint")

    def __init__(self, seed: Any = None) -> None:
        self._source = np.random.RandomState(shared_seed(seed))

    def __repr__(self) -> str:
        return f"distarray.random.{self._source}"

    def seed(self, seed: Any = None) -> None:
        """Start again from `seed`. Collective if it is None."""
        self._source.seed(shared_seed(seed))
        self._branches = None

    def get_state(self, legacy: bool = True) -> Any:
        """The state, which is the same on all ranks."""
        return self._source.get_state(legacy)

    def set_state(self, state: Any) -> None:
        """Go back to what `get_state` returned."""
        self._source.set_state(state)
        self._branches = None

    def rand(self, *shape: int, **where: Any) -> Any:
        """Uniform numbers in [0, 1)."""
        return self.random_sample(shape, **where) if shape else self._source.rand()

    def randn(self, *shape: int, **where: Any) -> Any:
        """Standard normal numbers."""
        return self.standard_normal(shape, **where) if shape else self._source.randn()

    @plain_when_alone
    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, **where: Any
    ) -> Any:
        """As NumPy's. Collective if `a` or `p` is distributed, or a large draw has weights."""
        if np.ndim(a) > 1:
            raise ValueError("a must be 1-dimensional")
        return choosing.choice(self, a, size, replace, p, where)

    @plain_when_alone
    def permutation(self, x: Any, **where: Any) -> Any:
        """As NumPy's. For an integer it sends nothing; an array's elements move."""
        return choosing.permutation(self, x, 0, where)

    @plain_when_alone
    def shuffle(self, x: Any) -> None:
        """As NumPy's. A distributed array keeps its layout, and its elements move."""
        choosing.shuffle(self, x)


_seeded: list[RandomState] = []
"""The hidden state, once the program has set it."""

_unseeded: dict[DeviceMesh, RandomState] = {}
"""Until then each default mesh has one, since only its own ranks have agreed on the seed."""


@cache
def _from_entropy(entropy: int | None) -> RandomState:
    """What block functions branch off until the program has drawn, so that replicas draw alike."""
    state = RandomState(entropy)
    state._made_alone = False
    return state


def _hidden(mesh: DeviceMesh | None = None) -> RandomState:
    if _seeded:
        return _seeded[0]
    if running := solo.get():  # Ranks cannot agree on a seed from here.
        if running.place is None:
            raise CommunicationForbiddenError("random numbers must be drawn by all ranks alike")
        if None not in running.streams:
            running.streams[None] = _unseeded.get(default_mesh()) or _from_entropy(running.entropy)
        hidden: RandomState = running.streams[None]
        return hidden
    with mesh or default_mesh() as mesh:
        if mesh not in _unseeded:
            _unseeded[mesh] = RandomState()
        return _unseeded[mesh]


def seed(seed: Any = None) -> None:
    """Seed the hidden state, and NumPy's, from which other libraries draw. Collective if None."""
    if solo.get():
        _hidden().seed(seed)
        return
    seed = shared_seed(seed)
    _seeded[:] = [RandomState(seed)]
    # With the same seed, NumPy's would repeat the numbers that ours gives.
    np.random.seed(np.random.RandomState(seed).randint(2**32, size=8, dtype=np.uint32))


def set_state(state: Any) -> None:
    """Put the hidden state back to what ``get_state`` returned."""
    if solo.get():
        _hidden().set_state(state)
        return
    restored = _seeded[0] if _seeded else RandomState(0)
    restored.set_state(state)
    _seeded[:] = [restored]


def _function(name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return getattr(_hidden(kwargs.get("mesh")), name)(*args, **kwargs)

    _, *parameters = inspect.signature(getattr(RandomState, name)).parameters.values()
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__name__ = function.__qualname__ = name
    function.__module__ = "distarray.random"
    function.__doc__ = getattr(RandomState, name).__doc__
    return function


FUNCTIONS = {name: _function(name) for name in np.random.__all__ if hasattr(RandomState, name)}
"""NumPy's module-level functions, drawing from the hidden state."""
FUNCTIONS.update(seed=seed, set_state=set_state)
FUNCTIONS.update(dict.fromkeys(["ranf", "sample"], FUNCTIONS["random_sample"]))
