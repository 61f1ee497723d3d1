"""Linear operators that hand distributed arrays on as they are, where SciPy's would gather them."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from distarray.arrays.array import DistArray
from distarray.arrays.dispatch import is_foreign
from distarray.arrays.small import follow_policy
from distarray.arrays.tracing import value_now
from distarray.comm.mesh import DeviceMesh
from distarray.routines.creation.basics import zeros
from distarray.scipy.blocks import plain
from distarray.scipy.calls import Distributed, any_size, is_sharded, may_create, version
from distarray.scipy.sparse.matrices import SparseArray, is_sparse
from distarray.scipy.sparse.storage import Splits, from_whole

Product = Callable[[Any], Any]


def _array(x: Any) -> Any:
    return x if isinstance(x, DistArray) or is_sparse(x) or is_foreign(x) else np.asarray(x)


class _CountingScipys(type(linalg.LinearOperator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), linalg.LinearOperator if cls is LinearOperator else cls)


class LinearOperator(linalg.LinearOperator, Distributed, metaclass=_CountingScipys):  # type: ignore[misc]
    """SciPy's ``LinearOperator``, whose functions get distributed arrays. It can be subclassed.

    Parameters
    ----------
    shape, matvec, rmatvec, matmat, dtype, rmatmat
        As in SciPy. Every rank calls the functions, so they may communicate. Without a `dtype`,
        `matvec` is tried on a distributed vector of zeros, which is collective.

    Examples
    --------
    >>> from distarray.scipy.sparse.linalg import LinearOperator, cg
    >>> a = LinearOperator((6, 6), lambda x: 4 * x - np.roll(x, 1) - np.roll(x, -1), dtype=float)
    >>> x, info = cg(a, da.ones(6))
    >>> round(float(x[0]), 9), info
    (0.5, 0)
    """

    _mesh: DeviceMesh | None = None
    """That of the sharded matrix within, if there is one."""
    _splits: Splits | None = None
    """How the vectors that it gives and takes are best cut, if that is known."""
    _matrix: Any = None
    """The dense or sparse matrix, if the operator is just that."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(_Functions if cls is LinearOperator else cls)

    def _is_sharded(self) -> bool:
        return self._mesh is not None

    def _placed(self, mesh: DeviceMesh | None, splits: Splits | None) -> "LinearOperator":
        self._mesh, self._splits = mesh, splits
        return self

    def _whole_bytes(self) -> int:
        return int(max(self.shape) * np.dtype(self.dtype).itemsize)

    def _whole(self) -> Any:
        def gathering(product: Product) -> Product:
            return lambda x: np.array(product(x))  # SciPy may write to it.

        products = map(gathering, (self.matvec, self.rmatvec, self.matmat, self.rmatmat))
        named = dict(zip(("matvec", "rmatvec", "matmat", "rmatmat"), products))
        return linalg.LinearOperator(self.shape, dtype=self.dtype, **named)

    def _init_dtype(self) -> None:
        if self.dtype is None:  # type: ignore[has-type]
            n = self.shape[1]
            shared = self._mesh or may_create(lambda: 8 * n)
            try:
                trial = zeros(n, np.int8, mesh=self._mesh) if shared else np.zeros(n, np.int8)
                self.dtype = self.matvec(trial).dtype
            except OverflowError:
                self.dtype = np.dtype(int)

    def _on_vector(self, product: Product, x: Any, m: int, n: int) -> Any:
        if (x := _array(x)).shape not in ((n,), (n, 1)):
            raise ValueError(f"dimension mismatch: an operator that takes {n} elements, {x.shape}")
        y, shape = _array(product(x)), (m, *x.shape[1:])
        return y if y.shape == shape else y.reshape(shape)

    def _on_matrix(self, product: Product, x: Any, n: int) -> Any:
        if (x := _array(x)).ndim != 2 or x.shape[0] != n:
            raise ValueError(f"dimension mismatch: an operator that takes {n} rows, {x.shape}")
        return product(x)

    def matvec(self, x: Any) -> Any:
        """The product with a vector."""
        return self._on_vector(self._matvec, x, *self.shape)

    def rmatvec(self, x: Any) -> Any:
        """The adjoint's product with a vector."""
        return self._on_vector(self._rmatvec, x, *self.shape[::-1])

    def matmat(self, X: Any) -> Any:
        """The product with a matrix."""
        return self._on_matrix(self._matmat, X, self.shape[1])

    def rmatmat(self, X: Any) -> Any:
        """The adjoint's product with a matrix."""
        return self._on_matrix(self._rmatmat, X, self.shape[0])

    def _matmat(self, X: Any) -> Any:
        return _by_columns(self.matvec, X)

    def _rmatmat(self, X: Any) -> Any:
        if type(self)._adjoint is LinearOperator._adjoint:
            return _by_columns(self.rmatvec, X)
        return self.H.matmat(X)

    def _rmatvec(self, x: Any) -> Any:
        if type(self)._adjoint is not LinearOperator._adjoint:
            return self.H.matvec(x)
        if type(self)._rmatmat is LinearOperator._rmatmat:
            raise NotImplementedError("rmatvec is not defined")
        return self._rmatmat(x.reshape(-1, 1))

    def _adjoint(self) -> "LinearOperator":
        return self._turned(self._apply_adjoint, self._apply)

    def _transpose(self) -> "LinearOperator":
        def conjugated(product: Product) -> Product:
            return lambda x: product(x.conj()).conj()

        return self._turned(conjugated(self._apply_adjoint), conjugated(self._apply))

    def _turned(self, forth: Product, back: Product) -> "LinearOperator":
        made = _composed(self.shape[::-1], self.dtype, forth, back, [])
        return made._placed(self._mesh, self._splits and self._splits[::-1])

    def _apply(self, x: Any) -> Any:
        return self.matvec(x) if x.shape[1:] in ((), (1,)) else self.matmat(x)

    def _apply_adjoint(self, x: Any) -> Any:
        return self.rmatvec(x) if x.shape[1:] in ((), (1,)) else self.rmatmat(x)

    def dot(self, x: Any) -> Any:
        """The product with an array, an operator or a number."""
        if isinstance(x, linalg.LinearOperator):
            return _chain([self, as_operator(x)])
        if is_sparse(x) or np.ndim(x):
            return self._apply(_array(x))
        factor = plain(x)
        return _composed(
            self.shape,
            np.result_type(self.dtype, factor),
            lambda v: factor * self._apply(v),
            lambda v: np.conj(factor) * self._apply_adjoint(v),
            [self],
        )

    def __rmul__(self, x: Any) -> Any:
        if isinstance(x, linalg.LinearOperator):
            return as_operator(x).dot(self)
        return self.T.dot(_array(x).T).T if is_sparse(x) or np.ndim(x) else self.dot(x)

    def __truediv__(self, x: Any) -> Any:
        if is_sparse(x) or isinstance(x, linalg.LinearOperator) or np.ndim(x):
            raise ValueError("Can only divide a linear operator by a scalar.")
        return self.dot(1.0 / x)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, x: Any) -> Any:
        if not isinstance(x, linalg.LinearOperator):
            return NotImplemented
        if (other := as_operator(x)).shape != self.shape:
            raise ValueError(f"cannot add {self} and {other}: shape mismatch")
        return _composed(
            self.shape,
            np.result_type(self.dtype, other.dtype),
            lambda v: self._apply(v) + other._apply(v),
            lambda v: self._apply_adjoint(v) + other._apply_adjoint(v),
            [self, other],
        )

    __radd__ = __add__

    def __rsub__(self, x: Any) -> Any:
        return (-self).__add__(x)

    def __pow__(self, p: Any) -> Any:
        if self.shape[0] != self.shape[1] or operator.index(p) < 0:
            raise ValueError("a power needs a square operator and a non-negative integer")
        return (
            _chain([self] * p) if p else _composed(self.shape, self.dtype, np.copy, np.copy, [self])
        )


