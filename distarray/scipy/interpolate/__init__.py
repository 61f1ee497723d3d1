"""``scipy.interpolate``."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.interpolate.grids import RegularGridInterpolator as RegularGridInterpolator

__getattr__ = _mirrors.mirror(__name__)
