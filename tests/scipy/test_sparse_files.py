import json
from pathlib import Path

import numpy as np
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
    assert type(back).__name__ == kind
    assert_same(back.data, theirs.data)
    assert_same(back.toarray(), Z[:7])


MARKETS = {
    "real": (A[:, :8], {"comment": "two\nlines\r2 2 1"}),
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
    theirs = scipy.io.mmread(path, spmatrix=False)
    expected = theirs.toarray()
    with da.config.override(gather_limit=0):
        ours = io.mmread(path, spmatrix=False)
        io.mmwrite(mpi_tmp_path / "ours", sparse.csc_array(a), **options)
    assert_same(ours.toarray(), expected, rtol=0)
    assert_same([ours.data, ours.row], [theirs.data, theirs.row], rtol=0)
    back = scipy.io.mmread(mpi_tmp_path / "ours.mtx", spmatrix=False)
    assert_same(back.toarray(), expected, rtol=0)


def market(folder, field, lines):
    text = f"%%MatrixMarket matrix coordinate {field} general\n3 3 2\n{lines}"
    da.on_root((folder / "a.mtx").write_bytes, text.encode())
    return io.mmread(folder / "a.mtx", spmatrix=False)


@pytest.mark.parametrize(
    ("field", "lines"),
    [
        ("integer", "1 1 4.0\n3 3 50.\n"),
        ("integer", "1 1 4\n3 3 5e1\n"),
        ("real", "\r\n 1\t1 4 \r\n\r\n3 3 5.0D+01"),
        ("real", "1 1 4 7\n3 3 50 % a remark\n\n\n"),
    ],
)
def test_market_files_as_programs_write_them(field, lines, mpi_tmp_path):
    expected = np.array([4, 0, 50], int if field == "integer" else float)
    assert_same(market(mpi_tmp_path, field, lines).diagonal(), expected)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("real", "2,5", "commas"), ("integer", "2.5", "integers"), ("real", "x", "line 4")],
)
def test_a_market_file_is_not_read_in_part(field, value, cause, mpi_tmp_path):
    with pytest.raises(ValueError, match=cause):
        market(mpi_tmp_path, field, f"1 1 4\n3 3 {value}\n")


@pytest.mark.parametrize(
    "body", ["2 2 2\n1 1 1\n", "2 2 0\n1 1 1\n", "2 2 1\n3 1 1\n", "2 2 1\n1 x 1\n", "2\n"]
)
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
    tree["coo"] = sparse.coo_array(([1.0, 2, 3], ([2, 0, 2], [1, 1, 1])))
    tree["dia"] = sparse.diags_array([1.0, 2], offsets=[1, -2], shape=(5, 6))
    with da.config.override(gather_limit=0):
        da.save_checkpoint(path, tree)
        back = da.load_checkpoint(path, mesh=plane())
    assert version_of(path) == 2 and back["a"].mesh == plane()
    for key, matrix in tree.items():
        assert (type(back[key]), back[key].format) == (type(matrix), matrix.format)
        assert_same(back[key].toarray(), da.to_numpy(matrix.toarray()))
    assert_same([back["coo"].data, back["dia"].offsets], [np.arange(1.0, 4), tree["dia"].offsets])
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
