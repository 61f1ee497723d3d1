"""``scipy.integrate``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.integrate import initial_values as _initial_values  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
