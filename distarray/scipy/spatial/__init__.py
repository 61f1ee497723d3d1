"""``scipy.spatial``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.spatial import pairs as _pairs  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
