"""``scipy.sparse``. Its constructors give matrices that are sharded by rows."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.sparse import building as _building  # noqa: F401
from distarray.scipy.sparse import classes as _classes
from distarray.scipy.sparse import files as _files  # noqa: F401
from distarray.scipy.sparse.classes import from_local as from_local

globals().update(_classes.CLASSES)
__getattr__ = _mirrors.mirror(__name__)
