"""The functions that may run on the device. Any other runs on the host, where it is NumPy's own.

CuPy has most of NumPy's names, but many give another answer for some dtype or argument. So a
function that is missing here costs time, and not the answer.
"""

from operator import attrgetter
from typing import Any

import numpy as np


def _functions(names: str) -> frozenset[Any]:
    return frozenset([attrgetter(name)(np) for name in names.split()])


VIEWS = _functions(
    "array_split atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diagonal dsplit "
    "expand_dims flip fliplr flipud hsplit imag lib.stride_tricks.as_strided linalg.diagonal "
    "lib.stride_tricks.sliding_window_view moveaxis ravel real reshape rollaxis rot90 split "
    "meshgrid squeeze swapaxes transpose unstack vsplit diag "
    "can_cast iscomplexobj isrealobj may_share_memory ndim result_type shape shares_memory size"
)
"""These look at no element, so they serve any call."""

GENERAL = _functions(
    "arange array asanyarray asarray ascontiguousarray asfortranarray copy empty empty_like eye "
    "from_dlpack full full_like ones ones_like tri zeros zeros_like "
    "clip concatenate copyto flatnonzero nonzero repeat roll stack take take_along_axis tile where "
    "all amax amin any argmax argmin count_nonzero cumprod cumsum max min prod sum "
    "dot inner linalg.vecdot tensordot vdot "
    "linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv "
    "linalg.lstsq linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd linalg.svdvals"
)
"""These serve any call too, as amended here, but their results are in C order."""

OF_KERNELS = _functions(
    "angle around fix i0 isclose iscomplex isneginf isposinf isreal nan_to_num round select sinc "
    "choose compress diff fill_diagonal hstack pad trace tril triu vander vstack "
    "argpartition argsort digitize interp isin lexsort partition searchsorted sort unique "
    "bincount histogram histogramdd mean median percentile quantile std var "
    "nanargmax nanargmin nanmedian fft.fft fft.hfft fft.ifft fft.ihfft fft.irfft fft.rfft "
    "convolve correlate cross einsum linalg.norm outer polyval ravel_multi_index unravel_index"
)
"""These serve the calls that routines make on blocks. A replicated array runs the routine."""

ALL = VIEWS | GENERAL | OF_KERNELS
