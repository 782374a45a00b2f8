import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastevo.svm import SVCCV, LinearSVCCV, LinearSVRCV

X, y = make_classification(150, 8, n_informative=4, n_classes=3, flip_y=0.05, random_state=0)
CS = [1.0, 0.01, 0.1]


def fold_scores(search, name="score"):
    return [search.cv_results_[f"split{fold}_test_{name}"] for fold in range(3)]


def margin(model, X, y):
    return model.decision_function(X)[np.arange(len(y)), y].mean()


@pytest.mark.parametrize(
    "settings", [{"class_weight": "balanced"}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_a_path_over_c_scores_as_scikit_learns_grid(settings, form):
    options = {"cv": 3, "scoring": {"accuracy": "accuracy", "margin": margin}, "refit": "accuracy"}
    ours = LinearSVCCV(Cs=CS, tol=1e-8, **settings, **options).fit(form(X), y)
    theirs = GridSearchCV(sklearn.svm.LinearSVC(tol=1e-7, max_iter=10**6, **settings), {"C": CS}, **options).fit(X, y)
    for name in options["scoring"]:
        np.testing.assert_allclose(fold_scores(ours, name), fold_scores(theirs, name), atol=1e-3)
    np.testing.assert_allclose(ours.coef_, theirs.best_estimator_.coef_, atol=1e-3)


def test_a_weighted_regression_grid_scores_as_scikit_learns():
    rows, values = make_regression(90, 5, noise=20, random_state=0)
    weights, loss = np.random.default_rng(0).integers(0, 3, 90), "squared_epsilon_insensitive"
    ours = LinearSVRCV(Cs=CS, epsilons=[0, 30], cv=3, loss=loss).fit(rows, values, weights)
    peer = GridSearchCV(sklearn.svm.LinearSVR(loss=loss, tol=1e-9), {"C": CS, "epsilon": [0, 30]}, cv=3)
    np.testing.assert_allclose(fold_scores(ours), fold_scores(peer.fit(rows, values, sample_weight=weights)), atol=1e-5)


def test_a_fold_may_lack_a_class():
    order = np.argsort(y, kind="stable")
    ours = LinearSVCCV(Cs=CS, cv=KFold(3)).fit(X[order], y[order])
    theirs = GridSearchCV(sklearn.svm.LinearSVC(), {"C": CS}, cv=KFold(3)).fit(X[order], y[order])
    np.testing.assert_allclose(fold_scores(ours), fold_scores(theirs))


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_the_range_of_c_follows_the_datas_unit(penalty):
    plain, scaled = (LinearSVCCV(penalty=penalty, fit_intercept=False, cv=3).fit(X * unit, y) for unit in (1, 1024))
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=0.01)


def test_shortfalls_and_impossible_requests_are_named():
    with pytest.warns(ConvergenceWarning, match="ended before they reached tol"):
        LinearSVCCV(Cs=CS, max_iter=1, refit=False).fit(X, y)
    with pytest.warns(UserWarning, match="max_time"):
        assert len(LinearSVCCV(Cs=CS, max_time=1e-9).fit(X, y).cv_results_["params"]) == 1
    with pytest.raises(ValueError, match="a linear SVM does not give"):
        LinearSVCCV(scoring="neg_log_loss").fit(X, y)
    with pytest.raises(ValueError, match="'C' parameter"):
        LinearSVCCV(Cs=[np.inf]).fit(X, y)


@pytest.mark.parametrize("cls", [SVCCV, LinearSVCCV])
def test_a_stored_search_gets_new_parameters_and_refuses_unknown_fields(cls):
    search = cls(Cs=CS, cv=3).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    state, restored = search.__getstate__(), cls.__new__(cls)
    del state["settings"]["halving"]
    restored.__setstate__(state)
    assert restored.get_params() == search.get_params()
    state["fitted"]["scores"] = state["fitted"].pop("results")
    with pytest.raises(ValueError, match="lacks the field 'results'"):
        restored.__setstate__(state)


def _expected_failures(_):
    reason = "repeated rows fall into other folds than weighted ones"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [LinearSVCCV(Cs=[1, 10], cv=2, n_jobs=1), LinearSVRCV(n_candidates=2, cv=2, n_jobs=1)],
    expected_failed_checks=_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
