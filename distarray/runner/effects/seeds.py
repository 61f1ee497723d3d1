"""Where the program would take entropy from the system, all ranks take the same."""

import random
import secrets
import sys
from collections import Counter
from traceback import walk_stack
from typing import Any

import numpy as np
import numpy.random.bit_generator

from distarray.debug.authorship import is_own
from distarray.runner import step

_job_seed: list[int] = []
_requests: Counter[str] = Counter()


def bits(count: int) -> int:
    """Random bits. Ranks in step get the same ones, and send nothing.

    Each chain of calls has a stream of its own. So a library that seeds something on one rank
    alone, for the names of temporary files say, does not shift what the program gets.
    """
    if not step.together():
        return secrets.randbits(count)
    chain = []
    for frame, line in walk_stack(sys._getframe(1)):
        chain.append(f"{frame.f_code.co_name}:{line}")
        if is_own(frame.f_globals):
            break
    _requests[key := " ".join(chain)] += 1
    return random.Random(f"{_job_seed} {key} {_requests[key]}").getrandbits(count)


def _seed(original: Any, generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> Any:
    return original(generator, bits(128) if a is None else a, *args, **kwargs)


def install() -> None:
    """Seed ``random`` and ``numpy.random``, and all that they make unseeded. Collective."""
    _job_seed[:] = [step.once(lambda: secrets.randbits(256))]
    step.replace(random.Random, "seed", _seed)
    random.seed = random.random.__self__.seed  # type: ignore[attr-defined]
    random.seed()
    # Every unseeded generator of NumPy's gets its entropy through this name.
    numpy.random.bit_generator.randbits = bits  # type: ignore[attr-defined]
    np.random.seed()
