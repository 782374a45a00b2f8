"""A given grid against `GridSearchCV`, and the estimators' interface."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import sklearn.svm
from sklearn import config_context
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastevo.svm import SVC, SVCCV, SVR, SVRCV
from fastevo.svm.tuning import study

GRID = {"C": [10.0, 0.1, 1.0, 300.0], "gamma": [0.02, 0.4]}
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.1, 3, 150)
BOOTSTRAP = [(RANDOM.integers(0, 100, 120), np.arange(100, 150)) for _ in range(2)]


def classes(n_classes=3, n_features=6):
    return make_classification(150, n_features, n_informative=4, n_classes=n_classes, flip_y=0.05, random_state=0)


def values():
    X, y = make_friedman1(150, 5, noise=0.5, random_state=0)
    return 4 * X, y / 5


def compare(X, y, grid=GRID, fit=None, search=None, **settings):
    """Fit ours and scikit-learn's at a tight tolerance, and check that the tables agree."""
    regression, search = y.dtype.kind == "f", {"cv": 3} | (search or {})
    ours = (SVRCV if regression else SVCCV)(
        **{f"{name}s": axis for name, axis in grid.items()}, **search, **settings, tol=1e-6
    ).fit(X, y, **fit or {})
    model = (sklearn.svm.SVR if regression else sklearn.svm.SVC)(**settings, tol=1e-6)
    theirs = GridSearchCV(model, grid, **search).fit(X, y, **fit or {})
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key.startswith("param"):
            assert list(ours.cv_results_[key]) == list(expected)
        elif "_test_" in key:
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=3e-4, err_msg=key)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=3e-4)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=3e-4)
    return ours


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_classes_agree(kernel, n_classes):
    compare(*classes(n_classes), GRID | {"C": [1.0, 0.1, 5.0]}, kernel=kernel, coef0=1.0, degree=2)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_regression_agrees(kernel):
    X, y = values()
    compare(X + 3, y, {"C": [0.1, 3.0], "gamma": [0.05, 0.3], "epsilon": [0.3, 0.02]}, kernel=kernel)


@pytest.mark.parametrize("data", [classes, values])
def test_weights_reach_fits_and_scores(data):
    compare(*data(), fit={"sample_weight": WEIGHTS})


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_scale_and_class_weights_come_from_the_training_fold():
    X, y = classes()
    order = np.argsort(y + RANDOM.uniform(0, 3, 150))
    X, y = X[order], y[order]
    X[:30] *= 6
    search = {"cv": KFold(3), "scoring": "balanced_accuracy"}
    compare(X, y, {"C": [1, 10], "gamma": ["scale", "auto", 0.1]}, search=search, class_weight="balanced")


def test_text_labels_with_their_class_weights():
    X, y = classes()
    compare(X, np.array(["b", "c", "a"])[y], class_weight={"a": 4.0}, search={"scoring": "f1_macro"})


@pytest.mark.parametrize("cv", [ShuffleSplit(2, train_size=0.4, test_size=0.3, random_state=0), BOOTSTRAP])
def test_folds_that_leave_out_or_repeat_rows(cv):
    compare(*values(), {"C": [1, 10], "gamma": ["scale"]}, search={"cv": cv})


