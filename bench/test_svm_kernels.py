"""The kernels that scikit-learn's SVMs lack, beside computing the matrix first and fitting on that."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel

from bench.svm_cases import Case, split
from bench.svm_peers import CONTENDERS, agree


def tanimoto_kernel(A, B, gamma):
    dots = A @ B.T
    dots = dots.toarray() if sp.issparse(dots) else dots
    norms = [np.asarray((sp.csr_array(X) ** 2).sum(axis=1)) for X in (A, B)]
    return dots / (norms[0][:, None] + norms[1] - dots)


def histograms(_):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    X = rng.gamma(rng.gamma(2, 0.5, 256) * (1 + 0.15 * rng.normal(size=(2, 256)))[y].clip(0.1))
    X /= X.sum(axis=1, keepdims=True)
    return X[:4000], y[:4000], X[4000:]


def digits(_):
    X, y = load_digits(return_X_y=True)
    return X[:1400], y[:1400], X[1400:]


def real(case):
    return lambda request: split(case, request.getfixturevalue("data_folder"))[:3]


KERNELS = {"laplacian": laplacian_kernel, "chi2": chi2_kernel, "tanimoto": tanimoto_kernel}
CASES = {
    "laplacian, spambase": ("SVC", real(Case("spambase", "SVC", {}, standardize=True))),
    "laplacian, histograms": ("SVC", histograms),
    "chi2, histograms": ("SVC", histograms),
    "chi2, digits": ("SVC", digits),
    "tanimoto, nci_morgan": ("SVR", real(Case("nci_morgan", "SVR", {}, sparse=True))),
    "tanimoto, histograms": ("SVC", histograms),
}
answers = {}


@pytest.mark.parametrize("contender", ["scikit-learn", "fastevo"])
@pytest.mark.parametrize("name", CASES)
def test_fit_and_predict(measure, request, name, contender):
    (estimator, read), kernel = CASES[name], name.partition(",")[0]
    X, y, X_test = read(request)
    gamma = CONTENDERS["fastevo"].build(estimator, {"kernel": kernel}).fit(X, y)._gamma
    ours = CONTENDERS["fastevo"].build(estimator, {"kernel": kernel, "gamma": gamma, "C": 10})
    theirs = CONTENDERS["scikit-learn"].build(estimator, {"kernel": "precomputed", "C": 10})

    def precomputed():
        return theirs.fit(KERNELS[kernel](X, X, gamma=gamma), y).predict(KERNELS[kernel](X_test, X, gamma=gamma))

    run = (lambda: ours.fit(X, y).predict(X_test)) if contender == "fastevo" else precomputed
    warm_up = None if contender == "fastevo" else lambda: None
    predicted = measure("Further kernels: fit and predict", name, contender, run, warm_up=warm_up)
    assert agree(estimator, predicted, answers.setdefault(name, predicted))
