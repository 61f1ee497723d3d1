"""The distributed sparse array, with the operators and methods of SciPy's."""

import operator
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.dispatch import is_foreign
from distarray.arrays.operands import operand, store
from distarray.arrays.small import follow_policy
from distarray.backends.host import DType
from distarray.comm.mesh import DeviceMesh
from distarray.scipy.blocks import plain
from distarray.scipy.calls import Distributed, gather_and_call
from distarray.scipy.sparse import products, selecting
from distarray.scipy.sparse.storage import Rows, cut_by, dense_from, from_whole

_ELEMENTWISE = """
    arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt
    tan tanh trunc __abs__ __neg__ __round__ power astype asfptype conj conjugate
"""
"""Methods that compute each stored value from itself alone."""
_CHANGING = ("resize", "__setitem__")


def is_sparse(value: Any) -> bool:
    """Whether `value` is a sparse matrix, SciPy's or ours."""
    return isinstance(value, SparseArray) or bool(sparse.issparse(value))


def rows_of(matrix: Any, mesh: DeviceMesh) -> Rows:
    """A sparse matrix stored by rows, for reading. One of SciPy's is put on `mesh`."""
    if not isinstance(matrix, SparseArray):
        return from_whole(mesh._on("cpu"), matrix)
    return matrix._stored.transposed() if matrix._turned else matrix._stored


