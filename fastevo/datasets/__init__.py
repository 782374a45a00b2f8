"""Readers of data files: LIBSVM text, NumPy's arrays, and tables."""

from pathlib import Path

from fastevo.datasets.dataset import Columns, Dataset, Holdout
from fastevo.datasets.encoder import TableEncoder
from fastevo.datasets.formats import check_file, is_table, refuse_column_options
from fastevo.datasets.matrices import read_matrices
from fastevo.datasets.tables import read_tables

__all__ = ["Columns", "Dataset", "Holdout", "TableEncoder", "load"]


def load(
    path: str | Path, test: str | Path | None = None, columns: Columns | None = None, holdout: Holdout | None = None
) -> Dataset:
    """Read a file to fit and, optionally, one to score, with the same features.

    Parameters
    ----------
    path, test : path
        An .npz or .npy file; a text, ARFF or Parquet table, which needs the `tables` extra; or else LIBSVM text.
    columns : Columns, optional
        A table's target, and how to read its other columns.
    holdout : Holdout, optional
        Rows of `path` to score, in place of `test`. A table's fills and categories come from the other rows alone.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "fruit.csv"
    >>> _ = path.write_text("mass;skin;kind\\n1,5;red;apple\\n0,5;green;lime\\n")
    >>> data = load(path, columns=Columns(target="kind"))
    >>> data.features, data.X.tolist(), data.y.tolist()
    (('mass', 'skin=green', 'skin=red'), [[1.5, 0.0, 1.0], [0.5, 1.0, 0.0]], ['apple', 'lime'])
    """
    paths, columns = [Path(name) for name in (path, test) if name is not None], columns or Columns()
    if columns.target is not None:  # A position may be an int, and a file of labels a path.
        columns = columns._replace(target=str(columns.target))
    if test is not None and holdout is not None:
        raise ValueError("Give a test file or a holdout, not both.")
    for file in paths:
        check_file(file)
    tables = {is_table(file, columns) for file in paths}
    if len(tables) > 1:
        raise ValueError(f"Only one of {path} and {test} is a table, so their features cannot be matched.")
    if tables == {True}:
        return read_tables(paths, columns, holdout)
    refuse_column_options(paths[0], columns)
    data = read_matrices(paths, (columns.target, columns.test_labels))
    return data.split(*holdout.split(data.X.shape[0], data.y)) if holdout else data
