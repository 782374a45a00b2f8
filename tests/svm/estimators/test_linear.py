"""`LinearSVC` and `LinearSVR` as scikit-learn's estimators. tests/svm/linear checks their optima."""

import pickle
import tracemalloc

import numpy as np
import pytest
import sklearn.svm
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from fastevo.svm import LinearSVC, LinearSVR, l1_min_c
from fastevo.svm.linear.control import Control

X, y = load_iris(return_X_y=True)
each_class = pytest.mark.parametrize("cls", [LinearSVC, LinearSVR])


@parametrize_with_checks([LinearSVC(), LinearSVR(tol=1e-12)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@each_class
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.filterwarnings("ignore:Liblinear failed")
def test_parameters_and_attributes_are_scikit_learns(cls, fit_intercept):
    check_dataframe_column_names_consistency(cls.__name__, cls())
    peer = getattr(sklearn.svm, cls.__name__)
    assert peer().get_params().items() <= cls().get_params().items()
    ours, theirs = (each(fit_intercept=fit_intercept).fit(X, y) for each in (cls, peer))
    for name, value in vars(theirs).items():
        assert (type(getattr(ours, name)), np.shape(getattr(ours, name))) == (type(value), np.shape(value))


@pytest.mark.parametrize("labels", [y, y == 1], ids=["three classes", "two"])
def test_balanced_classes_count_the_sample_weights(labels):
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    ours, theirs = (
        cls(class_weight="balanced", tol=1e-9).fit(X, labels, weights) for cls in (LinearSVC, sklearn.svm.LinearSVC)
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


@each_class
def test_a_pickle_and_an_export_predict_the_same(cls):
    model = cls(warm_start=True).fit(X, y)
    twin, restored = model.to_sklearn(), pickle.loads(pickle.dumps(model))
    assert type(twin) is getattr(sklearn.svm, cls.__name__)
    np.testing.assert_allclose(twin.predict(X), model.predict(X))
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))
    assert (restored.duality_gap_, repr(restored.fit_report_)) == (model.duality_gap_, repr(model.fit_report_))
    np.testing.assert_allclose(restored.fit(X, y).coef_, model.coef_, atol=1e-2)


@pytest.mark.parametrize("parameters", [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("features", [10, 3000])
def test_a_warm_start_saves_work_and_survives_other_data(parameters, features):
    rows, labels = make_classification(120, features, n_informative=5, n_classes=3, random_state=0)
    model = LinearSVC(warm_start=True, **parameters).fit(rows, labels)
    cold = model.n_iter_
    assert model.fit(rows, labels).n_iter_ < cold
    for other in [(rows, labels[::-1]), (rows[:80], labels[:80]), (rows[:, :5], labels), (rows[:, :5], labels > 0)]:
        fresh = LinearSVC(C=0.5, **parameters).fit(*other)
        np.testing.assert_allclose(model.set_params(C=0.5).fit(*other).coef_, fresh.coef_, atol=2e-2)


def test_max_time_ends_a_fit_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09.*duality gap"):
        model = LinearSVC(max_time=1e-9).fit(X, y)
    assert model.predict(X).shape == y.shape


def test_an_interrupt_stops_every_thread_and_leaves_the_estimator_as_it_was(monkeypatch):
    rows, labels = make_classification(20_000, 20, n_informative=8, n_classes=8, random_state=0)
    calls = []

    def interrupt_once(*_):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Control, "record", interrupt_once)
    model = LinearSVC(loss="hinge", n_jobs=2)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(rows, labels)
    assert len(calls) < 8
    assert caught.value.fit_report.total_seconds > 0
    with pytest.raises(NotFittedError):
        model.predict(rows)


def test_verbose_shows_the_gap(capsys):
    LinearSVC(verbose=1).fit(X, y)
    assert "gap" in capsys.readouterr().err


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_fit_copies_no_rows(loss):
    rows = np.random.default_rng(0).normal(size=(20_000, 100)).astype(np.float32)
    labels = rows[:, 0] + rows[:, 1] ** 2 > 1
    LinearSVC(loss=loss).fit(rows, labels)
    tracemalloc.start()
    LinearSVC(loss=loss).fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * rows.nbytes


def test_l1_min_c_is_where_the_first_weight_appears():
    least = l1_min_c(X, y == 0)
    assert not LinearSVC("l1", C=0.99 * least).fit(X, y == 0).coef_.any()
    assert LinearSVC("l1", C=1.01 * least).fit(X, y == 0).coef_.any()


@pytest.mark.parametrize(
    "model", [LinearSVC(C=np.inf), LinearSVC(loss="log"), LinearSVR(epsilon=-1), LinearSVR(max_iter=-1)], ids=str
)
def test_a_bad_parameter_is_named(model):
    with pytest.raises(ValueError, match=r"The '\w+' parameter of Linear"):
        model.fit(X, y)
