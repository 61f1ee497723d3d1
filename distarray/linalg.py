"""``numpy.linalg``. Its functions dispatch on distributed arrays by themselves."""

import numpy as _np
from numpy.linalg import *  # noqa: F403
from numpy.linalg import __all__ as __all__

from distarray.arrays.lists import Stacking as _Stacking

norm = _Stacking(_np.linalg.norm)
