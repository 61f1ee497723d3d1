"""The part of ``cupyx`` that distarray uses."""

from contextlib import nullcontext

import numpy as np


def empty_pinned(shape, dtype=float, order="C"):
    return np.full(shape, 0xAB, dtype, order)


def errstate(*, divide=None, over=None, under=None, invalid=None, linalg=None):
    return nullcontext()
