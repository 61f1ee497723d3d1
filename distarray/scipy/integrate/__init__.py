"""``scipy.integrate``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.integrate import initial_values as _initial_values  # noqa: F401

_mirrors.mirror(__name__)