follow_policy(LinearOperator, ["matvec", "rmatvec", "matmat", "rmatmat", "dot", "__rmul__"])


def _by_columns(product: Product, x: Any) -> Any:
    return np.stack([product(x[:, k]) for k in range(x.shape[1])], axis=1)


class _Functions(LinearOperator):
    """An operator that is given by functions."""

    def __init__(
        self,
        shape: Any,
        matvec: Any,
        rmatvec: Any = None,
        matmat: Any = None,
        dtype: Any = None,
        rmatmat: Any = None,
    ) -> None:
        super().__init__(dtype, tuple(map(operator.index, shape)))
        self._given = matvec, rmatvec, matmat, rmatmat
        self._init_dtype()

    def _matvec(self, x: Any) -> Any:
        return self._given[0](x)

    def _rmatvec(self, x: Any) -> Any:
        if self._given[1] is None:
            raise NotImplementedError("rmatvec is not defined")
        return self._given[1](x)

    def _matmat(self, X: Any) -> Any:
        return self._given[2](X) if self._given[2] else _by_columns(self.matvec, X)

    def _rmatmat(self, X: Any) -> Any:
        return self._given[3](X) if self._given[3] else _by_columns(self.rmatvec, X)


def _composed(
    shape: Any, dtype: Any, forth: Product, back: Product, parts: list[LinearOperator]
) -> LinearOperator:
    """The operator of two products that take vectors and matrices alike, made of `parts`."""
    made = _Functions(shape, forth, back, forth, dtype, back)
    lead = next((part for part in parts if part._mesh), LinearOperator)
    fits = lead._splits and lead.shape == made.shape
    return made._placed(lead._mesh, lead._splits if fits else None)


