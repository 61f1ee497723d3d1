"""``scipy.io``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.io import matrix_market as _matrix_market  # noqa: F401

_mirrors.mirror(__name__)
