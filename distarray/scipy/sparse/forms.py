"""A distributed sparse matrix in each of SciPy's forms CSR, CSC, COO and DIA.

All four are stored as `Rows`, of the matrix itself or, if it is *turned*, of its transpose. The
form decides what ``data`` and the index vectors show, and which conversions return the matrix
itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, store
from distarray.arrays.tracing import is_traced
from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.scipy.calls import Distributed, derivatives, gather_and_call
from distarray.scipy.sparse import listings
from distarray.scipy.sparse.bands import Band, band_of
from distarray.scipy.sparse.listings import Listing, Order, Source
from distarray.scipy.sparse.storage import Rows, cut_by, dense_from, even, even_splits, from_whole

FORMS = ("csr", "csc", "coo", "dia")

_CHANGING = ("resize", "__setitem__", "setdiag", "eliminate_zeros", "set_shape")


class Forms(Distributed):
    """The entries of a sparse matrix, and the ways to see and convert them."""

    ndim = 2
    _suffix = "array"
    """How the names of SciPy's classes of this kind end."""

    def __init__(
        self, source: Source, device: str, turned: bool = False, form: Band | str | None = None
    ) -> None:
        """`form` is "coo", the `Band` of the DIA form, or None for CSR and CSC."""
        self._source, self._device, self._turned, self._form = source, device, turned, form

    @classmethod
    def _from_scipy(cls, whole: Any, mesh: DeviceMesh) -> Self:
        """A copy of one of SciPy's matrices that all ranks have, in the same form."""
        host, turned = mesh._on("cpu"), whole.format == "csc"
        whole = whole.T if turned else whole
        source: Source = from_whole(host, whole)
        if whole.format == "dia":
            band = Band(tuple(whole.offsets.tolist()), whole.data.shape[1])
            return cls(source, mesh.device, form=band)
        if not whole.has_canonical_format:
            entries, split = whole.tocoo(copy=False), even(host, whole.nnz)
            own = [np.array(cut_by(host, split, x)) for x in (entries.data, *entries.coords)]
            starts = None
            if whole.format == "csr":
                cut = even(host, len(whole.indptr))
                starts = dense_from(host, cut, np.array(cut_by(host, cut, whole.indptr)))
            data, order = dense_from(host, split, own[0]), Order(split, own[1], own[2], starts)
            source = listings.listed(host, source.latest.splits, order, data, source.latest)
        return cls(source, mesh.device, turned, "coo" if whole.format == "coo" else None)

    @classmethod
    def _from_triplets(cls, mesh: DeviceMesh, shape: Any, data: Any, row: Any, col: Any) -> Self:
        """The COO matrix of copies of three plain or distributed vectors."""
        host = mesh._on("cpu")
        split = even(host, len(data))
        order = Order(split, *[cut_by(host, split, x).astype(np.int64) for x in (row, col)])
        values = dense_from(host, split, np.array(cut_by(host, split, data)))
        source = listings.listed(host, even_splits(host, shape), order, values)
        return cls(source, mesh.device, form="coo")

    @property
    def _stored(self) -> Rows:
        """The rows, with the values that `data` has now. Collective."""
        return self._source.current()

    @property
    def _order(self) -> Order | None:
        """Where the entries of `data` belong, unless they lie as the stored ones do."""
        return self._source.order if isinstance(self._source, Listing) else None

    def _like(self, source: Source) -> Self:
        """`source` in compressed form, turned if this matrix is."""
        return type(self)(source, self._device, self._turned)

    def _in_same_form(self, source: Source) -> Self:
        return type(self)(source, self._device, self._turned, self._form)

    def _become(self, other: "Forms") -> None:
        self._source, self._turned, self._form = other._source, other._turned, other._form

    def _shown(self, x: DistArray) -> Any:
        return x.to_device(self._device)

    def _scipys(self, form: str | None = None) -> Any:
        """SciPy's class for this matrix, or for one of the same kind in `form`."""
        return getattr(sparse, f"{form or self.format}_{self._suffix}")

    # What is known without a message

    @property
    def mesh(self) -> DeviceMesh:
        """The ranks that hold the matrix, and the device of its dense results."""
        return self._source.latest.mesh._on(self._device)

    @property
    def shape(self) -> tuple[int, int]:
        """The global shape."""
        shape = self._source.latest.shape
        return shape[::-1] if self._turned else shape

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self._source.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries on all ranks."""
        if isinstance(self._form, Band):
            return self._form.count(self.shape)
        return self._source.values.size

    size = nnz

    @property
    def format(self) -> str:
        """``"csr"``, ``"csc"``, ``"coo"`` or ``"dia"``."""
        if isinstance(self._form, Band):
            return "dia"
        return self._form or ("csc" if self._turned else "csr")

    @property
    def has_canonical_format(self) -> bool:
        """Whether the entries are known to be sorted, and without duplicates."""
        return self._order is None and not (self._form and self._turned)

    has_sorted_indices = has_canonical_format

    @property
    def local_slices(self) -> tuple[slice, slice]:
        """Where `to_local` lies in the whole matrix."""
        rows = self._source.latest
        slices = slice(*rows.span), slice(0, rows.shape[1])
        return slices[::-1] if self._turned else slices

    def __repr__(self) -> str:
        return (
            f"<Sparse {self.format} matrix of dtype '{self.dtype}' with {self.nnz} stored elements "
            f"and shape {self.shape}, sharded over {self.mesh!r}>"
        )

    # The vectors of the form

    def _values(self) -> DistArray:
        """`data`, for reading."""
        if isinstance(self._form, Band) and isinstance(self._source, Rows):
            rows = self._source.transposed() if self._turned else self._source
            self._source, self._turned = self._form.listing(rows, self._form.table(rows)), False
        return self._source.values

    @property
    def data(self) -> DistArray:
        """The stored values, laid out as in SciPy's form. Writing to them changes the matrix."""
        self._values()
        return self._source.lend()

    @data.setter
    def data(self, values: Any) -> None:
        if values is (old := self._values()):
            return
        if np.shape(values) != old.shape:
            raise ValueError(f"data must have shape {old.shape}, not {np.shape(values)}")
        self._share(derivatives().as_data(values, "data") if is_traced(values) else values)

    def _share(self, values: Any, *, equal: bool = False) -> None:
        """Take the program's array as `data`, without a copy."""
        if not isinstance(values, DistArray):
            values = as_array(values, self._source.latest.mesh)
        self._source = listings.sharing(self._source, values, equal=equal)

    def _needs(self, *forms: str) -> None:
        if self.format not in forms:
            raise AttributeError  # `__getattr__` is called next, and explains.

    def _frozen(self, x: DistArray) -> Any:
        x = self._shown(x)
        x._writeable = False
        return x

    def _index(self, axis: int) -> Any:
        """Each entry's row or column in the stored matrix."""
        rows, order = self._source.latest, self._order
        if order is None:
            split, own = rows.entries, rows.block.indices if axis else rows.row_numbers()
        else:
            split, own = order.split, order.columns if axis else order.rows
        return self._frozen(dense_from(rows.mesh, split, own.astype(rows.index_type)))

    @property
    def indices(self) -> Any:
        """The column of each entry, or in CSC form its row. Read-only."""
        self._needs("csr", "csc")
        return self._index(1)

    @property
    def indptr(self) -> Any:
        """Where each row, or in CSC form each column, starts among the entries. Read-only."""
        self._needs("csr", "csc")
        given = None if self._order is None else self._order.indptr
        return self._frozen(self._source.latest.indptr() if given is None else given.copy())

    @property
    def row(self) -> Any:
        """The row of each entry. Read-only."""
        self._needs("csr", "csc", "coo")
        return self._index(self._turned)

    @property
    def col(self) -> Any:
        """The column of each entry. Read-only."""
        self._needs("csr", "csc", "coo")
        return self._index(not self._turned)

    @property
    def coords(self) -> tuple[Any, Any]:
        """`row` and `col`."""
        return self.row, self.col

    @property
    def offsets(self) -> Block:
        """In DIA form, the diagonal that each row of `data` is. Read-only."""
        self._needs("dia")
        offsets = np.array(self._form.offsets, self._source.latest.index_type)  # type: ignore[union-attr]
        offsets.flags.writeable = False
        return offsets

    # SciPy's own matrices

    def to_local(self) -> Any:
        """A copy of this rank's rows as SciPy's CSR matrix, or of its columns as a CSC matrix."""
        block = self._scipys("csr")(self._stored.block, copy=True)
        return block.T if self._turned else block

    def to_scipy(self) -> Any:
        """The whole matrix as one of SciPy's, in the same form, on every rank. No limit applies."""
        if self.format == "dia":
            return self._scipys()((self.copy()._values().to_numpy(), self.offsets), self.shape)
        names = ("row", "col") if self._form else ("indices", "indptr")
        data, *index = [x.to_numpy() for x in (self._values(), *map(partial(getattr, self), names))]
        return self._scipys()((data, tuple(index)) if self._form else (data, *index), self.shape)

    _whole = to_scipy

    def _whole_bytes(self) -> int:
        rows = self._source.latest
        index = np.dtype(rows.index_type).itemsize
        return self.nnz * (self.dtype.itemsize + index) + (rows.shape[0] + 1) * index

    def _gathered(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """SciPy's own method, on a whole copy: in CSR form, if this form lacks the method."""

        def method(whole: Any, /, *args: Any, **kwargs: Any) -> Any:
            whole = whole if hasattr(whole, name) else whole.tocsr()
            result = getattr(whole, name)(*args, **kwargs)
            if name in _CHANGING:
                self._change_to(self._from_scipy(whole.asformat(self.format), self.mesh))
            return result

        method.__name__ = f"{self._scipys().__name__}.{name}"
        return gather_and_call(method, (self, *args), kwargs)

    def _change_to(self, new: "Forms") -> None:
        """Become `new`. If only values differ, write them, so that what shares `data` sees it."""
        if not self._has_pattern_of(new):
            self._become(new)
        elif (data := self.data)._layout.replicated:
            data[...] = new._values().to_numpy()
        else:
            data[...] = new._values().to_device(data.device)

    def _has_pattern_of(self, other: "Forms") -> bool:
        if (self.shape, self.nnz, self._form) != (other.shape, other.nnz, other._form):
            return False
        if self.format == "dia":  # Until the program has seen the table, nothing shares it.
            return isinstance(self._source, Listing)
        return all([bool((x == y).all()) for x, y in zip(self.coords, other.coords)])

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and callable(getattr(self._scipys("csr"), name, None)):
            return partial(self._gathered, name)
        if name.startswith("_"):
            raise AttributeError(f"a distributed sparse matrix has no attribute {name!r}")
        needed = {"indices": "csr", "indptr": "csr", "offsets": "dia"}.get(name, "coo")
        advice = f"; call to{needed}() first" if hasattr(Forms, name) else ""
        raise AttributeError(f"a {self._scipys().__name__} has no attribute {name!r}{advice}")

    def __reduce__(self) -> Any:
        raise TypeError("a distributed sparse matrix cannot be pickled; use save_npz or to_scipy()")

    # Copies and conversions

    def _map(self, change: Callable[[Block], Block]) -> Self:
        """A matrix of this pattern and order, whose new values `change` makes of a block's."""
        if isinstance(self._source, Listing) and self._order is not None:
            return self._in_same_form(listings.mapped(self._source, change))
        stored = self._stored
        return self._in_same_form(stored.with_values(change(stored.block.data)))

    def copy(self) -> Self:
        """A matrix with values of its own."""
        return self._map(np.copy)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def transpose(self, axes: Any = None, copy: bool = False) -> Self:
        """The transpose. It shares the entries, except in DIA form, and moves none of them."""
        if axes not in (None, (1, 0), [1, 0]):
            raise ValueError("sparse matrices can only be transposed by swapping their two axes")
        form = self._form
        if isinstance(form, Band):
            form, copy = Band(tuple([-k for k in form.offsets]), self.shape[0]), True
        source = (self.copy() if copy else self)._source
        return type(self)(source, self._device, not self._turned, form)

    T = property(transpose)

    def _compressed(self, turned: bool) -> Self:
        """A new matrix in CSR form, or if `turned` in CSC form."""
        stored = self._stored
        if turned != self._turned:
            stored = stored.transposed()
        else:
            stored = stored.with_values(stored.block.data.copy())
        matrix = type(self)(stored, self._device, turned)
        if self.format == "dia":
            matrix.eliminate_zeros()
        return matrix

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """The matrix in another form. Any but CSR, CSC, COO and DIA gathers."""
        if format in (None, self.format):
            return self.copy() if copy else self
        if format not in FORMS:
            return self._gathered("asformat", format)
        if format in ("csr", "csc"):
            return self._compressed(format == "csc")
        if format == "coo" and self.format != "dia":
            return type(self)(
                (self.copy() if copy else self)._source, self._device, self._turned, "coo"
            )
        rows = self._compressed(False)._stored
        return type(self)(rows, self._device, form="coo" if format == "coo" else band_of(rows))

    def tocsr(self, copy: bool = False) -> Any:
        """The matrix in CSR form, sharded by rows."""
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        """The matrix in CSC form, sharded by columns."""
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool | None = None) -> Any:
        """The matrix in COO form. As in SciPy, `copy` is on by default for CSC alone."""
        return self.asformat("coo", self.format == "csc" if copy is None else copy)

    def todia(self, copy: bool = False) -> Any:
        """The matrix in DIA form."""
        return self.asformat("dia", copy)

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        """The dense matrix, sharded as this one is."""
        stored = self._stored
        x = self._shown(dense_from(stored.mesh, stored.splits[0], stored.block.toarray()))
        order = order or ("F" if self.format == "csc" else "C")
        return store(out, (x.T if self._turned else x).astype(x.dtype, order, copy=False), "no")

    # Changes of the pattern

    def _triplets(self) -> tuple[Any, Any, Any]:
        """The values, rows and columns of the COO form, in host memory. For reading."""
        coo = self.tocoo(copy=False)
        data, row, col = (x.to_device("cpu") for x in (coo._values(), *coo.coords))
        return data, row, col

    def eliminate_zeros(self) -> None:
        """Stop storing the entries that are zero."""
        if self._order is None:
            stored = self._stored
            (block := stored.block.copy()).eliminate_zeros()
            if (kept := stored.with_block(block)).values.size < stored.values.size:
                self._source = kept
        elif self.format != "coo":
            self._gathered("eliminate_zeros")
        else:
            entries = self._triplets()
            nonzero = [x[entries[0] != 0] for x in entries]
            self._become(self._from_triplets(self.mesh, self.shape, *nonzero))

    def sum_duplicates(self) -> None:
        """Sort the entries, and add up those that are in one place."""
        if self.format != "dia" and not self.has_canonical_format:
            self._become(self._compressed(self.format == "csc").asformat(self.format))

    sort_indices = sum_duplicates

    def sorted_indices(self) -> Self:
        """A copy with sorted entries."""
        (matrix := self.copy()).sum_duplicates()
        return matrix

    def prune(self) -> None:
        """Nothing: there is never spare room."""