class SparseArray(Distributed):
    """A sparse array sharded by rows, or the transpose of one, which is sharded by columns.

    Make one with ``csr_array`` or another of SciPy's constructors in `distarray.scipy.sparse`. It
    has the methods of SciPy's; those without a distributed version gather, and warn. All but
    ``shape``, ``dtype``, ``nnz``, ``T``, ``repr`` and `local_slices` is collective.

    Examples
    --------
    >>> from distarray.scipy import sparse
    >>> a = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(4, 4))
    >>> (a @ da.arange(4.0)).to_numpy()
    array([-1., -1., -1.,  3.])
    """

    __array_priority__ = 10.1
    __hash__ = None  # type: ignore[assignment]
    ndim = 2
    has_canonical_format = has_sorted_indices = True
    _scipys = sparse.csr_array

    def __init__(self, stored: Rows, device: str, turned: bool = False) -> None:
        self._stored, self._device, self._turned = stored, device, turned

    def _like(self, stored: Rows) -> Self:
        """`stored` as a matrix of this kind, turned if this one is."""
        return type(self)(stored, self._device, self._turned)

    def _by_rows(self, stored: Rows) -> Self:
        return type(self)(stored, self._device)

    def _shown(self, x: DistArray) -> Any:
        return x.to_device(self._device)

    def _dense(self, x: Any) -> Any:
        """A result that SciPy's older classes would give as an ``np.matrix``."""
        return x

    @property
    def mesh(self) -> DeviceMesh:
        """The ranks that hold the matrix, and the device of its dense results."""
        return self._stored.mesh._on(self._device)

    @property
    def shape(self) -> tuple[int, int]:
        """The global shape."""
        return self._stored.shape[::-1] if self._turned else self._stored.shape

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self._stored.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries on all ranks."""
        return self._stored.values.size

    size = nnz

    @property
    def format(self) -> str:
        """``"csr"``, or ``"csc"`` if the matrix is sharded by columns."""
        return "csc" if self._turned else "csr"

    @property
    def local_slices(self) -> tuple[slice, slice]:
        """Where `to_local` lies in the whole matrix."""
        slices = slice(*self._stored.span), slice(0, self._stored.shape[1])
        return slices[::-1] if self._turned else slices

    @property
    def data(self) -> DistArray:
        """The stored values, as a vector in host memory. Writing to it changes the matrix."""
        return self._stored.values

    @data.setter
    def data(self, values: Any) -> None:
        stored = self._stored
        if values is not stored.values:
            if np.shape(values) != (self.nnz,):
                raise ValueError(f"data must have shape {(self.nnz,)}, not {np.shape(values)}")
            self._stored = stored.with_values(np.array(cut_by(stored.mesh, stored.entries, values)))

    def _frozen(self, x: DistArray) -> Any:
        x = self._shown(x)
        x._writeable = False
        return x

    @property
    def indices(self) -> Any:
        """The column of each entry, or in CSC form its row. Read-only."""
        return self._frozen(self._stored.for_entries(self._stored.block.indices))

    @property
    def indptr(self) -> Any:
        """Where each row, or in CSC form each column, starts among the entries. Read-only."""
        return self._frozen(self._stored.indptr())

    @property
    def coords(self) -> tuple[Any, Any]:
        """The row and the column of each entry. Read-only."""
        pair = self._frozen(self._stored.for_entries(self._stored.row_numbers())), self.indices
        return pair[::-1] if self._turned else pair

    row = property(lambda self: self.coords[0], doc="The row of each entry.")
    col = property(lambda self: self.coords[1], doc="The column of each entry.")
    real = property(lambda self: self._map(lambda block: block.real), doc="The real parts.")
    imag = property(lambda self: self._map(lambda block: block.imag), doc="The imaginary parts.")

    def to_local(self) -> Any:
        """A copy of this rank's rows (in CSC form, columns), as one of SciPy's matrices. Local."""
        block = self._scipys(self._stored.block, copy=True)
        return block.T if self._turned else block

    def to_scipy(self) -> Any:
        """The whole matrix as one of SciPy's, on every rank. No limit applies."""
        whole = self._scipys(self._stored.whole())
        return whole.T if self._turned else whole

    _whole = to_scipy

    def _whole_bytes(self) -> int:
        index = np.dtype(self._stored.index_type).itemsize
        return self.nnz * (self.dtype.itemsize + index) + (self._stored.shape[0] + 1) * index

    def _gathered(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """SciPy's own method, on a whole copy."""

        def method(whole: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = getattr(whole, name)(*args, **kwargs)
            if name in _CHANGING:
                self._stored = from_whole(self._stored.mesh, whole.T if self._turned else whole)
            return result

        method.__name__ = f"{self._scipys.__name__}.{name}"
        return gather_and_call(method, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self._scipys, name, None)):
            raise AttributeError(f"a distributed {self._scipys.__name__} has no attribute {name!r}")
        return partial(self._gathered, name)

    def __repr__(self) -> str:
        return (
            f"<Sparse {self.format} matrix of dtype '{self.dtype}' with {self.nnz} stored elements "
            f"and shape {self.shape}, sharded over {self.mesh!r}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("a distributed sparse matrix cannot be pickled; use save_npz or to_scipy()")

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        return bool(self.nnz)

    def __len__(self) -> int:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __iter__(self) -> Any:
        return iter(self._gathered("tocsr"))

    # Forms

    def transpose(self, axes: Any = None, copy: bool = False) -> Self:
        """The transpose, which shares the entries and sends nothing."""
        if axes not in (None, (1, 0), [1, 0]):
            raise ValueError("sparse matrices can only be transposed by swapping their two axes")
        return type(self)((self.copy() if copy else self)._stored, self._device, not self._turned)

    T = property(transpose)

    def tocsr(self, copy: bool = False) -> Self:
        """The matrix sharded by rows."""
        if self._turned:
            return self._by_rows(self._stored.transposed())
        return self.copy() if copy else self

    def tocsc(self, copy: bool = False) -> Self:
        """The matrix sharded by columns."""
        return self.transpose().tocsr(copy).transpose()

    def tocoo(self, copy: bool = True) -> Self:
        """The matrix as it is: it has `row`, `col` and `coords` in either form."""
        return self.copy() if copy else self

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """The matrix in another form. Any but CSR, CSC and COO gathers."""
        if format not in ("csr", "csc", "coo", None):
            return self._gathered("asformat", format)
        return getattr(self, f"to{format or 'coo'}")(copy)

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        """The dense matrix, sharded as this one is."""
        stored = self._stored
        x = self._shown(dense_from(stored.mesh, stored.splits[0], stored.block.toarray()))
        return store(out, x.T if self._turned else x, "no")

    def todense(self, order: Any = None, out: Any = None) -> Any:
        """As `toarray`."""
        return self._dense(self.toarray(order, out))

    def copy(self) -> Self:
        """A matrix with values of its own."""
        return self._like(self._stored.with_values(self._stored.block.data.copy()))

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def eliminate_zeros(self) -> None:
        """Stop storing the entries that are zero."""
        (block := self._stored.block.copy()).eliminate_zeros()
        self._stored = self._stored.with_block(block)

    def sum_duplicates(self) -> None:
        """Nothing: the entries are always sorted, and without duplicates."""

    sort_indices = prune = sum_duplicates
    sorted_indices = copy

    # Arithmetic

    def _map(self, function: Callable[[Any], Any]) -> Self:
        """`function`, which keeps the pattern, on each block."""
        block = self._stored.block
        values = function(block).data
        shared = np.may_share_memory(values, block.data)
        return self._like(self._stored.with_values(values.copy() if shared else values))

    def _elementwise(self, name: str, /, *args: Any, **kwargs: Any) -> Self:
        return self._map(operator.methodcaller(name, *plain(args), **kwargs))

    def _operand(self, other: Any) -> Any:
        """`other` as a sparse matrix, a number or an array. None if it has to be asked itself."""
        if is_sparse(other):
            return other
        if is_foreign(other) or hasattr(other, "matvec"):
            return None
        x = operand(np.asarray(other) if isinstance(other, np.matrix) else other, self._near(other))
        if x is None or np.result_type(x).kind not in "biufc":
            return None
        return x if np.ndim(x) else plain(x)

    def _near(self, other: Any) -> DeviceMesh:
        return other._mesh if isinstance(other, DistArray) else self.mesh

    def _left_operand(self, other: Any) -> Any:
        """The sparse `other` as one of ours. The left operand decides what an operator means."""
        if isinstance(other, SparseArray):
            return other
        kind = KINDS[isinstance(other, sparse.spmatrix)]
        return kind(from_whole(self._stored.mesh, other), self._device)

    def _combine(self, name: str, other: Any) -> Any:
        """SciPy's elementwise method `name`."""
        if (x := self._operand(other)) is None:
            return NotImplemented
        if is_sparse(x) and name.startswith("__r"):
            return self._left_operand(x)._combine(f"__{name[3:]}", self)
        stored, is_number = self._stored, not is_sparse(x) and not np.ndim(x)
        if is_number and name in ("multiply", "__truediv__"):
            return self._elementwise(name, x)
        if is_number:
            return self._like(stored.with_block(getattr(stored.block.copy(), name)(x)))
        if not is_sparse(x):
            return self._with_dense(name, x)
        if x.shape != self.shape or name == "__truediv__":
            if name in ("__add__", "__sub__"):
                raise ValueError(f"inconsistent shapes {self.shape} and {x.shape}")
            return self._gathered(name, x)
        theirs = rows_of(x.T if self._turned else x, stored.mesh).cut_as(stored.mesh, stored.splits)
        return self._like(stored.with_block(getattr(stored.block, name)(theirs.block)))

    def _with_dense(self, name: str, x: Any) -> Any:
        fits = x.ndim <= 2 and np.broadcast_shapes(x.shape, self.shape) == self.shape
        if not fits:
            return self._gathered(name, x)
        if name in ("multiply", "__truediv__"):
            x = x if x.ndim == 2 else x[None]
            factors = products.at_entries(self._stored, x.T if self._turned else x)
            factors = factors if name == "multiply" else np.true_divide(1.0, factors)
            return self._like(self._stored.with_values(self._stored.block.data * factors))
        dense = self.toarray().to_device(self._near(x).device)
        method = getattr(dense, name, None) or partial(getattr(np, name), dense)
        return self._dense(method(x))

    def _product(self, other: Any, reflected: bool = False) -> Any:
        if (x := self._operand(other)) is None:
            return NotImplemented
        if not is_sparse(x) and not np.ndim(x):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if x.ndim > 2 or (is_sparse(x) and x.ndim == 1):
            return self._gathered("__rmatmul__" if reflected else "__matmul__", x)
        left, right = (x, self) if reflected else (self, x)
        if left.shape[-1] != right.shape[0]:
            raise ValueError(f"matmul: dimension mismatch of {left.shape} and {right.shape}")
        mesh = self._stored.mesh
        if is_sparse(x) and self._turned and getattr(x, "_turned", False):
            return self._like(products.times_sparse(right._stored, left._stored))
        if is_sparse(x):
            return self._by_rows(products.times_sparse(rows_of(left, mesh), rows_of(right, mesh)))
        direct = self._turned == reflected
        multiply = products.times_dense if direct else products.transpose_times_dense
        result = multiply(self._stored, x.T if reflected else x).to_device(self._near(x).device)
        result = result.T if reflected and x.ndim == 2 else result
        return self._dense(result) if isinstance(other, np.matrix) else result

    def __matmul__(self, other: Any) -> Any:
        return self._product(other)

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other) and other.ndim == 2:
            return self._left_operand(other)._product(self)
        return self._product(other, reflected=True)

    def dot(self, other: Any) -> Any:
        """The matrix product, or that with a number."""
        return self @ other if is_sparse(other) or np.ndim(other) else self * other

    def __mul__(self, other: Any) -> Any:
        return self._combine("multiply", other)

    def __rmul__(self, other: Any) -> Any:
        return self._left_operand(other).__mul__(self) if is_sparse(other) else self.__mul__(other)

    def __pow__(self, exponent: Any) -> Any:
        return self._elementwise("power", exponent)

    def _scale(self, scale: Callable[[Any, Any], Any], other: Any) -> Any:
        if is_sparse(other) or np.ndim(other):
            return NotImplemented
        scale(self.data, plain(other))
        return self

    __imul__ = partialmethod(_scale, operator.imul)
    __itruediv__ = partialmethod(_scale, operator.itruediv)

    # Reductions

    def _along(self, axis: Any) -> int | None:
        """The axis of the stored matrix that `axis` means, or None for both."""
        axes = (0, 1) if axis is None else normalize_axis_tuple(axis, 2)
        return None if len(axes) == 2 else axes[0] ^ self._turned

    def _reduced(self, vector: DistArray, axis: Any) -> Any:
        return self._shown(vector)

    def _sum(self, axis: Any, dtype: Any) -> Any:
        stored, along = self._stored, self._along(axis)
        dtype = np.zeros(1, self.dtype).sum(dtype=dtype).dtype
        if along is None:
            return stored.values.sum(dtype=dtype)
        if along == 1:
            sums = stored.block.sum(axis=1, dtype=dtype).astype(dtype, copy=False)
            return dense_from(stored.mesh, stored.splits[0], sums)
        ones = dense_from(stored.mesh, stored.splits[0], np.ones(stored.block.shape[0], dtype))
        return products.transpose_times_dense(stored, ones).astype(dtype, copy=False)

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """The sum of all elements, or a sharded vector of the sums along `axis`."""
        return store(out, self._reduced(self._sum(axis, dtype), axis))

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """The mean of all elements, zeros included, or those along `axis`."""
        along, (m, n) = self._along(axis), self._stored.shape
        wide = self.dtype if self.dtype.kind in "fc" else np.dtype(float)
        means = self._sum(axis, wide) / (m * n if along is None else (m, n)[along])
        return store(out, self._reduced(means.astype(dtype or wide, copy=False), axis))

    def count_nonzero(self, axis: Any = None) -> Any:
        """The number of elements that are not zero."""
        return self._shown(self._elementwise("astype", bool)._sum(axis, np.intp))

    def _extreme(
        self, name: str, axis: Any = None, out: Any = None, *, explicit: bool = False
    ) -> Any:
        if axis is not None or out is not None or 0 in self.shape or not self.nnz:
            return self._gathered(name, axis, out, explicit=explicit)
        found = self._shown(getattr(self.data, name)())
        full = explicit or self.nnz == self.shape[0] * self.shape[1]
        return found if full else getattr(np, f"{name}imum")(found, self.dtype.type(0))

    def max(self, *args: Any, **kwargs: Any) -> Any:
        """The largest element. Along an axis it gathers."""
        return self._extreme("max", *args, **kwargs)

    def min(self, *args: Any, **kwargs: Any) -> Any:
        """The smallest element. Along an axis it gathers."""
        return self._extreme("min", *args, **kwargs)

    # Parts

    def diagonal(self, k: int = 0) -> Any:
        """Diagonal `k`, as a sharded vector."""
        return self._shown(selecting.diagonal(self._stored, -k if self._turned else k))

    def trace(self, offset: int = 0) -> Any:
        """The sum along a diagonal."""
        return self.diagonal(offset).sum()

    def setdiag(self, values: Any, k: int = 0) -> None:
        """Set diagonal `k` to a number, or its start to a vector."""
        values = self._operand(values)
        self._stored = selecting.with_diagonal(self._stored, values, -k if self._turned else k)

    def nonzero(self) -> tuple[Any, Any]:
        """The rows and columns of the elements that are not zero, row by row."""
        (matrix := self.tocsr(copy=True)).eliminate_zeros()
        return matrix.row.copy(), matrix.col.copy()

    def __getitem__(self, key: Any) -> Any:
        """Slices, vectors of indices for either axis, and single elements. Other keys gather."""
        pair = selecting.as_pair(key, self.shape)
        scalars = [isinstance(k, int) for k in pair or ()]
        if pair is None or (sum(scalars) == 1 and self._scipys is sparse.csr_array):
            return self._gathered("__getitem__", key)
        part = selecting.part(self._stored, *(pair[::-1] if self._turned else pair))
        return self._shown(part.values.sum(dtype=self.dtype)) if all(scalars) else self._like(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._gathered("__setitem__", key, value)


KINDS = [SparseArray]
"""Our class for SciPy's sparse arrays, and then that for its older matrices."""

_DENSE = "__matmul__ __rmatmul__ __getitem__ dot sum mean max min count_nonzero trace diagonal"
follow_policy(SparseArray, f"{_DENSE} toarray todense nonzero".split())

for _name in _ELEMENTWISE.split():
    setattr(SparseArray, _name, partialmethod(SparseArray._elementwise, _name))
for _name in ("add", "radd", "sub", "rsub", "truediv", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(SparseArray, f"__{_name}__", partialmethod(SparseArray._combine, f"__{_name}__"))
for _name in ("multiply", "maximum", "minimum"):
    setattr(SparseArray, _name, partialmethod(SparseArray._combine, _name))
