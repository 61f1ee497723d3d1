"""``scipy.sparse.linalg``. Its solvers take dense, sparse and matrix-free operators."""

from distarray.scipy import mirrors as _mirrors
from distarray.scipy.sparse.linalg import factors as _factors  # noqa: F401
from distarray.scipy.sparse.linalg import functions as _functions  # noqa: F401
from distarray.scipy.sparse.linalg import krylov as _krylov  # noqa: F401
from distarray.scipy.sparse.linalg import lanczos as _lanczos  # noqa: F401
from distarray.scipy.sparse.linalg import least_squares as _least_squares  # noqa: F401
from distarray.scipy.sparse.linalg.operators import LinearOperator as LinearOperator
from distarray.scipy.sparse.linalg.preconditioners import block_jacobi as block_jacobi
from distarray.scipy.sparse.linalg.preconditioners import jacobi as jacobi

__getattr__ = _mirrors.mirror(__name__)
