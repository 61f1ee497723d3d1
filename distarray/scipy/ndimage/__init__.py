"""``scipy.ndimage``. Filters move only halos."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.ndimage import components as _components  # noqa: F401
from distarray.scipy.ndimage import neighbourhoods as _neighbourhoods  # noqa: F401
from distarray.scipy.ndimage import regions as _regions  # noqa: F401
from distarray.scipy.ndimage import sampling as _sampling  # noqa: F401

__getattr__ = _mirrors.mirror(__name__)
