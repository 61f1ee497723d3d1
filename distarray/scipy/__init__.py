"""SciPy, for distributed arrays. Every name and submodule of SciPy's resolves here.

A function that gets no distributed argument is SciPy's own. One that does runs distributed if it
has such a version, and else gathers its operands with a warning. Either way it is collective.

Examples
--------
>>> import distarray as da
>>> from distarray.scipy import ndimage
>>> float(ndimage.uniform_filter(da.ones((8, 8)), 3).sum())
64.0
"""

from distarray.scipy import mirrors as _mirrors

_mirrors.install()
__getattr__ = _mirrors.mirror(__name__)
