"""``scipy.special``. Its ufuncs run on each block by themselves."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.special import exponentials as _exponentials  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
