"""``scipy.optimize``. Its ``minimize`` runs L-BFGS on sharded unknowns."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.optimize import minimizing as _minimizing  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
