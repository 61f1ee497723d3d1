"""The distributed sparse array, with the operators and methods of SciPy's."""

import operator
import warnings
from collections.abc import Callable
from functools import cache, partial, partialmethod
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.dispatch import is_foreign
from distarray.arrays.operands import operand, store
from distarray.arrays.small import follow_policy
from distarray.arrays.tracing import is_traced
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.routines.creation.ranges import arange
from distarray.scipy.blocks import plain
from distarray.scipy.calls import derivatives
from distarray.scipy.sparse import products, selecting
from distarray.scipy.sparse.bands import Band
from distarray.scipy.sparse.forms import FORMS, Forms
from distarray.scipy.sparse.storage import Rows, compressed, dense_from, from_whole

_ELEMENTWISE = """
    arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt
    tan tanh trunc __abs__ __round__ power
"""
"""Methods that compute each element from itself alone, once duplicates have been summed."""


def is_sparse(value: Any) -> bool:
    """Whether `value` is a sparse matrix, SciPy's or ours."""
    return isinstance(value, SparseArray) or bool(sparse.issparse(value))


def _converted(x: Any) -> Any:
    """A method, unlike an operator, cannot leave its work to an operand such as a ``Series``."""
    return np.asarray(x) if is_foreign(x) and not is_sparse(x) else x


def rows_of(matrix: Any, mesh: DeviceMesh) -> Rows:
    """A sparse matrix stored by rows, for reading. One of SciPy's is put on `mesh`."""
    if not isinstance(matrix, SparseArray):
        return from_whole(mesh._on("cpu"), matrix)
    return matrix._stored.transposed() if matrix._turned else matrix._stored


def model_of(value: Any) -> Any:
    """A tiny matrix of SciPy's in the form and of the kind of `value`, or a dense one."""
    if not is_sparse(value):
        return np.eye(2)
    return (value._scipys() if isinstance(value, Forms) else type(value))(np.eye(2))


@cache
def _form_of_result(name: str, left: type, right: Any) -> str:
    """The form in which SciPy's method `name` of a `left` returns its result.

    `right` is the class of a sparse operand, or else the number of axes of a dense one.
    """
    other = right(np.eye(2)) if isinstance(right, type) else np.ones((2, 2)) if right else 0
    with warnings.catch_warnings(action="ignore"):
        return str(getattr(left(np.eye(2)), name)(other).format)


