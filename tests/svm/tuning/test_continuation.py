"""Every fit along C starts from the last one's gradients, and must still be optimal by a fresh float64 check."""

import numpy as np
import pytest

from fastevo.svm import SVCCV, SVRCV
from tests.svm.oracle import true_gap


def gaps(search, X, y, weights):
    """Each candidate's true KKT gap, from a single fold that trains on all rows."""

    def gap(model, X, y, sample_weight):
        model.class_weight_ = np.ones(4)
        return true_gap(model, X, y, sample_weight)

    rows = np.arange(len(y))
    return (
        search.set_params(cv=[(rows, rows)], scoring=gap, refit=False).fit(X, y, weights).cv_results_["mean_test_score"]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_every_fit_meets_tol(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([40, 300, 900]), rng.choice([3, 40, 500])))
    X /= np.sqrt(X.shape[1])
    y, weights = np.sin(X @ rng.normal(size=X.shape[1])) + rng.normal(0, 0.2, len(X)), rng.uniform(0.5, 2, len(X))
    n_classes, tol = rng.choice([0, 2, 4]), rng.choice([1e-3, 1e-6])
    search = (SVCCV if n_classes else SVRCV)(
        Cs=10 ** rng.uniform(-4, 3, 6),
        gammas=[rng.choice([0.05, 1.0])],
        kernel=rng.choice(["rbf", "rbf", "poly", "linear"]),
        tol=tol,
        cache_size=rng.choice([200, 200, 0.5]),
        max_time=rng.choice([None, None, 600]),
    )
    assert gaps(search, X, y.argsort().argsort() * n_classes // len(y) if n_classes else y, weights).max() <= tol


def test_a_leap_in_C_does_not_magnify_rounding_errors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 5)), np.arange(300) % 2
    assert gaps(SVCCV(Cs=[1e-15, 1e-8, 1.0], gammas=[0.2]), X, y, np.ones(300)).max() <= 1e-3


def test_fit_times_follow_each_candidates_work():
    rng = np.random.default_rng(0)
    times = SVCCV(Cs=[0.01, 0.1, 1], gammas=[0.2]).fit(rng.normal(size=(300, 5)), np.arange(300) % 3).cv_results_
    assert (times["mean_fit_time"] > 0).all() and len(set(times["mean_fit_time"])) == 3


def rare_positives():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    return X, X[:, 0] + 0.3 * rng.normal(size=200) > 0.5


@pytest.mark.parametrize("max_time", [None, 600])
@pytest.mark.parametrize(
    ("Cs", "class_weight"), [([1e-4, 3e-4, 1e-3, 3e-3, 0.01, 1], "balanced"), ([1, 1e20], None), ([1e-3, 1e50], None)]
)
def test_a_score_does_not_depend_on_the_rest_of_the_grid(Cs, class_weight, max_time):
    def scores(Cs):
        search = SVCCV(Cs=Cs, class_weight=class_weight, max_time=max_time).fit(*rare_positives())
        return search.cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(Cs), [scores([C])[0] for C in Cs], atol=0.006)
