"""Functions whose code in NumPy converts no argument, and only calls others that have routines."""

from typing import Any

import numpy as np

from distarray.arrays.registry import routine

INHERITED: list[Any] = [
    *(np.split, np.array_split, np.vsplit, np.hsplit, np.dsplit, np.unstack, np.rollaxis, np.flip),
    *(np.allclose, np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values),
    *(np.linalg.matmul, np.linalg.vecdot, np.linalg.diagonal, np.linalg.trace, np.ptp),
]

for _function in INHERITED:
    routine(_function)(_function.__wrapped__)

fill_by_flat = vars(np.fill_diagonal)["__wrapped__"]
