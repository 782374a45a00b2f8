"""Readers of data files: LIBSVM text, .npz, and tables."""

from pathlib import Path

from fastevo.datasets.dataset import Columns, Dataset, hold_out
from fastevo.datasets.matrices import read_matrices

__all__ = ["Columns", "Dataset", "hold_out", "load"]


def load(path: str | Path, test: str | Path | None = None, columns: Columns | None = None) -> Dataset:
    """Read a file to fit and, optionally, one to score."""
    return read_matrices(Path(path), Path(test) if test else None)
