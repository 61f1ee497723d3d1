"""What a differentiated function sees in place of a sparse matrix that has traced values."""

from collections.abc import Callable
from functools import partialmethod, reduce
from typing import Any

import numpy as np
import scipy.sparse

from distarray.arrays.tracing import Recorded
from distarray.autodiff.keeping import copy_of, is_sharded, is_sparse
from distarray.autodiff.recording import as_operand, read
from distarray.autodiff.rules.scipy import terms
from distarray.autodiff.rules.scipy.operators import is_iterating
from distarray.autodiff.rules.scipy.table import alike, depends, taken, untraced
from distarray.autodiff.rules.scipy.terms import Multiple, Product, Sorted, Sum, Term, Transpose
from distarray.autodiff.tape import Variable, is_array, refuse, root_of
from distarray.autodiff.transforms import stop_gradient
from distarray.routines.creation.ranges import arange
from distarray.scipy.calls import Distributed, call
from distarray.scipy.sparse import selecting
from distarray.scipy.sparse.classes import CLASSES
from distarray.scipy.sparse.classes import is_array as is_sparse_array
from distarray.scipy.sparse.matrices import SparseArray

_METADATA = frozenset(["shape", "ndim", "dtype", "format", "mesh", "nnz", "size", "offsets"])
_METADATA |= {"has_canonical_format", "has_sorted_indices", "count_nonzero", "nonzero"}
_PATTERN = frozenset(["indices", "indptr", "row", "col", "coords"])
_UFUNCS = "sqrt sin tan sinh tanh arcsin arctan arcsinh arctanh expm1 log1p conj conjugate"


def is_matrix(x: Any) -> bool:
    """Whether `x` is a sparse matrix, traced or not."""
    return isinstance(x, TracedSparse) or is_sparse(x)


def term_of(matrix: Any) -> Term:
    """A sparse matrix as it is now, whatever is written to it later."""
    return matrix._term() if isinstance(matrix, TracedSparse) else terms.constant(matrix.copy())


def traced_form(matrix: Any) -> "TracedSparse":
    """An untraced sparse matrix, ready for one operation with a traced operand."""
    return TracedSparse(matrix, Term())


def made(value: Any, term: Term) -> Any:
    """The new matrix `value`, traced if `term` has a gradient."""
    return TracedSparse(value, term) if depends(list(term.operands)) else value


def identity(like: Any, m: int, n: int, k: int = 0) -> Any:
    """Ones on diagonal `k`, in CSR form: one of our matrices if `like` is, and else SciPy's."""
    eye = scipy.sparse.eye_array
    if not isinstance(like, SparseArray):
        return eye(m, n, k=k, dtype=like.dtype, format="csr")
    with like.mesh:
        return call(eye, m, n, k=k, dtype=like.dtype, format="csr")


def counting(like: Any, count: int) -> Any:
    """``arange(count)``, sharded if the matrix `like` is."""
    return arange(count, mesh=like.mesh) if isinstance(like, SparseArray) else np.arange(count)


def from_entries(like: Any, form: str, shape: Any, data: Any, row: Any, col: Any) -> Any:
    """The matrix of some new entries, in `form` and of the kind of the untraced matrix `like`."""
    name = f"{form if form in ('csr', 'csc') else 'coo'}_"
    name += "array" if is_sparse_array(like) else "matrix"
    given = untraced(data), (row, col)
    if isinstance(like, SparseArray) or any(map(is_sharded, [given[0], row, col])):
        value = CLASSES[name](given, shape, copy=True, mesh=getattr(like, "mesh", None))
    else:
        value = getattr(scipy.sparse, name)(given, shape, copy=True)
    return made(value.asformat(form), terms.listed(value, data, lambda: (row, col)))


