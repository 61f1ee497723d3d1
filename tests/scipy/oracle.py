"""The differential harness, with SciPy as the oracle."""

import numpy as np
import scipy

import distarray.scipy
from tests.harness import Case, check

MODULES = "fft integrate interpolate linalg ndimage signal sparse spatial special".split()  # noqa: SIM905
FEW = ["rows", "uneven", "grid"]


def dense(value):
    """`value` with its sparse matrices made dense, to be compared."""
    if isinstance(value, (tuple, list)):
        return list(map(dense, value))
    return value.toarray() if hasattr(value, "toarray") else value


class Call(Case):
    """A `Case` in which SciPy's modules are SciPy's for plain operands, and else ours."""

    def __init__(self, source, *arrays, layouts=FEW, **options):
        super().__init__(source, *arrays, layouts=layouts, **options)

    def check(self):
        code = compile(self.source, "<case>", "eval")

        def run(*operands):
            package = scipy if isinstance(operands[0], np.ndarray) else distarray.scipy
            modules = {name: getattr(package, name) for name in MODULES if name in self.source}
            return eval(
                code,
                {"np": np, "dense": dense, "b": None, **modules, **dict(zip("abcd", operands))},
            )

        check(run, *self.arrays, **self.options)