def _chain(factors: list[LinearOperator]) -> LinearOperator:
    if factors[0].shape[1] != factors[-1].shape[0]:
        raise ValueError(f"cannot multiply {factors[0]} and {factors[-1]}: shape mismatch")
    return _composed(
        (factors[0].shape[0], factors[-1].shape[1]),
        np.result_type(*[factor.dtype for factor in factors]),
        lambda x: reduce(lambda v, factor: factor._apply(v), factors[::-1], x),
        lambda x: reduce(lambda v, factor: factor._apply_adjoint(v), factors, x),
        factors,
    )


def of_matrix(a: Any, *, fixed: bool = False) -> LinearOperator:
    """The operator of `a`. It follows later writes to `a`, unless that is taken as `fixed`."""
    if fixed and isinstance(a, SparseArray):
        a = a._like(a._stored_for(np.float64))
    shares: dict[DeviceMesh, tuple[bytes, SparseArray]] = {}

    def meeting(x: Any) -> Any:
        """SciPy's matrices would gather `x`, so each rank takes its rows of one."""
        if not (sparse.issparse(a) and is_sharded(value_now(x))):
            return a
        state, mesh = b"" if fixed else _contents(a), x._mesh
        if mesh not in shares or shares[mesh][0] != state:
            shares[mesh] = state, SparseArray(from_whole(mesh._on("cpu"), a), mesh.device)
        return shares[mesh][1]

    def adjoint(x: Any) -> Any:
        return (meeting(x).T @ x.conj()).conj() if a.dtype.kind == "c" else meeting(x).T @ x

    made = _composed(a.shape, a.dtype, lambda x: meeting(x) @ x, adjoint, [])
    made._mesh, made._matrix = a.mesh if is_sharded(a) else None, a
    if isinstance(a, SparseArray):
        splits = a._source.latest.splits
        made._splits = splits[::-1] if a._turned else splits
    return made


def _contents(a: Any) -> bytes:
    """Bytes that change when one of SciPy's sparse matrices does, alike on all ranks."""
    rows = a.tocsr()
    return b"".join([x.tobytes() for x in (rows.data, rows.indices, rows.indptr)])


def for_solver(A: Any) -> LinearOperator:
    """`as_operator` for one solve, during which its matrix need not be watched for writes."""
    a = as_operator(A)
    return a if a._matrix is None else of_matrix(a._matrix, fixed=True)


@version(linalg.aslinearoperator, creates=any_size, on_host=False)
def as_operator(A: Any) -> LinearOperator:
    """A dense or sparse matrix, or an operator of SciPy's, as one of ours."""
    if issubclass(type(A), LinearOperator):
        ours: LinearOperator = A
        return ours
    if is_sparse(A) or isinstance(A, (DistArray, np.ndarray)):
        if A.ndim > 2:
            raise ValueError("array must have ndim <= 2")
        return of_matrix(A if is_sparse(A) else np.atleast_2d(_array(A)))
    theirs = linalg.aslinearoperator(A)
    return _Functions(theirs.shape, theirs._matvec, theirs._rmatvec, dtype=theirs.dtype)
