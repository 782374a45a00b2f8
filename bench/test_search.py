"""Parameter searches: a grid against `GridSearchCV`, CMA-ES against the LIBSVM guide's grid, and halving."""

import time
from functools import lru_cache

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import fastevo.svm
from bench.svm_cases import CASES, load
from bench.svm_peers import CONTENDERS
from fastevo.svm.kernel.matrix import scale_gamma

GRID = "7 x 5 grid, 5 folds"
ROWS = {
    "digits": 1437,
    "spambase": 2500,
    "a9a": 2000,
    "ijcnn1": 4000,
    "letter": 2000,
    "fashion": 800,
    "sms-csr": 2000,
    "california-svr": 1000,
}
GUIDE = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}
SEEDS = range(3)


def sample(name, folder, n_rows):
    X, y, X_test, y_test = load(name, folder)
    return X[:n_rows], y[:n_rows], X_test, y_test


def our_search(name, **parameters):
    return getattr(fastevo.svm, CASES[name].estimator + "CV")(**parameters)


def grid_for(X):
    """C from 1/8 to 512, and gamma from 1/64 to 4 times "scale", both in steps of 4x."""
    return 2.0 ** np.arange(-3, 10, 2), 4.0 ** np.arange(-3, 2) * scale_gamma("rbf", X)


def fold_scores(search):
    return np.array([search.cv_results_[f"split{split}_test_score"] for split in range(5)])


@lru_cache(maxsize=1)
def our_scores(name, folder):
    X, y, _, _ = sample(name, folder, ROWS[name])
    Cs, gammas = grid_for(X)
    return fold_scores(our_search(name, Cs=Cs, gammas=gammas).fit(X, y))


def contender_search(contender, name, Cs, gammas):
    if contender == "fastevo":
        return our_search(name, Cs=Cs, gammas=gammas)
    model = CONTENDERS["fastevo" if contender == "own estimator" else contender].build(CASES[name].estimator, {})
    return GridSearchCV(model, {"C": Cs, "gamma": gammas}, n_jobs=-1)


RACES = [
    *(("against our own estimator", contender) for contender in ("fastevo", "own estimator")),
    *(
        pytest.param("against peers", contender, marks=pytest.mark.full)
        for contender in ("fastevo", "scikit-learn", "intelex float32")
    ),
]


@pytest.mark.parametrize(("race", "contender"), RACES)
@pytest.mark.parametrize("name", ROWS)
def test_grid(measure, record, data_folder, name, race, contender):
    X, y, _, _ = sample(name, data_folder, ROWS[name])
    Cs, gammas = grid_for(X)
    X = X.astype(CONTENDERS[contender].dtype) if contender in CONTENDERS else X
    search, brief = (contender_search(contender, name, Cs[:count], gammas[:count]) for count in (None, 1))
    measure(f"{GRID}, {race}", name, contender, lambda: search.fit(X, y), warm_up=lambda: brief.fit(X, y))
    difference = np.abs(fold_scores(search) - our_scores(name, data_folder))
    record(f"{GRID}: largest difference from our fold scores", name, **{contender: float(difference.max())})
    if difference.mean() > 0.005:
        measure.discard()
        assert contender != "scikit-learn"


def held_out(search, X_test, y_test):
    """Each test row's share of accuracy or R², so that differences have a standard error."""
    predicted = search.predict(X_test)
    return 1.0 * (predicted == y_test) if hasattr(search, "classes_") else 1 - (predicted - y_test) ** 2 / y_test.var()


def run(search, X, y, X_test, y_test):
    started = time.process_time()
    search.fit(X, y)
    return time.process_time() - started, held_out(search, X_test, y_test)


def compare(record, table, name, **contenders):
    """Each contender is a list of runs, and the first is tested against the second."""
    seconds, scores = (
        {key: np.mean([each[k] for each in runs], axis=0) for key, runs in contenders.items()} for k in (0, 1)
    )
    difference = np.subtract(*scores.values())
    error = difference.std() / np.sqrt(len(difference))
    record(table, name, **{key: f"{scores[key].mean():.4f} in {seconds[key]:.1f} CPU s" for key in contenders})
    record(table, name, difference=f"{difference.mean():+.4f} ± {error:.4f}")


@pytest.mark.full
@pytest.mark.parametrize("name", ROWS)
def test_without_a_grid(record, data_folder, name):
    data = sample(name, data_folder, ROWS[name])
    evolved = [run(our_search(name, random_state=seed), *data) for seed in SEEDS]
    compare(
        record,
        "held-out score",
        name,
        **{"40 candidates": evolved, "guide's grid": [run(our_search(name, **GUIDE), *data)]},
    )


@pytest.mark.full
@pytest.mark.parametrize("name", ["ijcnn1", "letter", "shuttle"])
def test_halving(record, data_folder, name):
    data = sample(name, data_folder, 12500)
    runs = {key: [run(our_search(name, halving=on), *data)] for key, on in (("halving", True), ("all rows", False))}
    compare(record, "held-out score, 40 candidates on 12,500 rows", name, **runs)
