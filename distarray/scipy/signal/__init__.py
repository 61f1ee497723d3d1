"""``scipy.signal``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.signal import convolving as _convolving  # noqa: F401
from distarray.scipy.signal import lines as _lines  # noqa: F401
from distarray.scipy.signal import recursive as _recursive  # noqa: F401
from distarray.scipy.signal import spectra as _spectra  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
