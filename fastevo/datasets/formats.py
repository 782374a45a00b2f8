"""Which reader a file is for."""

from pathlib import Path

from fastevo.datasets.dataset import Columns
from fastevo.datasets.matrices import is_numpy
from fastevo.datasets.text_files import suffix

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".arff"}


def check_file(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")


def is_table(path: Path, columns: Columns) -> bool:
    names_columns = columns.target is not None or columns.ignore or columns.header is not None
    return not is_numpy(path) and bool(names_columns or suffix(path) in _TABLE_SUFFIXES)


def refuse_column_options(path: Path, columns: Columns) -> None:
    """For a file that is no table. Only an .npy file has a target to name: the file of its labels."""
    target = None if path.suffix.lower() == ".npy" else columns.target
    if target or columns.ignore or columns.categorical or columns.keep or columns.decimal:
        raise ValueError(f"{path} has no named columns: --target and the like are for tables.")
