"""Where NumPy would seed from the operating system, all ranks take rank 0's entropy."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import map_nested
from distarray.comm.mesh import on_root
from distarray.supervision.solo import solo


def shared_seed(seed: Any) -> Any:
    """`seed` as NumPy takes it. Collective if it is None."""
    if seed is None and not solo.get():
        return on_root(lambda: np.random.SeedSequence().generate_state(4).tolist())
    return map_nested(lambda x: x.tolist() if isinstance(x, DistArray) else x, seed)


class _SharedSeed(type):
    """A stand-in for a class of NumPy's, which makes and recognises instances of that class.

    A subclass would not do: copying or unpickling one constructs it unseeded, which is collective.
    """

    _original: Any
    _parameter: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        seed = args[0] if args else kwargs.pop(cls._parameter, None)
        if kwargs.get("key", None if len(args) < 3 else args[2]) is None:  # Philox's other seed.
            seed = shared_seed(seed)
        return cls._original(seed, *args[1:], **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._original)


def _stand_in(original: type, parameter: str = "seed") -> Any:
    name = original.__name__
    doc = f"As ``numpy.random.{name}``. Without a seed it is collective: ranks share rank 0's."
    return _SharedSeed(name, (), {"_original": original, "_parameter": parameter, "__doc__": doc})


MT19937 = _stand_in(np.random.MT19937)
PCG64 = _stand_in(np.random.PCG64)
PCG64DXSM = _stand_in(np.random.PCG64DXSM)
Philox = _stand_in(np.random.Philox)
SFC64 = _stand_in(np.random.SFC64)
SeedSequence = _stand_in(np.random.SeedSequence, "entropy")
