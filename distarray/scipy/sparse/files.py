"""Sparse matrices in SciPy's ``.npz`` files and in checkpoints: as the vectors of their form."""

from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.operands import host_copy
from distarray.comm.agreement import from_root
from distarray.comm.mesh import resolve_mesh
from distarray.io.arguments import is_path
from distarray.io.formats import load
from distarray.io.npz import savez, savez_compressed
from distarray.scipy.calls import file_size, version
from distarray.scipy.sparse.bands import Band
from distarray.scipy.sparse.classes import CLASSES, from_compressed
from distarray.scipy.sparse.forms import FORMS
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import KINDS, SparseArray
from distarray.scipy.sparse.storage import even_splits

_COMPRESSED = ("data", "indices", "indptr")
_VECTORS = {"coo": ("data", "row", "col"), "dia": ("data", "offsets")}


def _vectors(matrix: Any) -> dict[str, Any]:
    """The vectors of the form of `matrix`, for reading."""
    names = _VECTORS.get(matrix.format, _COMPRESSED)
    if not isinstance(matrix, SparseArray):
        return {name: getattr(matrix, name) for name in names}
    data = (matrix.copy() if matrix.format == "dia" else matrix)._values()
    return {"data": data, **{name: getattr(matrix, name) for name in names[1:]}}


def taken_apart(matrix: Any) -> dict[str, Any]:
    """A sparse matrix, SciPy's or ours, as its vectors and what else it takes to rebuild it."""
    if matrix.ndim != 2:
        raise ValueError(f"only sparse arrays of two axes can be saved, not {matrix.shape}")
    is_matrix = isinstance(matrix, (SparseMatrix, sparse.spmatrix))
    name = f"{matrix.format}_{'matrix' if is_matrix else 'array'}"
    vectors = _vectors(matrix if matrix.format == "csc" else matrix.tocsr())
    if matrix.format == "dia" or (matrix.format == "coo" and not matrix.has_canonical_format):
        vectors["own"] = _vectors(matrix)
    return {"class": name, "shape": tuple(map(int, matrix.shape)), **vectors}


def _from_vectors(name: str, shape: Any, vectors: Any, mesh: Any, *, ours: bool = True) -> Any:
    """The matrix of SciPy's class `name`, from the `vectors` of its form, which are copied."""
    form, kind = name.split("_")
    parts = tuple([vectors[key] for key in _VECTORS.get(form, _COMPRESSED)])
    given = (parts[0], parts[1:]) if form == "coo" else parts
    if not ours:
        return getattr(sparse, name)(given, shape=shape)
    if form != "dia":
        return CLASSES[name](given, shape=shape, copy=True, mesh=mesh)
    offsets = host_copy(parts[1])
    band, mesh = Band(tuple(offsets.tolist()), parts[0].shape[1]), resolve_mesh(mesh)
    rows = band.assemble(mesh, even_splits(mesh, shape), shape, parts[0])
    return KINDS[kind == "matrix"](rows, mesh.device, form=band)


def put_together(parts: dict[str, Any], like: Any) -> Any:
    """The inverse of `taken_apart`. CSR and CSC are cut as `like` is, if that is one of ours."""
    form, kind = parts["class"].split("_")
    name, shape = f"{'csc' if form == 'csc' else 'csr'}_{kind}", parts["shape"]
    if like is not None and getattr(like, "shape", None) != shape:
        raise ValueError(f"like= has {like!r} for a sparse matrix of shape {shape}")
    ours = isinstance(like, SparseArray) or isinstance(parts["data"], DistArray)
    mesh = getattr(like, "mesh", None) or getattr(parts["data"], "mesh", None)
    if "own" in parts:
        return _from_vectors(parts["class"], shape, parts["own"], mesh, ours=ours)
    if isinstance(like, SparseArray) and like._turned == (form == "csc"):
        cut = like._source.latest
        source = from_compressed(cut.mesh, cut.splits, *[parts[key] for key in _COMPRESSED])
        matrix = KINDS[kind == "matrix"](source, like._device, like._turned)
    else:
        matrix = _from_vectors(name, shape, parts, mesh, ours=ours)
    return matrix if ours and form not in FORMS else matrix.asformat(form)


@version(sparse.save_npz, on_host=False)
def _save_npz(file: Any, matrix: Any, compressed: bool) -> Any:
    if not isinstance(matrix, SparseArray):
        return NotImplemented
    members = {key: x.to_device("cpu") for key, x in _vectors(matrix).items()}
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


@version(sparse.load_npz, creates=file_size, gathers="an open file, or the BSR form")
def _load_npz(file: Any) -> Any:
    if is_path(file):
        form, kind, shape, keys = from_root(resolve_mesh(None)._transport, lambda: _describe(file))
        if form in FORMS and len(shape) == 2:
            with load(file) as archive:
                names = _VECTORS.get(form, _COMPRESSED)
                vectors = {key: archive[key] for key in names if key in keys}
                if "coords" in keys:
                    vectors["row"], vectors["col"] = archive["coords"]
                return _from_vectors(f"{form}_{kind}", shape, vectors, None)
    whole = sparse.load_npz(file)
    if whole.ndim != 2 or whole.format not in FORMS:
        return whole
    return KINDS[isinstance(whole, sparse.spmatrix)]._from_scipy(whole, resolve_mesh(None))
