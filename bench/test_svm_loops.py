"""The SVM's hot loops and the classic interface, each beside its NumPy reference."""

import numpy as np
import pytest
from sklearn.datasets import make_classification

from fastevo import SVM
from fastevo._native.threads import usable_threads
from fastevo.reference import svm as reference
from fastevo.svm import SVC
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix

SPEC = KernelSpec("rbf", 0.05)
TABLE = "SVM hot loops against NumPy"
pytestmark = [pytest.mark.parametrize("contender", ["fastevo", "numpy"]), pytest.mark.parametrize("rows", [300, 5000])]


def data(rows):
    X, y = make_classification(rows, 20, n_informative=8, random_state=0)
    return X / X.std(axis=0), 2 * y - 1


def test_kernel_matrix(measure, contender, rows):
    X, _ = data(rows)
    runs = {
        "fastevo": lambda: kernel_values(KernelMatrix(SPEC, X), usable_threads(None))[:, :rows],
        "numpy": lambda: reference.kernel_matrix(X, X, *SPEC),
    }
    values = measure(TABLE, f"kernel matrix, {rows} rows", contender, runs[contender])
    np.testing.assert_allclose(values[7], np.exp(-SPEC.gamma * ((X - X[7]) ** 2).sum(axis=1)))


def test_kernel_product(measure, contender, rows):
    X, y = data(rows)
    model = SVC(gamma=SPEC.gamma).fit(X, y)
    runs = {
        "fastevo": lambda: model.decision_function(X),
        "numpy": lambda: (
            reference.kernel_product(X, model.support_vectors_, model.dual_coef_[0], *SPEC) + model.intercept_
        ),
    }
    values = measure(TABLE, f"kernel product, {rows} rows", contender, runs[contender])
    np.testing.assert_allclose(values, model.to_sklearn().decision_function(X), atol=1e-3)


def assert_optimal(K, y, alpha, tol):
    assert reference.kkt_gap(y - K @ alpha, alpha, np.minimum(10 * y, 0), np.maximum(10 * y, 0)) <= tol


def test_smo_on_a_stored_kernel(measure, contender, rows):
    X, y = data(rows)
    K = reference.kernel_matrix(X, X, *SPEC)

    def ours():
        model, alpha = SVC(C=10, kernel="precomputed").fit(K, y), np.zeros(rows)
        alpha[model.support_] = model.dual_coef_[0]
        return alpha

    run = ours if contender == "fastevo" else lambda: reference.smo(K, y, 10, 1e-3)[0]
    assert_optimal(K, y, measure(TABLE, f"SMO, {rows} rows", contender, run), 1e-3)


def test_classic_train(measure, contender, rows):
    X, y = data(rows)

    def ours():
        svm = SVM(sigma=np.sqrt(0.5 / SPEC.gamma))
        svm.train(X, y)
        return svm.alphas * y

    run = (
        ours if contender == "fastevo" else lambda: reference.smo(reference.kernel_matrix(X, X, *SPEC), y, 10, 1e-4)[0]
    )
    assert_optimal(
        reference.kernel_matrix(X, X, *SPEC), y, measure(TABLE, f"SVM.train, {rows} rows", contender, run), 1e-4
    )
