"""Dropout, whose masks depend on the seed and on positions in the whole array alone."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.tape import innermost
from distarray.nn.kernels import as_array, beside, float_type, widened
from distarray.nn.parameters import next_seed
from distarray.routines.random.generator import Generator


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """`input` with random elements set to zero, and the rest scaled up to keep the mean.

    It sends nothing. After the same `manual_seed` the mask is the same for a plain array and for
    any layout on any number of ranks.

    Parameters
    ----------
    input : array
        Plain or distributed.
    p : float
        The probability that an element becomes zero.
    training : bool
        If false, `input` is returned as it is.

    Examples
    --------
    >>> from distarray import nn
    >>> np.unique(nn.dropout(np.ones(100), 0.5))
    array([0., 2.])
    """
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is a probability, and cannot be {p}")
    if not training or not p:
        return input
    x, bits = as_array(input), np.random.PCG64(next_seed())
    if isinstance(value := innermost(x), DistArray):
        place = {"mesh": value._mesh, "placements": value._layout.reduced}
        kept = Generator(bits).random(x.shape, np.float32, **place) >= p
    else:
        kept = beside(np.asarray(np.random.Generator(bits).random(x.shape, np.float32) >= p), value)
    scaled = widened(x) * (1 / (1 - float(p)) if p < 1 else 0.0)
    return np.where(kept, scaled, 0).astype(float_type(x), copy=False)
