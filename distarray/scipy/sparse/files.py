"""Sparse matrices in SciPy's ``.npz`` files and in checkpoints: as the vectors of their form."""

from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.comm.agreement import from_root
from distarray.comm.mesh import resolve_mesh
from distarray.io.arguments import is_path
from distarray.io.formats import load
from distarray.io.npz import savez, savez_compressed
from distarray.scipy.calls import file_size, version
from distarray.scipy.sparse import storage
from distarray.scipy.sparse.building import CLASSES
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import SparseArray

_VECTORS = ("data", "indices", "indptr")


def taken_apart(matrix: Any) -> dict[str, Any]:
    """A sparse matrix, SciPy's or ours, as its vectors and what else it takes to rebuild it."""
    if matrix.ndim != 2:
        raise ValueError(f"only sparse arrays of two axes can be saved, not {matrix.shape}")
    is_matrix = isinstance(matrix, (SparseMatrix, sparse.spmatrix))
    name = f"{matrix.format}_{'matrix' if is_matrix else 'array'}"
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    vectors = {key: getattr(matrix, key) for key in _VECTORS}
    return {"class": name, "shape": tuple(map(int, matrix.shape)), **vectors}


def put_together(parts: dict[str, Any], like: Any) -> Any:
    """The inverse of `taken_apart`. The result is cut as `like` is, if that is one of ours."""
    form, kind = parts["class"].split("_")
    name, shape = f"{'csc' if form == 'csc' else 'csr'}_{kind}", parts["shape"]
    vectors = tuple([parts[key] for key in _VECTORS])
    if like is not None and getattr(like, "shape", None) != shape:
        raise ValueError(f"like= has {like!r} for a sparse matrix of shape {shape}")
    if isinstance(like, SparseArray) and like.format == name[:3]:
        rows = storage.from_compressed(like._stored.mesh, like._stored.splits, *vectors)
        return (SparseArray if kind == "array" else SparseMatrix)(rows, like._device, like._turned)
    if isinstance(like, SparseArray) or isinstance(vectors[0], DistArray):
        return CLASSES[name](vectors, shape=shape, mesh=getattr(like, "mesh", None))
    return getattr(sparse, name)(vectors, shape=shape).asformat(form)


@version(sparse.save_npz, on_host=False)
def _save_npz(file: Any, matrix: Any, compressed: bool) -> Any:
    if not isinstance(matrix, SparseArray):
        return NotImplemented
    members = {key: getattr(matrix, key).to_device("cpu") for key in _VECTORS}
    members |= {"format": np.array(matrix.format, "S3"), "shape": np.array(matrix.shape)}
    if not isinstance(matrix, SparseMatrix):
        members["_is_array"] = np.array(True)
    return (savez_compressed if compressed else savez)(file, **members)


def _describe(file: Any) -> tuple[str, str, tuple[int, ...], list[str]]:
    with np.load(file) as archive:
        if "format" not in archive:
            raise ValueError(f"The file {file} does not contain a sparse array or matrix.")
        kind = "array" if archive.get("_is_array") else "matrix"
        form = archive["format"].astype(str).item()
        return form, kind, tuple(archive["shape"].tolist()), list(archive)


@version(sparse.load_npz, creates=file_size, gathers="an open file, or the DIA or BSR form")
def _load_npz(file: Any) -> Any:
    if is_path(file):
        form, kind, shape, keys = from_root(resolve_mesh(None)._transport, lambda: _describe(file))
        if f"{form}_{kind}" in CLASSES and len(shape) == 2:
            with load(file) as archive:
                if form != "coo":
                    parts = tuple([archive[key] for key in _VECTORS])
                else:
                    where = (
                        archive["coords"] if "coords" in keys else (archive["row"], archive["col"])
                    )
                    parts = archive["data"], where
                return CLASSES[f"{form}_{kind}"](parts, shape=shape)
    whole = sparse.load_npz(file)
    kind = "array" if isinstance(whole, sparse.sparray) else "matrix"
    return (
        CLASSES[f"{'csc' if whole.format == 'csc' else 'csr'}_{kind}"](whole)
        if whole.ndim == 2
        else whole
    )
