"""Readers of data files: LIBSVM text, .npz, and tables."""

from pathlib import Path

from fastevo.datasets.dataset import Columns, Dataset, hold_out
from fastevo.datasets.encoder import TableEncoder
from fastevo.datasets.matrices import read_matrices
from fastevo.datasets.tables import read_tables

__all__ = ["Columns", "Dataset", "TableEncoder", "hold_out", "load"]

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet"}


def _is_table(path: Path, columns: Columns) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    return ".npz" not in suffixes and (columns.target is not None or bool(suffixes & _TABLE_SUFFIXES))


def load(path: str | Path, test: str | Path | None = None, columns: Columns | None = None) -> Dataset:
    """Read a file to fit and, optionally, one to score, with the same features.

    Parameters
    ----------
    path, test : path
        An .npz file; a CSV, TSV or Parquet table, which needs the `tables` extra; or else LIBSVM text.
    columns : Columns, optional
        A table's target, and how to read its other columns.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "fruit.csv"
    >>> _ = path.write_text("mass;skin;kind\\n1,5;red;apple\\n0,5;green;lime\\n")
    >>> data = load(path, columns=Columns(target="kind"))
    >>> data.features, data.X.tolist(), data.y.tolist()
    (('mass', 'skin=green', 'skin=red'), [[1.5, 0.0, 1.0], [0.5, 1.0, 0.0]], ['apple', 'lime'])
    """
    paths, columns = [Path(name) for name in (path, test) if name is not None], columns or Columns()
    for file in paths:
        if not file.is_file():
            raise FileNotFoundError(f"{file} is not a file." if file.exists() else f"{file} does not exist.")
    tables = {_is_table(file, columns) for file in paths}
    if len(tables) > 1:
        raise ValueError(f"Only one of {path} and {test} is a table, so their features cannot be matched.")
    if tables == {True}:
        return read_tables(paths, columns)
    if any(columns._replace(unlabelled=False)):
        raise ValueError(f"{path} has no named columns: --target and the like are for CSV, TSV and Parquet.")
    return read_matrices(paths)