def test_groups():
    compare(*classes(), fit={"groups": np.arange(150) // 9}, search={"cv": GroupKFold(4)})


def test_groups_are_routed_from_an_outer_loop():
    (X, y), groups = classes(), np.arange(150) // 9
    with config_context(enable_metadata_routing=True):
        search = SVCCV(Cs=[1], cv=GroupKFold(2)).set_fit_request(groups=True)
        assert cross_validate(search, X, y, cv=2, params={"groups": groups})["test_score"].min() > 0.5


def test_a_class_missing_from_a_training_fold():
    compare(*load_iris(return_X_y=True), search={"cv": KFold(4)})
    compare(*load_iris(return_X_y=True), search={"cv": KFold(3)})


def test_several_scorings():
    scoring = ["roc_auc", "accuracy", "f1"]
    compare(*classes(2), fit={"sample_weight": WEIGHTS}, search={"scoring": scoring, "refit": "roc_auc"})


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_a_scorer_gets_the_folds_model(kernel):
    def scorer(model, X, y):
        assert model.support_.max() < model.shape_fit_[0]
        return model.predict(X[:20]).sum() + model.C + model.intercept_[0] + model.support_.mean()

    X, y = values()
    compare(
        rbf_kernel(X) if kernel == "precomputed" else X, y, {"C": [0.1, 1]}, None, {"scoring": scorer}, kernel=kernel
    )


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_given_kernels(kernel):
    X, y = classes()
    compare(X if callable(kernel) else rbf_kernel(X), y, {"C": [0.5, 20]}, kernel=kernel)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_rows(kernel):
    X, y = classes(n_features=60)
    X[np.abs(X) < 1.5] = 0
    compare(sp.csc_matrix(X), y, {"C": [0.1, 1], "gamma": ["scale", 0.01]}, kernel=kernel)


@pytest.mark.parametrize("scoring", [None, "f1_macro", lambda model, X, y: model.score(X[::2], y[::2])])
@pytest.mark.parametrize(("cache_size", "stored"), [(200, 2), (0.1, 0)])
def test_a_dear_kernel_is_stored_once_if_it_fits(monkeypatch, cache_size, stored, scoring):
    calls, kernel_values = [], study.kernel_values
    monkeypatch.setattr(study, "kernel_values", lambda *arguments: calls.append(1) or kernel_values(*arguments))
    X, y = classes()
    X = X @ np.random.default_rng(0).normal(size=(6, 400)) / 20
    compare(X, y, search={"scoring": scoring, "n_jobs": 1}, cache_size=cache_size)
    assert len(calls) == stored


def test_probabilities_are_those_of_a_plain_fit():
    X, y = classes()
    options = {"scoring": "neg_log_loss", "cv": 3}
    ours = SVCCV(Cs=[0.3, 3], probability=True, class_weight="balanced", **options).fit(X, y)
    theirs = GridSearchCV(SVC(probability=True, class_weight="balanced"), {"C": [0.3, 3]}, **options).fit(X, y)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=2e-3)
    np.testing.assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    assert not hasattr(SVCCV(), "predict_proba")


def test_more_values_of_C_than_one_pass_scores_and_a_hard_margin():
    X, y = load_iris(return_X_y=True)
    ours = SVCCV(Cs=[*np.geomspace(0.5, 1e6, 34), np.inf], gammas=[1]).fit(X, y).cv_results_
    theirs = GridSearchCV(SVC(gamma=1), {"C": ours["param_C"].tolist()}).fit(X, y).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_a_count_takes_values_from_the_data():
    X, y = classes()
    small, large = (SVCCV(Cs=3, gammas=2).fit(X * unit, y).cv_results_ for unit in (1, 1024))
    assert len(small["params"]) == 6
    np.testing.assert_allclose(small["param_gamma"], large["param_gamma"] * 1024**2)


def test_a_grid_of_lists_takes_nothing_from_a_small_target():
    X, y = values()
    search = SVRCV(Cs=[0.01], gammas=[0.1]).fit(X, y / 100)
    assert search.best_estimator_.get_params() == SVR(C=0.01, gamma=0.1).get_params()


def test_scorings_that_do_not_suit_the_target():
    with pytest.raises(ValueError, match="for classes"):
        SVRCV(scoring="roc_auc").fit(*values())
    X, y = classes(2)
    with pytest.raises(ValueError, match="score by 'roc_auc'"):
        SVCCV(scoring="average_precision").fit(X, np.where(y, "yes", "no"))
    compare(X, y > 0, search={"scoring": "f1"})


def test_rows_without_weight_do_not_count_towards_scale():
    (X, y), weights = values(), np.arange(150) >= 10
    X[:10] *= 100
    train, test = np.arange(100), np.arange(100, 150)
    search = SVRCV(gammas=["scale"], cv=[(train, test)], tol=1e-6).fit(X, y, weights)
    expected = sklearn.svm.SVR(tol=1e-6).fit(X[10:100], y[10:100]).score(X[test], y[test])
    assert search.best_score_ == pytest.approx(expected, abs=1e-4)


def test_data_frames():
    X, y = classes()
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(150)[::-1])
    search = SVCCV(Cs=[1, 10]).fit(frame, pd.Series(y, index=frame.index))
    assert search.feature_names_in_.tolist() == list("abcdef")
    assert search.best_score_ == SVCCV(Cs=[1, 10]).fit(X, y).best_score_
    with pytest.raises(ValueError, match="feature names"):
        search.predict(frame[list("fedcba")])


