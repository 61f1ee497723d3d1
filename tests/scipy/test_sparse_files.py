import json
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse

import distarray as da
from distarray.scipy import io, sparse
from tests.harness import assert_same, line, plane, sample

A = sample(11, 11) * (sample(11, 11, seed=1) > 2) / 3
Z = A + 1j * A[::-1]


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dia_array"])
def test_npz_both_ways(kind, mpi_tmp_path):
    path, theirs = mpi_tmp_path / "a.npz", getattr(scipy.sparse, kind)(Z[:7])
    da.on_root(scipy.sparse.save_npz, path, theirs)
    with da.config.override(gather_limit=0):
        ours = sparse.load_npz(path)
        sparse.save_npz(mpi_tmp_path / "b", ours, compressed=kind == "csr_array")
    assert_same(ours.toarray(), Z[:7])
    back = scipy.sparse.load_npz(mpi_tmp_path / "b.npz")
    assert type(back).__name__ == ("csc_matrix" if kind == "csc_matrix" else "csr_array")
    assert_same(back.toarray(), Z[:7])


MARKETS = {
    "real": (A[:, :8], {"comment": "two\nlines"}),
    "integer": ((A != 0) * (2**60 + 1), {}),
    "pattern": (A, {"field": "pattern"}),
    "symmetric": (A + A.T, {"symmetry": "symmetric"}),
    "skew": (A - A.T, {"symmetry": "skew-symmetric"}),
    "hermitian": (Z + Z.conj().T, {"symmetry": "hermitian"}),
    "empty": (A * 0, {}),
}


@pytest.mark.parametrize("name", MARKETS)
def test_matrix_market_both_ways(name, mpi_tmp_path):
    (a, options), path = MARKETS[name], mpi_tmp_path / "theirs.mtx"
    da.on_root(scipy.io.mmwrite, path, scipy.sparse.coo_array(a), **options)
    expected = scipy.io.mmread(path, spmatrix=False).toarray()
    with da.config.override(gather_limit=0):
        ours = io.mmread(path, spmatrix=False)
        io.mmwrite(mpi_tmp_path / "ours", sparse.csc_array(a), **options)
    assert_same(ours.toarray(), expected, rtol=0)
    back = scipy.io.mmread(mpi_tmp_path / "ours.mtx", spmatrix=False)
    assert_same(back.toarray(), expected, rtol=0)


@pytest.mark.parametrize("body", ["2 2 2\n1 1 1\n", "2 2 1\n3 1 1\n", "2 2 1\n1 x 1\n", "2\n"])
def test_a_damaged_market_file(body, mpi_tmp_path):
    path = mpi_tmp_path / "a.mtx"
    da.on_root(path.write_text, "%%MatrixMarket matrix coordinate real general\n" + body)
    for module in (scipy.io, io):
        with pytest.raises(ValueError):
            module.mmread(path, spmatrix=False)


def version_of(path):
    return json.loads((path / "manifest.json").read_text())["version"]


def test_checkpoints(mpi_tmp_path):
    path, plain = mpi_tmp_path / "run", scipy.sparse.lil_matrix(A)
    tree = {"a": sparse.csr_array(Z[:5]), "t": sparse.csr_matrix(A).T, "plain": plain}
    with da.config.override(gather_limit=0):
        da.save_checkpoint(path, tree)
        back = da.load_checkpoint(path, mesh=plane())
    assert version_of(path) == 2 and back["a"].mesh == plane()
    for key, matrix in tree.items():
        assert (type(back[key]), back[key].format) == (type(matrix), matrix.format)
        assert_same(back[key].toarray(), da.to_numpy(matrix.toarray()))
    like = sparse.from_local(scipy.sparse.csr_array((5 * (line().rank == 0), 11)))
    restored = da.load_checkpoint(path, like={"a": like})["a"]
    assert restored.local_slices == like.local_slices
    assert_same(restored.toarray(), Z[:5])


@pytest.mark.thorough
def test_version_1_opens_and_is_written_without_sparse_matrices(mpi_tmp_path):
    old = Path(__file__).parents[1] / "io" / "checkpoint-v1"
    assert version_of(old) == 1
    with da.DeviceMesh(device="cpu"):
        da.save_checkpoint(mpi_tmp_path / "run", da.load_checkpoint(old))
    assert version_of(mpi_tmp_path / "run") == 1
    assert list(da.load_checkpoint(old)) == list(da.load_checkpoint(mpi_tmp_path / "run"))
