"""The first of the largest or smallest values and its position, in one pass."""

from functools import cache
from typing import Any

import numpy as np

from distarray.backends.cuda.kernels import Listing
from distarray.backends.cuda.launching import compute
from distarray.backends.cuda.statements import Step, c_type
from distarray.backends.cuda.ufuncs import Loop
from distarray.backends.host import DType

_INDEX = np.dtype(np.intp)
_BETTER = """
    const bool nan0 = in0.value != in0.value, nan1 = in1.value != in1.value;
    const bool tie = nan0 ? nan1 : in0.value == in1.value;
    out0 = (tie ? in0.at < in1.at : nan0 || in0.value {} in1.value) ? in0 : in1
"""


@cache
def _listing(name: str, dtype: DType, placed: bool) -> Listing:
    inputs = (dtype, _INDEX) if placed else (dtype,)
    given = (~0, ~1)[: len(inputs)]
    value, index, found = c_type(dtype), c_type(_INDEX), f"Found<{c_type(dtype)}>"
    pair = Loop(f"out0.value = in0; out0.at = {'in1' if placed else 'j'}")
    better = Loop(_BETTER.format(">" if name == "argmax" else "<"))
    steps = (
        Step(pair, tuple(map(c_type, inputs)), found, found, given),
        Step(better, (found, found), found, found, (0,), reduces=True),
        Step(Loop("out0 = in0.value"), (found,), value, value, (1,)),
        Step(Loop("out0 = in0.at"), (found,), index, index, (1,)),
    )
    return Listing(steps, inputs, frozenset([0, *given]), ((2, dtype), (3, _INDEX)))


def extreme(name: str, values: Any, axes: tuple[int, ...], positions: Any = None) -> list[Any]:
    """As `Backend.extreme`, for CuPy arrays that are real and have elements."""
    inputs = [values] if positions is None else [values, positions]
    listing = _listing(name, values.dtype, positions is not None)
    found = compute(listing, inputs, values.shape, axes)
    assert found is not None
    return found
