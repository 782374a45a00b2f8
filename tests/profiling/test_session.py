import json

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import load_wine, make_classification
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from fastevo import svm
from fastevo.datasets.dataset import Dataset, stratified_order
from fastevo.profiling import profile
from fastevo.profiling.checks import check_data
from fastevo.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, OneClassSVM

X, y = make_classification(1000, random_state=0)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_profile_is_of_the_model_that_scikit_learn_fits(storage):
    rows, labels = load_wine(return_X_y=True)
    test = (storage(rows[1::2]), labels[1::2])
    result = profile(SVC(C=3), storage(rows[::2]), labels[::2], test=test, standardize=True)
    scaler = StandardScaler().fit(rows[::2])
    peer = sklearn.svm.SVC(C=3).fit(scaler.transform(rows[::2]), labels[::2])
    assert (result.n_samples, result.n_features, result.n_support) == (89, 13, len(peer.support_))
    assert result.score == peer.score(scaler.transform(rows[1::2]), labels[1::2])
    assert result.model.score(rows[1::2], labels[1::2]) == result.score


@pytest.mark.parametrize(
    "estimator", [SVC(probability=True), NuSVC(), SVR(), OneClassSVM(), LinearSVC(), LinearSVR()], ids=repr
)
def test_an_ample_budget_ends_with_the_whole_fit(estimator):
    result = profile(estimator, X, y, budget=60)
    assert [fit.n_samples for fit in result.learning_curve] == [250, 500, 1000]
    assert result.learning_curve[-1].score is None  # No row is left unseen.
    assert result.forecast is None
    assert result.n_support == profile(estimator, X, y).n_support
    assert result.model.get_params() == estimator.get_params()
    assert json.loads(json.dumps(result.as_dict()))["learning_curve"][0]["n_samples"] == 250


def test_a_short_budget_predicts_the_whole_fit():
    rng = np.random.default_rng(0)
    result = profile(SVC(), rng.normal(size=(300_000, 4)), rng.integers(2, size=300_000), budget=1)
    assert result.n_fitted < result.forecast.n_samples == 300_000
    assert result.forecast.n_support.low < 290_000 < result.forecast.n_support.high  # Noise needs nearly all.
    assert result.forecast.memory_bytes.low > 300_000 * 4 * 8
    assert "Predicted for all 300,000 rows" in str(result)


def test_a_budget_too_short_for_anything_says_so():
    with pytest.raises(ValueError, match="Raise --budget"):
        profile(SVC(), X, y, budget=1e-9)


@pytest.mark.parametrize(
    ("estimator", "target", "options", "message"),
    [
        (SVC(), y + 0.5, {}, "looks like regression"),
        (SVR(), np.array(["a", "b"])[y], {}, "holds text"),
        (SVC(), None, {}, "no target"),
        (SVC(C=-1), y, {}, "'C' parameter"),
        (SVC(kernel="precomputed"), y, {}, "built-in kernel"),
        (SVC(), y, {"budget": 0}, "budget must be"),
        (SVC(), y, {"test": (X[:, :3], y)}, "3 features"),
        (SVC(), y, {"test": (X, y + 5)}, "none of the training"),
    ],
)
def test_mistakes_are_refused_before_the_fit(estimator, target, options, message):
    with pytest.raises(ValueError, match=message):
        profile(estimator, X, target, **options)


def test_test_labels_that_the_training_rows_lack():
    with pytest.raises(ValueError, match="such as -1"):
        profile(SVC(), X, y, test=(X, 2 * y - 1))
    assert "1 test rows have labels, such as 7" in profile(SVC(), X, y, test=(X, np.append(7, y[1:]))).notes[0]


@pytest.mark.parametrize("name", ["SVC", "NuSVR", "LinearSVC"])
def test_without_test_rows_the_scores_are_those_of_cross_validation(name):
    result = profile(getattr(svm, name)(), X, y)
    order = stratified_order(len(y), None if name == "NuSVR" else y, 0)
    folds = [(np.setdiff1d(order, held), held) for held in np.array_split(order, 5)]
    predicted = cross_val_predict(getattr(sklearn.svm, name)(), X, y, cv=folds)
    expected = r2_score(y, predicted) if name == "NuSVR" else np.mean(predicted == y)
    assert result.score is None and result.scores.scores.score == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("kind", [np.float32, np.uint8, bool])
def test_mapped_rows_reach_the_estimator_as_they_are(tmp_path, kind):
    np.save(tmp_path / "rows.npy", np.maximum(X, 0).astype(kind))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert np.shares_memory(check_data(SVC(), Dataset(rows, y)).X, rows)
    assert profile(SVC(), rows, y).n_support == len(SVC().fit(rows.astype(float), y).support_)
