"""``scipy.io``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.io import matrix_market as _matrix_market  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
