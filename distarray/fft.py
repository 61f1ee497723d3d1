"""``numpy.fft``. Transforms dispatch by themselves; frequencies are made distributed."""

from numpy.fft import *  # noqa: F403
from numpy.fft import __all__ as __all__

from distarray.routines.fft.frequencies import fftfreq as fftfreq  # type: ignore[no-redef]
from distarray.routines.fft.frequencies import rfftfreq as rfftfreq  # type: ignore[no-redef]
