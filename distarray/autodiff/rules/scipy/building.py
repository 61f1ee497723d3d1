"""Sparse matrices that are built from traced arrays, or from matrices that are traced."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from distarray.arrays.construction import distribute
from distarray.arrays.nests import leaves, map_some
from distarray.autodiff.keeping import copy_of, is_sharded
from distarray.autodiff.recording import as_operand, escape
from distarray.autodiff.rules.scipy import terms
from distarray.autodiff.rules.scipy.matrices import (
    TracedSparse,
    counting,
    from_entries,
    identity,
    is_matrix,
    made,
    term_of,
)
from distarray.autodiff.rules.scipy.table import alike, depends, rule, untraced
from distarray.autodiff.rules.scipy.terms import Entries, Leaf, Product, Sum, Term, paired
from distarray.autodiff.tape import Variable, refuse
from distarray.autodiff.zeros import cotangent_product
from distarray.scipy.calls import call
from distarray.scipy.sparse.building import TESTS, block_starts
from distarray.scipy.sparse.classes import CLASSES
from distarray.scipy.sparse.matrices import SparseArray
from distarray.scipy.sparse.selecting import diagonal_length

SHARING = (sparse.spdiags, sparse.dia_array, sparse.dia_matrix)
"""Functions whose result keeps the array that it is given."""


def released(tree: Any) -> Any:
    """`tree`, whose arrays have no gradient, for a matrix to keep. They can then never take one."""
    while any([isinstance(x, Variable) for x in leaves(tree)]):
        tree = map_some(lambda x: isinstance(x, Variable), escape, tree)
    return tree


def construct(make: Callable[..., Any], form: str, given: Any, copy: bool) -> Any:
    """The matrix of `form` that the class `make` makes of `given`, in which something is traced."""
    shares = isinstance(given, tuple) and not copy and (form == "coo" or len(given) == 3)
    if not depends(given):
        return make(released(given) if shares else untraced(given), copy=copy)
    if isinstance(given, TracedSparse):
        given = given.asformat(form, copy)
        value = make(given._now(), copy=False)
        if value.dtype != given.dtype:
            given = given.astype(value.dtype)
        return given.sharing(lambda matrix: make(matrix, copy=False), given._term)
    if not isinstance(given, tuple):
        dense = as_operand(given).copy()
        return made(value := make(untraced(dense)), _dense(value, dense))
    data, index = as_operand(given[0]), untraced(given[1:])
    value = make((untraced(data), *index), copy=True)
    if value.ndim != 2:
        refuse("only sparse arrays of two axes have derivative rules")
    if form == "coo" or len(given) == 3:
        data = data if len(data) == value.nnz else data[: value.nnz]
        if not depends(data):
            return value
        same = shares and data.dtype == value.dtype
        return TracedSparse(value, None, data if same else data.astype(value.dtype))
    coords = _own_index(value, index[0][0]), _own_index(value, index[0][1])
    return made(value, terms.listed(value, data.astype(value.dtype), lambda: coords))


def _own_index(matrix: Any, index: Any) -> Any:
    """A narrow copy of the program's vector of indices, which is sharded if `matrix` is."""
    index = as_operand(index).astype(np.int32 if max(matrix.shape) < 2**31 else np.int64)
    spread = isinstance(matrix, SparseArray) and not is_sharded(index)
    return distribute(index, matrix.mesh) if spread else index


def _dense(matrix: Any, dense: Any) -> Leaf:
    """Every element counts, as one that is zero may have a derivative that is not."""

    def listing(x: Any) -> Entries:
        places = counting(matrix, x.size)
        return x.ravel(), places // x.shape[1], places % x.shape[1]

    def pull(u: Any, v: Any) -> list[Any]:
        return [cotangent_product(np.matmul, u.reshape(len(u), -1), v.reshape(len(v), -1).T)]

    return Leaf(matrix, [dense], pull, listing)


def _diagonals(matrix: Any, offsets: list[int], vectors: list[Any], counts: list[int]) -> Any:
    """`matrix`, whose diagonals begin with `counts` elements of `vectors`, which broadcast."""
    spans = [
        (slice(max(-k, 0), max(-k, 0) + n), slice(max(k, 0), max(k, 0) + n))
        for k, n in zip(offsets, counts)
    ]

    def listing(*vectors: Any) -> Entries:
        parts = [
            (np.broadcast_to(x, n), along + rows.start, along + columns.start)
            for x, n, (rows, columns) in zip(vectors, counts, spans)
            for along in [counting(matrix, n)]
        ]
        data, row, col = map(np.concatenate, zip(*parts))
        return data, row, col

    def pull(u: Any, v: Any) -> list[Any]:
        return [paired(u[rows], v[columns]) for rows, columns in spans]

    operands = [copy_of(x[:n]) for x, n in zip(vectors, counts)]
    leaf = Leaf(matrix, operands, pull, listing)
    return made(matrix, terms.Sorted(leaf) if matrix.format == "coo" else leaf)


@rule(sparse.diags_array, sparse.diags, by="diagonals")
def _diags(function: Any, diagonals: Any, offsets: Any, format: Any, **options: Any) -> Any:
    vectors = [
        np.atleast_1d(as_operand(x)) for x in (diagonals if np.ndim(offsets) else [diagonals])
    ]
    offsets = np.atleast_1d(offsets).tolist()
    matrix = call(function, untraced(vectors), offsets=offsets, format=_checked(format), **options)
    counts = [diagonal_length(matrix.shape, k) for k in offsets]
    return _diagonals(matrix, offsets, vectors, counts)