def test_a_pickle_names_only_public_classes():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    (X, y), found = classes(), set()
    search = SVCCV(n_candidates=8, scoring="f1_macro").fit(X, y)
    loaded = Recorder(io.BytesIO(pickle.dumps(search))).load()
    assert {name for name in found if not name.startswith("numpy")} == {"fastevo.svm.SVCCV", "fastevo.svm.SVC"}
    assert (loaded.best_params_, loaded.score(X, y)) == (search.best_params_, search.score(X, y))
    with pytest.raises(ValueError, match="Upgrade"):
        SVCCV().__setstate__(search.__getstate__() | {"_format": 99})


def test_without_refit_no_old_model_stays():
    search = SVCCV(Cs=[1]).fit(*classes()).set_params(refit=False).fit(*classes(2))
    assert search.best_params_ == {"C": 1}
    assert not hasattr(search, "best_estimator_")
    assert not hasattr(search, "predict")
    with pytest.raises(NotFittedError):
        SVCCV().predict([[0]])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"Cs": [1, -1]}, "'C' parameter"),
        ({"Cs": []}, "Cs must be a list"),
        ({"Cs": 0.5}, "Cs must be a list"),
        ({"gammas": "scale"}, "gammas must be a list"),
        ({"gammas": [np.nan]}, "'gamma' parameter"),
        ({"gammas": 3, "kernel": "linear"}, "no gamma"),
        ({"n_candidates": 0}, "n_candidates"),
        ({"n_candidates": None}, "with a max_time"),
        ({"max_time": -1}, "max_time"),
        ({"halving": "no"}, "halving"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": "neg_log_loss"}, "probability=True"),
        ({"scoring": ["accuracy", "roc_auc_ovr"], "refit": "accuracy"}, "'roc_auc_ovr' needs probabilities"),
        ({"scoring": "recall"}, "0, 1, 2: score by 'recall_macro'"),
        ({"scoring": []}, "list of names"),
        ({"scoring": ["f1_macro", "accuracy"]}, "refit"),
        ({"scoring": lambda model, X, y: {"a": 1}}, "one number"),
        ({"scoring": lambda model, X, y: np.nan}, "No candidate has a score"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [([0], [1])]}, "Fold 0 .* classes"),
        ({"cv": [(range(100), [500])]}, "Fold 0 .* out of bounds"),
        ({"cv": [(range(100), [])]}, "Fold 0 .* rows to test"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(parameters, message):
    X, y = classes()
    search = SVCCV(Cs=[1]).fit(X, y)
    best = search.best_estimator_
    with pytest.raises(ValueError, match=message):
        search.set_params(**{"Cs": None} | parameters).fit(X[:, :3], y)
    assert (search.best_estimator_, search.n_features_in_) == (best, 6)


def test_shortfalls_warn_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        SVCCV(Cs=[1, 10], max_iter=3, refit=False).fit(*classes())
    assert [(each.category, each.filename) for each in caught] == [(ConvergenceWarning, __file__)]
    assert "10 of 10 fits" in str(caught[0].message)


def test_a_kernel_that_overflows_ranks_last():
    with pytest.warns(FitFailedWarning, match="10 of 15 fits"):
        search = SVCCV(gammas=[1e200, 1e305, 0.1], kernel="poly").fit(*classes())
    assert search.cv_results_["rank_test_score"].tolist() == [2, 2, 1]


def test_a_scorer_without_weights_warns():
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        SVRCV(Cs=[1], scoring="neg_max_error").fit(*values(), sample_weight=WEIGHTS)


def _expected_failures(_):
    reason = 'As for SVC and SVR, gamma="scale" counts a row once, whatever its weight.'
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [SVCCV(Cs=[1, 10], cv=2, n_jobs=1), SVRCV(n_candidates=2, cv=2, n_jobs=1)],
    expected_failed_checks=_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
