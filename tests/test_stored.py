"""What users have stored must open in every later release.

The files in stored/ were written by the release that introduced their format: never write them again.
For a new format, add a sample and run `python tests/test_stored.py`, which writes only those that are missing.
"""

import gzip
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from fastevo import CMAES, SVM, minimize
from fastevo.cma import CMAEvolutionStrategy
from fastevo.datasets import TableEncoder
from fastevo.svm import SVC, SVCCV, SVR

STORED = Path(__file__).parent / "stored"
X = (np.arange(72).reshape(24, 3) ** 2 % 23 % 7 - 2).clip(0) / 2
SCORES = X @ [1, -1, 0.5]
LABELS = np.array(["low", "middle", "high"])[np.argsort(np.argsort(SCORES, kind="stable")) // 8]
QUERIES = np.array([[2, 0, 1], [0, 1.5, 0], [0.5, 0.5, 0.5]])
CALL = {"x0": [0, 0], "bounds": [(-3, 3)] * 2, "rng": 0}


def bowl(x):
    """Only single additions and multiplications, which every machine rounds alike."""
    a, b = float(x[0]) - 1, float(x[1]) + 0.5
    return a * a + 4 * (b * b)


def advance(optimiser, points, generations):
    """Tell the points that were asked for, carry on, and return those that are asked for last."""
    for _ in range(generations):
        optimiser.tell(points, [bowl(x) for x in points])
        points = optimiser.ask()
    return points


def between_ask_and_tell(optimiser):
    return optimiser, advance(optimiser, optimiser.ask(), 5)


def classic_svm():
    model = SVM()
    model.train(X, np.where(SCORES > 0.5, 1, -1))
    return model


def checkpoint():
    with tempfile.TemporaryDirectory() as folder:
        minimize(bowl, max_evals=40, checkpoint=Path(folder, "saved"), **CALL)
        return Path(folder, "saved").read_bytes()


PICKLES = {
    "svc-1": lambda: SVC(probability=True, random_state=0).fit(X, LABELS),
    "sparse-svr-1": lambda: SVR().fit(sparse.csr_matrix(X), SCORES),
    "classic-svm-1": classic_svm,
    "svccv-1": lambda: SVCCV(Cs=[1, 10], gammas=[0.1, 1], cv=2).fit(X, LABELS),
    "table-encoder-1": lambda: TableEncoder(["skin", "mass"], {0: ["green", "red"]}),
    "cmaes-1": lambda: between_ask_and_tell(CMAES(**CALL)),
    "cma-strategy-1": lambda: between_ask_and_tell(CMAEvolutionStrategy([0, 0], 0.5, {"seed": 1, "verbose": -9})),
}


def read(name):
    return gzip.decompress((STORED / f"{name}.gz").read_bytes())


def load(name):
    return pickle.loads(read(f"{name}.pickle"))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_svc_with_probability():
    model = load("svc-1")
    assert model.predict(QUERIES).tolist() == ["high", "low", "middle"]
    assert_close(model.decision_function(QUERIES)[0], [2.229771, -0.219507, 0.925016])
    assert_close(model.predict_proba(QUERIES)[2], [0.148938, 0.306395, 0.544667])


def test_sparse_svr():
    assert_close(load("sparse-svr-1").predict(sparse.csr_matrix(QUERIES)), [2.316134, -1.373743, 0.195620])


def test_classic_svm():
    assert_close(load("classic-svm-1").decision_function(QUERIES), [0.846771, -1.468951, -0.620612])


def test_table_encoder():
    assert load("table-encoder-1").transform([["red", 2.5]]).tolist() == [[2.5, 0, 1]]


def test_svccv():
    search = load("svccv-1")
    assert search.best_params_ == {"C": 10, "gamma": 0.1} and search.best_score_ == pytest.approx(19 / 24)
    assert search.predict(QUERIES).tolist() == ["high", "low", "middle"]
    assert_close(search.decision_function(QUERIES)[0], [2.274088, -0.283753, 1.174359])


@pytest.mark.parametrize(
    ("name", "mean", "sigma"),
    [("cmaes-1", [1.038777, -0.520143], 0.241986), ("cma-strategy-1", [0.726655, -0.526635], 0.222898)],
)
def test_an_optimiser_resumes_between_ask_and_tell(name, mean, sigma):
    optimiser, points = load(name)
    advance(optimiser, points, 2)
    assert_close([*optimiser.mean, optimiser.sigma], [*mean, sigma])


def test_a_checkpoint_resumes(tmp_path):
    path, calls = tmp_path / "saved", []
    path.write_bytes(read("minimize-1.checkpoint"))
    result = minimize(lambda x: calls.append(x) or bowl(x), max_evals=55, checkpoint=path, **CALL)
    assert result.nfev == 55 and len(calls) < 20
    assert_close([result.x, result.mean], [[0.966869, -0.517730], [1.010038, -0.492360]])


if __name__ == "__main__":
    makers = {f"{name}.pickle": lambda make=make: pickle.dumps(make(), 4) for name, make in PICKLES.items()}
    for name, make in (makers | {"minimize-1.checkpoint": checkpoint}).items():
        if not (path := STORED / f"{name}.gz").exists():
            path.write_bytes(gzip.compress(make(), mtime=0))
