import pickle
import sys
import warnings

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import fastevo.classic.svm
from fastevo import SVM
from fastevo.reference.svm import kernel_matrix, kkt_gap, smo
from tests.svm.oracle import true_gap

KERNELS = {"gauss": {"kernel": "rbf", "gamma": 1 / 200}, "poly": {"kernel": "poly", "gamma": 1, "coef0": 1}}


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], np.where(y[order] > 4, 1, -1)
    return X[:1437], y[:1437], X[1437:], y[1437:]


def objective(alpha, K):
    return np.abs(alpha).sum() - alpha @ K @ alpha / 2


@pytest.mark.parametrize("kernel_type", KERNELS)
def test_digits_converge_in_five_passes_to_scikit_learns_model(digits, kernel_type, capsys):
    X, y, X_test, y_test = digits
    svm, peer = SVM(kernel_type=kernel_type), SVC(C=10, tol=1e-4, **KERNELS[kernel_type]).fit(X, y)
    with warnings.catch_warnings(action="error"):
        svm.train(X, y, max_iter=5)
    K, alpha = kernel_matrix(X, X, *KERNELS[kernel_type].values()), svm.alphas * y
    np.testing.assert_allclose(svm.kernel_values, K, rtol=1e-11, atol=1e-14)
    np.testing.assert_allclose(svm.gs, K @ alpha, atol=1e-10)
    assert kkt_gap(y - K @ alpha, alpha, np.minimum(10 * y, 0), np.maximum(10 * y, 0)) <= 1e-4
    assert objective(alpha, K) == pytest.approx(
        objective(peer.dual_coef_[0], K[np.ix_(peer.support_, peer.support_)]), rel=1e-6
    )
    assert svm.b == pytest.approx(peer.intercept_[0], abs=1e-3)
    np.testing.assert_array_equal(svm.predict(X_test), peer.predict(X_test))
    assert svm.test(X_test, y_test) == peer.score(X_test, y_test)
    assert capsys.readouterr() == (f"Accuracy:{peer.score(X_test, y_test):.4f}\n", "")
    assert (svm.n, svm.m, svm.is_error_modified.sum()) == (1437, 64, np.count_nonzero(alpha))


def test_agrees_with_the_reference_smo_on_duplicate_rows_and_any_labels(digits):
    X, y = np.tile(digits[0][:150], (2, 1)), np.tile(digits[1][:150], 2)
    svm = SVM(sigma=30, epsilon=1e-7)
    svm.train(X, np.where(y > 0, "yes", "no"))
    alpha, bias = smo(svm.kernel_values, y, 10, 1e-7)
    np.testing.assert_allclose(svm.decision_function(X), svm.kernel_values @ alpha + bias, atol=1e-5)
    assert set(pickle.loads(pickle.dumps(svm)).predict(X)) == {"yes", "no"}
    assert b"classic" not in pickle.dumps(svm)


def test_too_few_passes_warn():
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning):
        SVM(C=1e6, sigma=3).train(rng.normal(size=(200, 3)), rng.integers(2, size=200), max_iter=1)


def test_a_terminal_gets_a_progress_bar(digits, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(fastevo.classic.svm, "_SECONDS_BEFORE_PROGRESS", 0)
    SVM().train(*digits[:2])
    assert "gap" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SVM(C=-1), "C must"),
        (lambda: SVM(sigma=0), "sigma must"),
        (lambda: SVM(kernel_type="rbf"), "kernel_type"),
        (lambda: SVM(kernel_type="poly", p=1.5), "p must"),
        (lambda: SVM().train(np.eye(2), [1, -1], max_iter=-1), "max_iter"),
        (lambda: SVM().train(np.eye(3), [1, -1]), "inconsistent numbers of samples"),
        (lambda: SVM().train(np.ones(3), [1, -1, 1]), "2D array"),
        (lambda: SVM().train([[np.nan], [0]], [1, -1]), "NaN"),
        (lambda: SVM().train(np.eye(3), [0, 1, 2]), "two different labels"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_predicting_before_training_is_refused():
    with pytest.raises(NotFittedError):
        SVM().predict([[0]])


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "accuracy"), [(False, 1, 0.25, 0.66925), (True, 1, 0.25, 0.9615), (True, 2, 2, 0.96875)]
)
def test_the_libsvm_guides_accuracies(real_data, scaled, C, gamma, accuracy):
    (X, y), (X_test, y_test) = (
        load_svmlight_file(real_data / "libsvm" / name) for name in ("svmguide1", "svmguide1.t")
    )
    X, X_test = X.toarray(), X_test.toarray()
    if scaled:
        X, X_test = map(MinMaxScaler((-1, 1)).fit(X).transform, (X, X_test))
    svm = SVM(C=C, sigma=np.sqrt(0.5 / gamma))
    svm.train(X, y)
    # In the second setting one row's decision value is 2e-4, and LIBSVM itself gives 96.125% from tol=1e-4 down.
    borderline = np.mean(np.abs(svm.decision_function(X_test)) < 3e-4)
    assert borderline <= 1 / 4000
    assert svm.test(X_test, y_test) == pytest.approx(accuracy, abs=borderline + 1e-9)


@pytest.mark.parametrize("name", ["htru2", "spambase"])
def test_unscaled_data_where_float32_alone_fails(real_data, name):
    data = np.load(real_data / f"{name}.npz")
    X, y, svm = data["X"].astype(float), data["y"], SVM(C=10, sigma=np.sqrt(5))
    with warnings.catch_warnings(action="error"):
        svm.train(X, y)
    assert true_gap(svm._model, X, svm.ys == y.max()) <= 1e-4


def test_setting_the_bias_moves_the_threshold(digits):
    model = SVM()
    model.train(*digits[:2])
    model.b += 100
    assert (model.predict(digits[2]) == 1).all()
    np.testing.assert_allclose(model.gs[:9] + model.b, model.decision_function(digits[0][:9]))