@rule(sparse.spdiags, by="data")
def _spdiags(function: Any, data: Any, diags: Any, m: Any, n: Any, format: Any) -> Any:
    table, offsets = np.atleast_2d(as_operand(data)), np.atleast_1d(diags).tolist()
    matrix = call(function, untraced(table), offsets, m, n, _checked(format)).copy()
    vectors = [row[max(k, 0) :] for row, k in zip(table, offsets)]
    lengths = [max(diagonal_length(matrix.shape, k), 0) for k in offsets]
    return _diagonals(matrix, offsets, vectors, list(map(min, lengths, map(len, vectors))))


@rule(sparse.dia_array, sparse.dia_matrix, by="arg1")
def _dia(function: Any, arg1: Any, shape: Any, dtype: Any, **_: Any) -> Any:
    if not isinstance(arg1, tuple):
        matrix = _as_matrix(arg1).todia(copy=True)
    else:
        function((np.ones((len(np.atleast_1d(arg1[1])), 1)), arg1[1]), shape=shape)
        matrix = _spdiags(sparse.spdiags, arg1[0], arg1[1], shape, None, None)
    kind = "array" if function is sparse.dia_array else "matrix"
    return CLASSES[f"csr_{kind}"](matrix, dtype=dtype).todia()


def _checked(format: Any) -> Any:
    if format not in (None, "csr", "csc", "coo", "dia"):
        refuse(f"a sparse matrix with traced values can be CSR, CSC, COO or DIA, not {format}")
    return format


def _as_matrix(x: Any) -> Any:
    return x if is_matrix(x) else CLASSES["coo_array"](np.atleast_2d(as_operand(x)))


@rule(sparse.kron, by="A B")
def _kron(function: Any, A: Any, B: Any, format: Any) -> Any:
    matrix = call(function, *untraced((A, B)), _checked(format) or "coo")
    A, B = _as_matrix(A), _as_matrix(B)
    (a, i, j, b, k, m), (p, q) = alike(*term_of(A).entries(), *term_of(B).entries()), B.shape
    data = (a[:, None] * b).ravel()
    row, col = ((x[:, None].astype(np.int64) * n + y).ravel() for x, n, y in ((i, p, k), (j, q, m)))
    return made(matrix, terms.Sorted(terms.listed(matrix, data, lambda: (row, col))))


@rule(sparse.kronsum, by="A B")
def _kronsum(function: Any, A: Any, B: Any, format: Any) -> Any:
    matrix = call(function, *untraced((A, B)), _checked(format))
    A, B = _as_matrix(A), _as_matrix(B)
    inner = call(sparse.kron, identity(matrix, *B.shape), A, "csr")
    outer = call(sparse.kron, B, identity(matrix, *A.shape), "csr")
    return made(matrix, terms.Sorted(Sum(term_of(inner), term_of(outer))))


def _tiled(matrix: Any, grid: dict[tuple[int, int], Any]) -> Any:
    """`matrix`, which is made of the blocks in `grid`. Parts of the identity put each in place."""
    blocks = {place: _as_matrix(x) for place, x in grid.items()}
    starts = [block_starts(blocks, axis) for axis in (0, 1)]
    parts: list[Term] = []
    for (i, j), block in blocks.items():
        left = identity(matrix, matrix.shape[0], block.shape[0], -starts[0][i])
        right = identity(matrix, block.shape[1], matrix.shape[1], starts[1][j])
        parts.append(Product(terms.constant(left), Product(term_of(block), terms.constant(right))))
    return made(matrix, Sum(*parts))


@rule(sparse.block_array, sparse.bmat, sparse.vstack, sparse.hstack, by="blocks")
def _blocks(function: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    matrix = call(function, untraced(blocks), format=_checked(format), dtype=dtype)
    nested = {sparse.vstack: [[x] for x in blocks], sparse.hstack: [blocks]}.get(function, blocks)
    grid = {(i, j): x for i, row in enumerate(nested) for j, x in enumerate(row) if x is not None}
    return _tiled(matrix, grid)


@rule(sparse.block_diag, by="mats")
def _block_diag(function: Any, mats: Any, format: Any, dtype: Any) -> Any:
    matrix = call(function, untraced(mats), _checked(format), dtype)
    return _tiled(matrix, {(k, k): x for k, x in enumerate(mats)})


@rule(sparse.tril, sparse.triu, by="A")
def _triangle(function: Any, A: Any, k: int, format: Any) -> Any:
    like, A = call(function, untraced(A), k), _as_matrix(A)
    data, row, col = A._ordered(A.format).entries()
    kept = col - row <= k if function is sparse.tril else col - row >= k
    return from_entries(like, _checked(format) or "coo", A.shape, data[kept], row[kept], col[kept])


@rule(linalg.matrix_power, by="A")
def _matrix_power(function: Any, A: Any, power: int) -> Any:
    matrix = call(function, untraced(A), power)
    return made(matrix, reduce(Product, [term_of(A)] * power)) if power else matrix


@rule(*TESTS, by="x")
def _test(function: Any, x: Any) -> Any:
    return call(function, untraced(x))


def with_values(matrix: Any, data: Any) -> Any:
    """A matrix with the pattern of the untraced `matrix`, and the plain or traced values `data`."""
    (value := matrix.copy()).data = copy_of(untraced(data))
    if not isinstance(data, Variable):
        return value
    if matrix.format == "dia":
        table = _spdiags(sparse.spdiags, data, matrix.offsets, matrix.shape, None, None)
        return TracedSparse(value, term_of(table))
    return TracedSparse(value, None, data)