class TracedSparse(Distributed, Recorded):
    """The untraced sparse matrix `value`, and the `term` that says how it depends on traced arrays.

    Once the program holds the matrix's `data`, that vector takes the place of the term, so that
    writes to it count. The matrices that share their data with it, such as its transpose, then
    take that vector too.
    """

    __array_ufunc__ = None
    __array_priority__ = 200.0
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any, term: Term | None, data: Any = None) -> None:
        self._value, self._own_term, self._data = value, term, data
        self._version = self._version_of_data()
        self._origin: TracedSparse | None = None
        """While there is a term: the matrix whose data this one shares, if any."""
        self._changes: tuple[Callable[[Any], Any], ...] = ()
        """What makes the value of this matrix of that one's."""

    @property
    def _expression(self) -> Term | None:
        if (origin := self._origin) is not None and origin._own_term is None:
            value = reduce(lambda matrix, change: change(matrix), self._changes, origin._now())
            self._become(TracedSparse(value, None, origin._data))
        return self._own_term

    def sharing(self, change: Callable[[Any], Any], term: Callable[[], Term]) -> Any:
        """The matrix with that `term`, of a `change` of the value that leaves its data as it is."""
        if self._expression is None:
            return TracedSparse(change(self._now()), None, self._data)
        other = made(change(self._now().copy()), term())
        if isinstance(other, TracedSparse) and self.format != "dia":
            if self._origin is None:
                self._origin = TracedSparse(self._value, self._own_term)
            other._origin, other._changes = self._origin, (*self._changes, change)
        return other

    def _version_of_data(self) -> int | None:
        if not isinstance(self._data, Variable):
            return None
        read(self._data)
        return root_of(self._data)._version

    def _now(self) -> Any:
        """The untraced matrix, for reading."""
        if self._expression is None and not self._data._tape.live and not is_iterating():
            # The differentiation is over, and with it the counting of writes to the data.
            (value := self._value.copy()).data = untraced(self._data)
            self._become(value)
        elif (version := self._version_of_data()) != self._version:
            self._value, self._version = self._value.copy(), version
            self._value.data = stop_gradient(self._data)
        return self._value

    def _term(self) -> Term:
        value = self._now()
        if not self._depends():
            return terms.constant(value.copy())
        if self._expression is not None:
            return self._expression
        return terms.listed(value, self._data.copy(), lambda: value.tocoo(copy=False).coords)

    def _depends(self) -> bool:
        return depends(self._data if self._expression is None else list(self._expression.operands))

    def _is_sharded(self) -> bool:
        return isinstance(self._value, SparseArray)

    def _become(self, other: Any) -> "TracedSparse":
        vars(self).update(vars(other if isinstance(other, TracedSparse) else traced_form(other)))
        return self

    def _shares_data(self) -> bool:
        return self._expression is None or self._origin is not None

    def _ordered(self, form: str) -> Term:
        """The term, with its entries in the order that a matrix of `form` would have them."""
        if form == "coo":
            return self._term()
        return Transpose(Sorted(Transpose(self._term()))) if form == "csc" else Sorted(self._term())

    @property
    def data(self) -> Any:
        """The stored values, as a traced vector. Writing to it changes the matrix."""
        if self._origin is not None:
            _ = self._origin.data
        if self._expression is not None:
            if not self._depends():
                return self._value.data
            if self.format == "dia":
                refuse("the data of a traced DIA matrix has no derivative; call tocsr() first")
            data, row, col = self._ordered(self.format).entries()
            value = untraced(from_entries(self._value, self.format, self.shape, data, row, col))
            self._become(TracedSparse(value, None, data.copy()))
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self.data:
            (value := self._now().copy()).data = stop_gradient(values := as_operand(values))
            self._become(TracedSparse(value, None, values) if depends(values) else value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a traced sparse matrix has no attribute {name!r}")
        if name in _PATTERN and self.format != "dia":
            _ = self.data  # Its entries include those that happen to be zero.
        if name in _METADATA or name in _PATTERN or not self._depends():
            return getattr(self._now(), name)
        if not hasattr(self._value, name):
            raise AttributeError(f"a sparse matrix has no attribute {name!r}")
        return self._refuse(f"the {name} of a sparse matrix")

    def _refuse(self, what: str) -> Any:
        refuse(f"{what} has no derivative rule. Give it one with custom_vjp on the matrix's data")

    def __repr__(self) -> str:
        return f"Traced({self._now()!r})"

    # Forms

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format in (None, self.format):
            return self.copy() if copy else self
        if format not in ("csr", "csc", "coo", "dia"):
            self._refuse(f"the {format} form of a sparse matrix")
        if format == "coo" and self.format != "dia" and not copy:
            return self.sharing(lambda m: m.tocoo(), lambda: self._ordered(self.format))
        term = self._ordered(self.format) if format == "coo" else self._term()
        return made(self._now().asformat(format, copy=True), term)

    def tocoo(self, copy: bool | None = None) -> Any:
        return self.asformat("coo", self.format == "csc" if copy is None else copy)

    def copy(self) -> Any:
        return made(self._now().copy(), self._term())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return self._elementwise(lambda data: data.astype(dtype, casting=casting))

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if not copy:
            return self.sharing(lambda m: m.transpose(axes), lambda: Transpose(self._term()))
        return made(self._now().transpose(axes, copy=True), Transpose(self._term()))

    T = property(transpose)

    def sum_duplicates(self) -> None:
        if not getattr(self._value, "has_canonical_format", True):
            (value := self._now().copy()).sum_duplicates()
            self._become(made(value, Sorted(self._term())))

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """Nothing: an entry that is zero may have a derivative that is not."""

    def toarray(self) -> Any:
        data, row, col = self._term().entries()
        return terms.added_up(data, self.shape, row, col)

    todense = toarray

    # Arithmetic

    def _dense_product(self, x: Any, turned: bool) -> Any:
        if x.ndim not in (1, 2):
            self._refuse(f"the product of a sparse matrix and an array of {x.ndim} axes")
        if not self._depends():
            return (self._now().T if turned else self._now()) @ x
        return self._term().times(x, turned)

    def __matmul__(self, other: Any) -> Any:
        if is_matrix(other):
            return made(self._now() @ untraced(other), Product(self._term(), term_of(other)))
        return self._dense_product(as_operand(other), False)

    def __rmatmul__(self, other: Any) -> Any:
        if is_matrix(other):
            return traced_form(other) @ self
        return self._dense_product(as_operand(other).T, True).T

    def dot(self, other: Any) -> Any:
        return self @ other if is_matrix(other) or np.ndim(other) else self * other

    def __add__(self, other: Any) -> Any:
        if is_matrix(other):
            return made(self._now() + untraced(other), Sum(self._term(), term_of(other)))
        if np.ndim(other):
            return self.toarray() + as_operand(other)
        if depends(other):
            self._refuse("the sum of a sparse matrix and a number")
        return made(self._now() + untraced(other), self._term())

    def __radd__(self, other: Any) -> Any:
        return traced_form(other) + self if is_matrix(other) else self + other

    def __neg__(self) -> Any:
        return made(-self._now(), Multiple(-1, self._term()))

    def __sub__(self, other: Any) -> Any:
        return self + -(other if is_matrix(other) else as_operand(other))

    def __rsub__(self, other: Any) -> Any:
        return traced_form(other) - self if is_matrix(other) else -self + other

    def _with_entries(self, form: str, *entries: Any) -> Any:
        return from_entries(self._value, form, self.shape, *entries)

    def _elementwise(self, function: Callable[[Any], Any]) -> Any:
        data, row, col = self._ordered("csc" if self.format == "csc" else "csr").entries()
        return self._with_entries(self.format, function(data), row, col)

    def multiply(self, other: Any) -> Any:
        if is_matrix(other):
            return self._where_both(other)
        if not np.ndim(other := as_operand(other)):
            factor = copy_of(other) if is_array(other) else other
            number = untraced(factor).item() if is_array(factor) else factor
            dtype = np.result_type(self.dtype, untraced(factor))
            value = self._now().astype(dtype, copy=False) * number
            return made(value, Multiple(factor, self._term()))
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            self._refuse("a product that broadcasts a sparse matrix")
        data, *index = self._term().entries()
        key = [k if n > 1 else 0 for k, n in zip(index[-other.ndim :], other.shape)]
        return self._with_entries("coo", data * taken(other, *key), *index)

    def _where_both(self, other: Any) -> Any:
        """The elementwise product with a sparse matrix."""
        if other.shape != self.shape:
            self._refuse("a product that broadcasts a sparse matrix")
        a, row, col, b, *index = alike(
            *self._ordered("csr").entries(), *Sorted(term_of(other)).entries()
        )
        keys = [i * self.shape[1] + j for i, j in ((row, col), index)]
        mine, theirs = np.isin(*keys), np.isin(keys[1], keys[0])
        form = "csc" if self.format == "csc" else "csr"
        return self._with_entries(form, a[mine] * b[theirs], row[mine], col[mine])

    def _star_is_matmul(self, other: Any) -> bool:
        return not is_sparse_array(self._value) and (is_matrix(other) or np.ndim(other) > 0)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._star_is_matmul(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_matrix(other):
            return traced_form(other) * self
        return self.__rmatmul__(other) if self._star_is_matmul(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        if is_matrix(other):
            self._refuse("the quotient of two sparse matrices")
        return self.multiply(1 / as_operand(other))

    def __imul__(self, other: Any) -> Any:
        if is_matrix(other) or np.ndim(other):
            return NotImplemented
        if not self._shares_data():
            return self._become(self * other)
        self.data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return NotImplemented if is_matrix(other) else self.__imul__(1 / other)

    def power(self, exponent: Any) -> Any:
        self._value.power(untraced(exponent))  # SciPy refuses those that would fill the matrix.
        return self._elementwise(lambda data: data**exponent)

    def __pow__(self, exponent: Any) -> Any:
        if is_sparse_array(self._value):
            return self.power(exponent)
        return call(scipy.sparse.linalg.matrix_power, self, exponent)

    def __abs__(self) -> Any:
        return self._elementwise(abs)

    # Sums and parts

    def sum(self, axis: Any = None) -> Any:
        turned = axis is not None and np.lib.array_utils.normalize_axis_index(axis, 2) == 0
        ones = (counting(self._value, self.shape[not turned]) >= 0).astype(self.dtype)
        sums = self._dense_product(ones, turned)
        if axis is None:
            return sums.sum()
        return sums if is_sparse_array(self._value) else sums[None] if turned else sums[:, None]

    def mean(self, axis: Any = None) -> Any:
        return self.sum(axis) / (np.prod(self.shape) if axis is None else self.shape[axis])

    def diagonal(self, k: int = 0) -> Any:
        data, row, col = self._term().entries()
        chosen, shape = col - row == k, self._value.diagonal(k).shape
        return terms.added_up(data[chosen], shape, (row if k >= 0 else col)[chosen])

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def setdiag(self, values: Any, k: int = 0) -> None:
        new = selecting.diagonal_values(self.shape, as_operand(values), k)
        if self._shares_data() and self.format != "coo":
            data, places = self.data, self._now().tocoo().coords
            along = places[k < 0]
            chosen = (places[1] - places[0] == k) & (along < len(new))
            if np.unique(along := along[chosen]).size == along.size == len(new):
                data[chosen] = taken(new, along)  # SciPy adds no entry, and writes in place.
                return
        along = counting(self._value, len(new))
        entries = selecting.listed_with_diagonal(self._term().entries(), new, along, k)
        self._become(self._with_entries(self.format, *entries))

    def __getitem__(self, key: Any) -> Any:
        """Rows and columns are chosen by products with parts of the identity."""
        pair: Any = (*key, slice(None))[:2] if isinstance(key, tuple) else (key, slice(None))
        rows, columns = pair
        if not any([isinstance(k, slice) or np.ndim(k) for k in (rows, columns)]):
            return self[[rows]][:, [columns]].sum()
        if np.ndim(rows) == np.ndim(columns) == 2 and rows.shape[1] == columns.shape[0] == 1:
            rows, columns = rows[:, 0], columns[0]
        elif not any([isinstance(k, slice) for k in (rows, columns)]) or not all(
            [isinstance(k, slice) or np.ndim(k) == 1 for k in (rows, columns)]
        ):
            self._refuse("this kind of index into a sparse matrix")
        value, term = self._now().tocsr(), self._term()
        if not (isinstance(rows, slice) and rows == slice(None)):
            choice = identity(value, *[value.shape[0]] * 2)[rows]
            value, term = value[rows], Product(terms.constant(choice), term)
        if not (isinstance(columns, slice) and columns == slice(None)):
            choice = identity(value, *[value.shape[1]] * 2)[columns]
            value, term = value[:, columns], Product(term, Transpose(terms.constant(choice)))
        return made(value.asformat(self.format, copy=True), Sorted(term))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not depends([self, value]):
            self._become(self._now().copy())._value[key] = untraced(value)
            return
        refuse(
            "assignment to the elements of a traced sparse matrix has no derivative rule. Write to "
            "its data, call setdiag, or add another matrix"
        )

    def __eq__(self, other: Any) -> Any:
        return self._now() == untraced(other)

    def __ne__(self, other: Any) -> Any:
        return self._now() != untraced(other)


for _form in ("csr", "csc", "dia"):
    setattr(TracedSparse, f"to{_form}", partialmethod(TracedSparse.asformat, _form))
for _name in _UFUNCS.split():
    setattr(TracedSparse, _name, partialmethod(TracedSparse._elementwise, getattr(np, _name)))
