"""Each method of the linear solver, against optima that were found without it."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from scipy.optimize import linprog
from sklearn.datasets import make_classification

import fastevo.svm
from fastevo.reference.linear import objective
from fastevo.svm import LinearSVC, LinearSVR
from fastevo.svm.linear import direction, solver

pytestmark = pytest.mark.filterwarnings("error")

MODELS = {
    "squared hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "l1": ("LinearSVC", {"penalty": "l1"}),
    "joint": ("LinearSVC", {"multi_class": "crammer_singer"}),
    "absolute error": ("LinearSVR", {}),
    "tube": ("LinearSVR", {"epsilon": 0.3}),
    "squared tube": ("LinearSVR", {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}),
}
SHAPES = {"tall": (200, 8, 1.0), "wide": (40, 300, 1.0), "sparse": (150, 400, 0.03)}
each_model = pytest.mark.parametrize("kind", MODELS)


def data(kind, rows, features, density=1.0, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density) / (features * density) ** 0.5
    outputs = X @ rng.normal(size=(features, classes)) + 0.5 * rng.normal(size=(rows, classes))
    y = outputs.argmax(axis=1) if MODELS[kind][0] == "LinearSVC" else outputs[:, 0] + 1
    return sp.csr_matrix(X) if density < 1 else X, y


def build(kind, library=fastevo.svm, **parameters):
    name, fixed = MODELS[kind]
    return getattr(library, name)(**fixed, **parameters)


def optimum(kind, X, y, weights=None, **parameters):
    with warnings.catch_warnings(action="ignore"):
        peer = build(kind, sklearn.svm, tol=1e-9, max_iter=20_000, random_state=0, **parameters).fit(X, y, weights)
    return objective(peer, X, y, weights)


@each_model
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("classes", [2, 5])
def test_the_objective_is_scikit_learns_with_any_weights(kind, shape, classes):
    X, y = data(kind, *SHAPES[shape], classes)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    parameters = {"C": 0.7, "intercept_scaling": 2.0, "fit_intercept": classes == 5 or shape == "tall"}
    if MODELS[kind][0] == "LinearSVC" and kind != "joint":
        parameters["class_weight"] = {0: 2.5}
    # scikit-learn's joint solver pairs uneven weights with the wrong rows, unless the rows are sorted by class.
    order = np.argsort(y, kind="stable")
    best = optimum(kind, X[order], y[order], weights[order], **parameters)
    assert objective(build(kind, **parameters).fit(X, y, weights), X, y, weights) == pytest.approx(best, rel=2e-6)


@each_model
@pytest.mark.parametrize("shape", SHAPES)
def test_the_gap_bounds_the_error_of_a_fit_that_is_cut_short(kind, shape):
    X, y = data(kind, *SHAPES[shape])
    best = optimum(kind, X, y)
    for max_iter in (0, 2, 3, 6):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = build(kind, max_iter=max_iter).fit(X, y)
        assert objective(model, X, y) * (1 - model.duality_gap_) <= best * (1 + 1e-12)
        assert caught or model.duality_gap_ <= model.tol
        assert model.n_iter_ <= max_iter


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "l1"])
@pytest.mark.parametrize("side", [20, 200], ids=["conjugate gradients", "row products"])
def test_newton_needs_no_hessian_of_the_features(kind, side, monkeypatch):
    monkeypatch.setattr(direction, "_SIDE_ALWAYS_STORED", side)
    monkeypatch.setattr(solver, "_MOST_PASSES", 2)
    X, y = data(kind, *SHAPES["sparse"])
    model = build(kind, C=30).fit(X, y)
    assert objective(model, X, y) <= optimum(kind, X, y, C=30) * (1 + 2e-6)
    assert kind == "joint" or model.fit_report_.seconds["Newton steps"] > 0


@each_model
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(2))
def test_unscaled_and_collinear_features_converge(kind, shape, seed):
    X, y = data(kind, *SHAPES[shape], seed=seed)
    X = X.toarray() if sp.issparse(X) else X + 3
    X = np.column_stack([X, X[:, :2], np.zeros(len(y))])
    X *= 10.0 ** np.random.default_rng(seed).uniform(-2, 4, X.shape[1])
    model = build(kind).fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        peer = build(kind, sklearn.svm, max_iter=100, random_state=0)
        assert kind == "joint" or objective(model, X, y) <= objective(peer.fit(X, y), X, y) * (1 + 1e-6)
    assert model.duality_gap_ <= model.tol


def test_a_huge_cost_gives_least_absolute_deviations():
    X, y = data("absolute error", 300, 5)
    X = X * [1, 1e2, 1e4, 1e6, 1] + [0, 0, 0, 0, 1e3]
    rows = np.column_stack([X, np.ones(len(y))])
    least = -linprog(-y, A_eq=(rows / rows.std(axis=0).clip(1)).T, b_eq=np.zeros(6), bounds=(-1, 1)).fun
    model = LinearSVR(C=1e4, intercept_scaling=1e3).fit(X, y)
    assert np.abs(model.predict(X) - y).sum() == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("kind", ["squared hinge", "hinge", "l1", "tube"])
def test_many_rows_give_one_model_on_any_number_of_threads(kind):
    X, y = data(kind, 90_000, 12, classes=2)
    one, several = (build(kind, C=0.01, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert several.fit_report_.threads > 1
    np.testing.assert_array_equal(one.coef_, several.coef_)
    with warnings.catch_warnings(action="ignore"):
        assert objective(one, X, y) <= objective(build(kind, sklearn.svm, C=0.01).fit(X, y), X, y) * (1 + 1e-6)


def test_many_classes_of_sparse_rows_give_one_model_on_any_number_of_threads():
    X, y = data("hinge", 1500, 3000, 0.01, classes=19)
    one, several = (LinearSVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.coef_, several.coef_)
    np.testing.assert_allclose(one.coef_, sklearn.svm.LinearSVC(tol=1e-8).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_float32_rows_are_solved_in_float64(shape):
    X, y = data("squared hinge", *SHAPES[shape])
    narrow = X.astype(np.float32)
    model = LinearSVC(tol=1e-10).fit(narrow, y)
    np.testing.assert_allclose(model.coef_, LinearSVC(tol=1e-10).fit(narrow.astype(float), y).coef_, atol=1e-6)


def test_the_l1_penalty_selects_scikit_learns_features():
    X, y = make_classification(200, 50, random_state=0)
    ours, theirs = (library.LinearSVC("l1", C=0.03, tol=1e-8).fit(X, y) for library in (fastevo.svm, sklearn.svm))
    assert 0 < np.count_nonzero(ours.coef_) < 25
    np.testing.assert_array_equal(ours.coef_ != 0, theirs.coef_ != 0)


@each_model
def test_rows_of_zeros_and_repeated_rows_are_solved(kind):
    X, y = data(kind, 30, 60)
    X[:5], X[5:10] = 0, X[10:15]
    model = build(kind, fit_intercept=False).fit(X, y)
    assert model.duality_gap_ <= 1e-5
    assert not build(kind, fit_intercept=False).fit(0 * X, y).coef_.any()


@each_model
def test_overflow_is_an_error(kind):
    X, y = data(kind, 30, 4)
    with pytest.raises(ValueError, match="overflows"):
        build(kind).fit(X * 1e200, y)
