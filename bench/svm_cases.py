"""The twenty SVM workloads: how each one's data are read, split and scaled, and what is fitted."""

import gzip
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
BUILT_IN = {"iris": datasets.load_iris, "digits": datasets.load_digits}


class Case(NamedTuple):
    data: str
    estimator: str
    parameters: dict
    standardize: bool = False
    first: int | None = None  # train on these rows, and not on a shuffled 80%
    sparse: bool = False


CASES = {
    "iris": Case("iris", "SVC", {}, True),
    "digits": Case("digits", "SVC", {"C": 10}),
    "spambase": Case("spambase", "SVC", {"C": 10}, True),
    "letter": Case("letter", "SVC", {"C": 10}, True),
    "shuttle": Case("shuttle", "SVC", {"C": 10}, True),
    "credit": Case("credit_default", "SVC", {}, True),
    "a9a": Case("a9a", "SVC", {}, first=32561),
    "a9a-hard": Case("a9a", "SVC", {"C": 100, "gamma": 0.5}, first=32561),
    "w8a-csr": Case("w8a", "SVC", {"C": 16, "gamma": 0.03125}, sparse=True),
    "ijcnn1": Case("ijcnn1", "SVC", {"C": 32, "gamma": 2}),
    "fashion": Case("fashion", "SVC", {"C": 10}, first=20000),
    "pendigits-poly": Case("pendigits", "SVC", {"kernel": "poly", "coef0": 1, "C": 10}, True),
    "spambase-linear": Case("spambase", "SVC", {"kernel": "linear", "C": 10}, True),
    "htru2-nu": Case("htru2", "NuSVC", {"nu": 0.05}, True),
    "california-svr": Case("california", "SVR", {"C": 10}, True),
    "casp-svr": Case("casp", "SVR", {}, True),
    "cpusmall-nusvr": Case("cpusmall", "NuSVR", {}, True),
    "shuttle-oneclass": Case("shuttle", "OneClassSVM", {"nu": 0.05}, True),
    "sms-csr": Case("sms_spam", "SVC", {"C": 10}, sparse=True),
    "news20-csr": Case("news20", "SVC", {"kernel": "linear"}, first=11314, sparse=True),
}


def _read_fashion(kind, header):
    files = (FASHION_FOLDER / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
    return np.concatenate([np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files])


def read(name, folder):
    if name in BUILT_IN:
        return BUILT_IN[name](return_X_y=True)
    if name == "fashion":
        return _read_fashion("images-idx3", 16).reshape(-1, 784) / 255, _read_fashion("labels-idx1", 8)
    stored = np.load(Path(folder) / f"{name}.npz")
    if "X" in stored:
        return stored["X"].astype(float), stored["y"]
    parts = (
        stored["data"].astype(float),
        stored["indices"].astype(np.int32),
        stored["indptr"].astype(np.int32),
    )
    return sp.csr_matrix(parts, shape=tuple(stored["shape"])), stored["y"]


def split(case, folder):
    """Training rows, their targets, up to 10,000 test rows, and theirs."""
    X, y = read(case.data, folder)
    if case.sparse != sp.issparse(X):
        X = sp.csr_matrix(X) if case.sparse else X.toarray()
    order = np.arange(len(y)) if case.first else np.random.default_rng(0).permutation(len(y))
    train, test = np.split(order, [case.first or int(0.8 * len(y))])
    X, X_test, y, y_test = X[train], X[test[:10000]], y[train], y[test[:10000]]
    if case.standardize:
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if case.estimator.endswith("SVR"):
        y, y_test = ((part.astype(float) - y.mean(dtype=float)) / y.std(dtype=float) for part in (y, y_test))
    return X, y, X_test, y_test


@lru_cache(maxsize=1)
def load(name, folder):
    return split(CASES[name], folder)
