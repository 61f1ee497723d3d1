"""Preconditioners that each rank applies to its own part of a vector."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import linalg

from distarray.arrays.tracing import is_traced
from distarray.comm.agreement import together
from distarray.scipy.calls import derivatives
from distarray.scipy.sparse.building import as_rows
from distarray.scipy.sparse.classes import mesh_for
from distarray.scipy.sparse.linalg.operators import LinearOperator, as_operator
from distarray.scipy.sparse.linalg.vectors import Space, working_type
from distarray.scipy.sparse.matrices import SparseArray, rows_of
from distarray.scipy.sparse.storage import cut_by, dense_from


def _check_square(A: Any) -> None:
    if not hasattr(A, "diagonal"):
        raise TypeError(f"a preconditioner needs a dense or sparse matrix, not {type(A).__name__}")
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"expected square matrix, but got shape={A.shape}")


def jacobi(A: Any) -> LinearOperator:
    """The operator that divides by the diagonal of `A`, for a solver's ``M=``. Collective.

    Applying it sends nothing.

    Parameters
    ----------
    A : dense or sparse square matrix
        A zero on its diagonal raises ``LinAlgError``.

    Examples
    --------
    >>> from distarray.scipy import sparse
    >>> a = sparse.diags_array([2.0, 4.0, 8.0])
    >>> (sparse.linalg.jacobi(a) @ da.ones(3)).to_numpy()
    array([0.5  , 0.25 , 0.125])
    """
    if is_traced(A):
        return derivatives().preconditioner(jacobi, A)  # type: ignore[no-any-return]
    _check_square(A)
    a = as_operator(A)
    space = Space(a, 0, working_type(a.dtype))
    diagonal = space.copy(A.diagonal())
    if not diagonal.all():
        raise np.linalg.LinAlgError(
            f"jacobi: diagonal element {int(abs(diagonal).argmin())} is zero"
        )
    inverse = 1 / diagonal

    def scaling(factors: Any) -> Any:
        return lambda x: x * (factors if x.ndim == 1 else factors[:, None])

    forth, back = scaling(inverse), scaling(inverse.conj() if space.dtype.kind == "c" else inverse)
    made: LinearOperator = LinearOperator(a.shape, forth, back, forth, space.dtype, back)
    return made._placed(space.mesh, a._splits)


def block_jacobi(A: Any, solver: Any = linalg.splu) -> LinearOperator:
    """The operator by which each rank solves with its diagonal block of `A`. Collective.

    Applying it sends no data; ranks only agree that none has failed. It gets weaker as there are
    more ranks, and is exact on one.

    Parameters
    ----------
    A : dense or sparse square matrix
        Its rows, as they are sharded, decide the blocks.
    solver : callable
        It gets the block as SciPy's ``csc_array``, and must not communicate. It returns a function
        of a vector, an object with ``solve``, such as ``spilu`` gives, or what ``@`` applies.

    Examples
    --------
    >>> from distarray.scipy import sparse
    >>> a = sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(9, 9))
    >>> m = sparse.linalg.block_jacobi(a, sparse.linalg.spilu)
    >>> sparse.linalg.gmres(a, da.ones(9), M=m)[1]
    0
    """
    if is_traced(A):
        return derivatives().preconditioner(block_jacobi, A, solver=solver)  # type: ignore[no-any-return]
    _check_square(A)
    mesh, dtype = mesh_for(A), working_type(A.dtype)
    rows = rows_of(A, mesh) if isinstance(A, SparseArray) else as_rows(A, mesh)
    block, split = rows.block[:, slice(*rows.span)], rows.splits[0]
    with together(mesh._transport):
        local: Any = solver(block.tocsc().astype(dtype)) if block.shape[0] else np.copy
        solve = getattr(local, "solve", local if callable(local) else lambda x: local @ x)

    def adjoint(x: Any) -> Any:
        if len(x) and not isinstance(local, linalg.SuperLU):
            raise NotImplementedError("block_jacobi has an rmatvec only with splu or spilu")
        return local.solve(x, "H") if len(x) else x

    def apply(solve: Any, x: Any) -> Any:
        if x.dtype.kind == "c" and dtype.kind != "c":
            return apply(solve, x.real) + 1j * apply(solve, x.imag)
        own = np.array(cut_by(rows.mesh, split, x.ravel()), dtype)
        with together(mesh._transport):
            own[...] = np.reshape(solve(own), own.shape)
        return dense_from(rows.mesh, split, own).to_device(mesh.device)

    products = partial(apply, solve), partial(apply, adjoint)
    made: LinearOperator = LinearOperator(A.shape, *products, dtype=dtype)
    return made._placed(mesh, (split, split))