class SparseArray(Forms):
    """A sparse array sharded by rows, or the transpose of one, which is sharded by columns.

    Make one with ``csr_array`` or another of SciPy's constructors in `distarray.scipy.sparse`. It
    has the methods of SciPy's; those without a distributed version gather, and warn. All but
    ``shape``, ``dtype``, ``nnz``, ``format``, ``repr`` and `local_slices` is collective.

    Examples
    --------
    >>> from distarray.scipy import sparse
    >>> a = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(4, 4))
    >>> (a @ da.arange(4.0)).to_numpy()
    array([-1., -1., -1.,  3.])
    """

    __array_priority__ = 10.1
    __hash__ = None  # type: ignore[assignment]

    def _dense(self, x: Any) -> Any:
        """A result that SciPy's older classes would give as an ``np.matrix``."""
        return x

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        return bool(self.count_nonzero())

    def __len__(self) -> int:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __iter__(self) -> Any:
        return iter(self._gathered("tocsr"))

    def todense(self, order: Any = None, out: Any = None) -> Any:
        """As `toarray`."""
        return self._dense(self.toarray(order, out))

    # Arithmetic

    def _entrywise(self, function: Callable[[Any], Any]) -> Self:
        """`function` of one of SciPy's matrices, which keeps the pattern, on each stored value."""

        def change(values: Block) -> Block:
            n = len(values)
            new = function(compressed(values, np.arange(n), np.array([0, n]), n)).data
            return new.copy() if np.may_share_memory(new, values) else new

        with raising_afterwards(self.mesh):
            return self._map(change)

    def _linear(self, name: str, /, *args: Any, **kwargs: Any) -> Self:
        return self._entrywise(operator.methodcaller(name, *plain(args), **kwargs))

    def _elementwise(self, name: str, /, *args: Any, **kwargs: Any) -> Self:
        summed = self if self._order is None else self.sorted_indices()
        return summed._linear(name, *args, **kwargs)

    real = property(lambda self: self._entrywise(lambda x: x.real), doc="The real parts.")
    imag = property(lambda self: self._entrywise(lambda x: x.imag), doc="The imaginary parts.")
    __neg__ = partialmethod(_linear, "__neg__")

    def conjugate(self, copy: bool = True) -> Self:
        """The complex conjugate."""
        return self._linear("conjugate") if copy or self.dtype.kind == "c" else self

    conj = conjugate

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Self:
        """The matrix with values of `dtype`. If that is another, duplicates are then summed."""
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        (matrix := self._linear("astype", dtype, casting)).sum_duplicates()
        return matrix

    def _stored_for(self, dtype: Any) -> Rows:
        """The rows, for a result of `dtype`. Duplicates that are integers are summed in that."""
        narrow = self.dtype.kind in "biu" and self.dtype != dtype
        repeated = self._order is not None and self.nnz > self._source.latest.values.size
        return (self.astype(dtype) if narrow and repeated else self)._stored

    def _result(self, name: str, other: Any, rows: Rows) -> Any:
        """`rows`, which the method `name` has made of this matrix and `other`, in SciPy's form."""
        theirs: Any = type(other) if is_sparse(other) else np.ndim(other)
        theirs = other._scipys() if isinstance(other, Forms) else theirs
        form = _form_of_result(name, self._scipys(), theirs)
        result = self._like(rows).asformat(form)
        banded = form == self.format == "dia" and name != "__matmul__"
        if banded and (
            not hasattr(other, "offsets") or np.array_equal(self.offsets, other.offsets)
        ):
            result._form = self._form  # The diagonals keep their order.
        return result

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

    def _values_for(self, name: str, values: Any) -> Any:
        """What the method `name` is to write to the matrix, or to compare its entries with."""
        if is_traced(values):
            values = derivatives().as_data(values, name)
        return self._operand(_converted(values))

    def _near(self, other: Any) -> DeviceMesh:
        return other._mesh if isinstance(other, DistArray) else self.mesh

    def _left_operand(self, other: Any) -> Any:
        """The sparse `other` as one of ours. The left operand decides what an operator means."""
        if isinstance(other, SparseArray):
            return other
        other = other if other.format in FORMS else other.tocsr()
        return KINDS[isinstance(other, sparse.spmatrix)]._from_scipy(other, self.mesh)

    def _combine(self, name: str, other: Any) -> Any:
        """SciPy's elementwise method `name`."""
        if is_traced(other) and name == "multiply":
            return derivatives().traced_form(self).multiply(other)
        if name in ("maximum", "minimum"):
            other = self._values_for(name, other)
        if (x := self._operand(other)) is None:
            return NotImplemented
        if is_sparse(x) and name.startswith("__r"):
            return self._left_operand(x)._combine(f"__{name[3:]}", self)
        is_number = not is_sparse(x) and not np.ndim(x)
        if is_number and name in ("multiply", "__truediv__"):
            return self._linear(name, x)
        if not is_number and not is_sparse(x):
            return self._with_dense(name, x)
        if not is_number and (x.shape != self.shape or name == "__truediv__"):
            if name in ("__add__", "__sub__"):
                raise ValueError(f"inconsistent shapes {self.shape} and {x.shape}")
            return self._gathered(name, x)
        stored = self._stored
        if is_number:
            block = getattr(stored.block.copy(), name)(x)
        else:
            theirs = rows_of(x.T if self._turned else x, stored.mesh)
            block = getattr(stored.block, name)(theirs.cut_as(stored.mesh, stored.splits).block)
        return self._result(name, x, stored.with_block(block))

    def _with_dense(self, name: str, x: Any) -> Any:
        fits = x.ndim <= 2 and np.broadcast_shapes(x.shape, self.shape) == self.shape
        if not fits:
            return self._gathered(name, x)
        if name in ("multiply", "__truediv__"):
            x, stored = x if x.ndim == 2 else x[None], self._stored
            factors = products.at_entries(stored, x.T if self._turned else x)
            with raising_afterwards(self.mesh):
                factors = factors if name == "multiply" else np.true_divide(1.0, factors)
                return self._result(name, x, stored.with_values(stored.block.data * factors))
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
        if is_sparse(x):  # The transpose of a product is the product of the transposes.
            stored = self._stored
            theirs = rows_of(x.T if self._turned else x, stored.mesh)
            factors = (theirs, stored) if self._turned else (stored, theirs)
            return self._result("__matmul__", x, products.times_sparse(*factors))
        stored = self._stored_for(np.result_type(self.dtype, x.dtype))
        direct = self._turned == reflected
        multiply = products.times_dense if direct else products.transpose_times_dense
        result = multiply(stored, x.T if reflected else x).to_device(self._near(x).device)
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

    def multiply(self, other: Any) -> Any:
        """The elementwise product."""
        return self._combine("multiply", other if is_traced(other) else _converted(other))

    def __rmul__(self, other: Any) -> Any:
        return self._left_operand(other).__mul__(self) if is_sparse(other) else self.__mul__(other)

    def __pow__(self, exponent: Any) -> Any:
        return self._elementwise("power", exponent)

    def _scale(self, scale: Callable[[Any, Any], Any], other: Any) -> Any:
        if is_sparse(other) or np.ndim(other):
            return NotImplemented
        scale(self._source.lend(), self._values_for("scaling in place", other))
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
        dtype = np.zeros(1, self.dtype).sum(dtype=dtype).dtype
        if (along := self._along(axis)) is None:
            return self._stored.values.sum(dtype=dtype)
        stored = self._stored_for(dtype)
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
        along, (m, n) = self._along(axis), self._source.latest.shape
        wide = self.dtype if self.dtype.kind in "fc" else np.dtype(float)
        means = self._sum(axis, wide) / (m * n if along is None else (m, n)[along])
        return store(out, self._reduced(means.astype(dtype or wide, copy=False), axis))

    def count_nonzero(self, axis: Any = None) -> Any:
        """The number of elements that are not zero."""
        return self._shown(self._elementwise("astype", bool)._sum(axis, np.intp))

    def _extreme(
        self, name: str, axis: Any = None, out: Any = None, *, explicit: bool = False
    ) -> Any:
        values = self._stored.values
        if axis is not None or out is not None or not values.size:
            return self._gathered(name, axis, out, explicit=explicit)
        found = self._shown(getattr(values, name)())
        full = explicit or values.size == self.shape[0] * self.shape[1]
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
        if (values := self._values_for("setdiag", values)) is None:
            raise TypeError("setdiag takes a number or a vector of numbers")
        if self.format == "coo":
            entries = self._triplets_with_diagonal(values, k)
            self._become(self._from_triplets(self.mesh, self.shape, *entries))
        elif self._order is not None:
            self._gathered("setdiag", values, k)
        else:
            rows = selecting.with_diagonal(self._stored, values, -k if self._turned else k)
            new = self._in_same_form(rows)
            if isinstance(self._form, Band):
                offsets = dict.fromkeys([*self._form.offsets, operator.index(k)])
                end = max(k, 0) + len(selecting.diagonal_values(self.shape, values, k))
                new._form = Band(tuple(offsets), max(self._form.width, end))
            self._change_to(new)

    def _triplets_with_diagonal(self, values: Any, k: int) -> list[Any]:
        """As in SciPy, the new entries come last."""
        values = selecting.diagonal_values(self.shape, values, k)
        along = arange(len(values), mesh=self.mesh._on("cpu"))
        values = values.to_device("cpu") if isinstance(values, DistArray) else values
        return selecting.listed_with_diagonal(self._triplets(), values.astype(self.dtype), along, k)

    def nonzero(self) -> tuple[Any, Any]:
        """The rows and columns of the elements that are not zero."""
        data, row, col = (self.tocsr() if self.format == "csc" else self)._triplets()
        return self._shown(row[data != 0]), self._shown(col[data != 0])

    def __getitem__(self, key: Any) -> Any:
        """Slices, vectors of indices for either axis, and single elements. Other keys gather."""
        pair = selecting.as_pair(key, self.shape)
        scalars = [isinstance(k, int) for k in pair or ()]
        if pair is None or (sum(scalars) == 1 and self._suffix == "array"):
            return self._gathered("__getitem__", key)
        part = selecting.part(self._stored, *(pair[::-1] if self._turned else pair))
        if all(scalars):
            return self._shown(part.values.sum(dtype=self.dtype))
        return self._like(part).asformat("coo" if self.format == "coo" else None)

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
for _name in ("maximum", "minimum"):
    setattr(SparseArray, _name, partialmethod(SparseArray._combine, _name))
