import bz2
import gzip

import numpy as np
import pytest
import scipy.sparse as sp

from fastevo.datasets import Columns, load

TEXT = b"+1 1:0.5 3:2\n-1 2:-1\n"
X = np.array([[0.5, 0, 2], [0, -1, 0]])


@pytest.fixture
def write(tmp_path):
    def write(name, content=None, **arrays):
        np.savez(tmp_path / name, **arrays) if arrays else (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain", TEXT),
        ("a.gz", gzip.compress(TEXT, mtime=0)),
        ("a.BZ2", bz2.compress(TEXT)),
        ("windows.txt", b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n\r\n")),
        ("unsorted", b"+1 3:2 1:0.5 # a remark\n-1 2:-1\n"),
        ("from_zero", b"# a comment\n1 0:0.5 2:2\n-1 1:-1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_libsvm_text(write, name, content):
    data = load(write(name, content))
    assert (data.X.toarray().tolist(), data.y.tolist()) == (X.tolist(), [1, -1])
    assert data.X.indices.dtype == np.int32


@pytest.mark.parametrize(("test", "row"), [(b"1 2:7", [0, 7, 0]), (b"1 1:7 9:1", [7, 0, 0]), (b"1\n", [0, 0, 0])])
def test_a_test_file_takes_the_training_files_width(write, test, row):
    data = load(write("train", TEXT), write("test", test))
    assert (data.X.shape, data.X_test.toarray().tolist(), len(data.notes)) == ((2, 3), [row], 1)


def test_npz_dense_and_sparse(write):
    csr = sp.csr_array(X)
    parts = {"data": csr.data.astype("f2"), "indices": csr.indices.astype("u1"), "indptr": csr.indptr}
    sparse = write("sparse.npz", **parts, shape=(2, 3), y=["a", "b"])
    data = load(write("dense.npz", X=X.astype("f4"), y=["a", "b"]), sparse)
    assert data.X.tolist() == data.X_test.tolist() == load(sparse).X.toarray().tolist() == X.tolist()
    assert data.y.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", TEXT + b"\n1 2:x\n", "line 4 .*'1 2:x'"),
        ("a", TEXT + b"1 3:1 2:1 3:2\n", "line 3 .*unique"),
        ("a", TEXT * 9000 + b"1 x\n", "line 18001 "),
        ("a", b"mass,kind\n", "line 1 .*--target"),
        ("a", TEXT + b"1 2:nan\n", "row 3 has a missing"),
        ("a", b"", "no data"),
        ("a.gz", gzip.compress(TEXT, mtime=0)[:-9], "cannot be read"),
        ("a.npz", TEXT, "cannot be read as an .npz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named(write, name, content, message):
    with pytest.raises(ValueError, match=message):
        load(write(name, content))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X, "y": np.array([{}, {}])}, "allow_pickle=False"),
        ({"X": X, "y": [1]}, "2 rows, but y"),
        ({"X": X, "y": [1, np.nan]}, "row 2 has a missing or infinite target"),
        ({"X": X[0]}, "must be a matrix"),
        ({"rows": X}, r"holds \['rows'\]"),
        ({"data": [1], "indices": [9], "indptr": [0, 1], "shape": [1, 2]}, "indices must be"),
        ({"data": [1], "indices": [0], "indptr": [0, 1], "shape": [1, 1], "format": b"csc"}, "CSR"),
    ],
)
def test_a_wrong_archive_is_refused(write, arrays, message):
    with pytest.raises(ValueError, match=message):
        load(write("a.npz", **arrays))


def test_column_options_are_only_for_tables(write):
    with pytest.raises(ValueError, match="no named columns"):
        load(write("a.npz", X=X), columns=Columns("kind"))


@pytest.mark.parametrize("labels", ["cat\r\nbig dog\r\n", 'label\n"cat"\nbig dog', ["cat", "big dog"]])
@pytest.mark.parametrize("kind", ["f4", "i1"])
def test_npy_rows_are_mapped_as_they_are(tmp_path, labels, kind):
    np.save(tmp_path / "rows.npy", X.astype(kind))
    path = tmp_path / ("labels.txt" if isinstance(labels, str) else "labels.npy")
    path.write_bytes(labels.encode()) if isinstance(labels, str) else np.save(path, labels)
    data = load(tmp_path / "rows.npy", tmp_path / "rows.npy", Columns(str(path), test_labels=str(path)))
    assert isinstance(data.X, np.memmap) and data.X.dtype == kind
    assert data.y.tolist() == data.y_test.tolist() == ["cat", "big dog"]


@pytest.mark.parametrize(("labels", "message"), [(b"1\n", "1 lines"), (b"1\n2\n1\n", "3 lines"), (b"NA\n2", "line 1")])
def test_labels_must_match_the_rows(write, tmp_path, labels, message):
    np.save(tmp_path / "rows.npy", X)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "rows.npy", columns=Columns(str(write("labels", labels))))
