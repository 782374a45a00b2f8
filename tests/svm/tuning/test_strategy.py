"""The search without a grid."""

import time

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, make_friedman1, make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from fastevo.svm import SVC, SVCCV, SVR, SVRCV

MOONS = make_moons(300, noise=0.3, random_state=0)
GUIDE = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}


def checkerboard(n_rows):
    X = np.random.default_rng(0).uniform(0, 6, (n_rows, 2))
    return X, X.astype(int).sum(axis=1) % 2


def cancer():
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X), y


@pytest.mark.parametrize("data", [MOONS, checkerboard(500), cancer()])
def test_as_good_as_the_guides_grid(data):
    found, grid = SVCCV().fit(*data), SVCCV(**GUIDE).fit(*data)
    error = np.sqrt(grid.best_score_ * (1 - grid.best_score_) / len(data[1]))
    assert found.best_score_ > grid.best_score_ - 2 * error
    assert found.best_score_ == pytest.approx(cross_val_score(SVC(**found.best_params_), *data).mean())


def test_units_do_not_matter():
    X, y = make_friedman1(200, 5, noise=0.5, random_state=0)
    plain, scaled = SVRCV().fit(X, y), SVRCV().fit(X * 1e4 + 1e6, y * 1e3, sample_weight=np.full(200, 1e-3))
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=0.01)
    assert plain.best_score_ > cross_val_score(SVR(), X, y).mean() + 0.1


@pytest.mark.parametrize("grid", [{"n_candidates": 16}, {"Cs": 5, "gammas": 3}, {"epsilons": 2}, {"gammas": 2}])
@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e9])
@pytest.mark.filterwarnings("error")
def test_the_targets_unit_does_not_matter(grid, unit):
    X, y = load_diabetes(return_X_y=True)
    plain, scaled = SVRCV(**grid).fit(X, y), SVRCV(**grid).fit(X, y * unit)
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=2e-3)
    assert scaled.score(X, y * unit) == pytest.approx(plain.score(X, y), abs=0.01)
    assert plain.best_score_ > 0.3


def test_repeatable_whatever_the_threads():
    before = np.random.get_state()[1].copy()
    first, again, other = (
        SVCCV(n_candidates=16, random_state=seed, n_jobs=n_jobs).fit(*MOONS).cv_results_
        for seed, n_jobs in ((3, 1), (3, 3), (4, 1))
    )
    assert first["params"] == again["params"] != other["params"]
    np.testing.assert_array_equal(first["mean_test_score"], again["mean_test_score"])
    np.testing.assert_array_equal(np.random.get_state()[1], before)


@pytest.mark.parametrize("count", [1, 8, 11])
def test_the_budget_of_candidates_is_exact(count):
    assert len(SVCCV(n_candidates=count).fit(*MOONS).cv_results_["params"]) == count


@pytest.mark.parametrize(
    ("kernel", "names"), [("linear", ["C"]), ("poly", ["C", "gamma"]), ("sigmoid", ["C", "gamma"]), (rbf_kernel, ["C"])]
)
def test_other_kernels(kernel, names):
    search = SVCCV(kernel=kernel, coef0=0.5, n_candidates=16).fit(*cancer())
    assert list(search.best_params_) == names
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("value", [1.0, 0.1])  # The second one's deviation rounds to more than zero.
def test_constant_data(value):
    search = SVRCV(n_candidates=16).fit(np.ones((20, 2)), np.full(20, value))
    assert search.predict([[1, 1]]) == pytest.approx([value])
    assert search.best_estimator_.tol == search.tol


def test_halving_ends_on_all_rows_and_chooses_among_those():
    X, y = checkerboard(9000)
    y[:2] = 2  # a class that a careless subsample would lose
    folds = [(np.arange(8400), np.arange(8400, 9000))]
    search = SVCCV(cv=folds, scoring=lambda model, X, y: -model.shape_fit_[0] + model.n_support_.all(), refit=False)
    results = search.set_params(n_candidates=20).fit(X, y).cv_results_
    assert results["n_resources"].tolist() == [2100] * 12 + [8400] * 8
    np.testing.assert_array_equal(results["mean_test_score"], 1 - results["n_resources"])
    assert search.best_index_ == 12
    assert results["params"][12] == results["params"][0]
    whole = search.set_params(n_candidates=9, halving=False).fit(X, y).cv_results_
    assert set(whole["n_resources"]) == {8400}


def test_a_budget_of_seconds():
    SVCCV(n_candidates=8).fit(*MOONS)
    started = time.perf_counter()
    search = SVCCV(n_candidates=None, max_time=0.5).fit(*MOONS)
    assert 0.5 <= time.perf_counter() - started < 10
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("grid", [{}, {"Cs": [1, 2]}])
def test_too_little_time_still_gives_a_model(grid):
    with pytest.warns(UserWarning, match="max_time"):
        search = SVCCV(max_time=1e-9, **grid).fit(*MOONS)
    assert len(search.cv_results_["params"]) == 1
    assert search.score(*MOONS) > 0.8


@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "tanimoto"])
def test_a_search_under_each_further_kernel_beats_its_defaults_in_any_unit(kernel):
    X, y = load_digits(return_X_y=True)
    X, y = X[:400] * 1e3, y[:400]
    search = SVCCV(kernel=kernel, n_candidates=12, random_state=0).fit(X, y)
    assert search.best_params_.keys() == ({"C"} if kernel == "tanimoto" else {"C", "gamma"})
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, X, y).mean(), abs=0.005)
    assert search.best_score_ >= cross_val_score(SVC(kernel=kernel), X, y).mean() - 0.005
