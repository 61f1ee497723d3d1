"""Keep NumPy's own ``shuffle``, which does not dispatch, from destroying a distributed array.

Of anything but an ``ndarray`` it runs ``x[i], x[j] = x[j], x[i]``. Rows and records are views, so
that overwrites one with the other. It calls nothing of ours before that, but it does ask whether
`x` is a ``Sequence``, and looks that name up in its module. That is where we refuse.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from distarray.errors import UnsupportedError
from distarray.graph.sharded import Sharded


class _Refusing(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if not isinstance(x, Sharded):
            return isinstance(x, Sequence)
        if x.ndim > 1 or x.dtype.names:
            raise UnsupportedError(
                "numpy.random's shuffle would overwrite the rows of a DistArray with each other; "
                "use distarray.random's, or x[...] = x[rng.permutation(len(x))]"
            )
        return True  # Its elements are copies, so they swap as a list's do.


def guard_numpy_shuffles() -> None:
    """Have NumPy's shuffles refuse rows and records of a DistArray. All else stays as it is."""
    for name in ("numpy.random._generator", "numpy.random.mtrand"):
        vars(import_module(name))["Sequence"] = _Refusing("Sequence", (), {})
