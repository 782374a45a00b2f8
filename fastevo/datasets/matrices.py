"""Files that hold a matrix of numbers: LIBSVM text and .npz."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from fastevo.datasets.dataset import Dataset


def read_matrices(path: Path, test: Path | None) -> Dataset:
    if path.suffix != ".npz":
        return Dataset(*load_svmlight_file(path))
    stored = np.load(path, allow_pickle=False)
    if "X" in stored:
        return Dataset(stored["X"], stored["y"])
    parts = (stored["data"].astype(float), stored["indices"], stored["indptr"])
    return Dataset(sp.csr_matrix(parts, shape=tuple(stored["shape"])), stored["y"])
