"""The derivative of each function, by chapter. Importing this fills the table.

Rules are NumPy calls, so they run on plain and distributed arrays alike. A complex cotangent
follows JAX's convention: a change `dz` changes the real result by ``(g * dz).real``.
"""

from distarray.autodiff.rules import (  # noqa: F401
    calculus,
    contractions,
    elementwise,
    fft,
    indexing,
    joining,
    linalg,
    moves,
    reductions,
    views,
)

# It looks up the rules of the others.
from distarray.autodiff.rules import creation  # isort: skip  # noqa: F401
