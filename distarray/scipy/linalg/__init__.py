"""``scipy.linalg``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.linalg import direct as _direct  # noqa: F401
from distarray.scipy.linalg import spectral as _spectral  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
