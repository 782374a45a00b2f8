"""The promises of precision: on wide data, where kernel values come from integers, and in small units."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from fastevo.reference.svm import kernel_product
from fastevo.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.svm.oracle import true_gap

pytestmark = pytest.mark.filterwarnings("error")
KINDS = ["embeddings", "dominant feature", "offset", "near duplicates", "two clusters", "collinear", "pixels"]


def wide(kind, n=1300, d=300):
    rng = np.random.default_rng(KINDS.index(kind))
    X = rng.normal(size=(n, d))
    y = X[:, :20].sum(axis=1) + 3 * rng.normal(size=n)
    X = {
        "embeddings": lambda: X.astype(np.float32),
        "dominant feature": lambda: X * np.where(np.arange(d) == 0, 300, 1),
        "offset": lambda: X + 1e7,
        "near duplicates": lambda: X[np.arange(n) % 400] + 1e-6 * X,
        "two clusters": lambda: np.outer(y > 0, np.ones(d)) + 1e-3 * X,
        "collinear": lambda: X[:, :6] @ rng.normal(size=(6, d)) + 1e-3 * X,
        "pixels": lambda: (X * 60 + 100).clip(0, 255).astype(np.uint8),
    }[kind]()
    return X, y / y.std()


def exact_values(model, Z):
    kernel = model.kernel, model._gamma, model.coef0, model.degree
    return kernel_product(Z.astype(float), model.support_vectors_, model.dual_coef_[0], *kernel) + model.intercept_


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "model", [SVC(), SVC(C=10, tol=1e-6), SVC(cache_size=0.5), SVR(), NuSVC(nu=0.8), OneClassSVM(nu=0.2)], ids=str
)
def test_integer_kernel_values_leave_a_float64_gap_within_tol(kind, model):
    X, y = wide(kind)
    y = y if isinstance(model, SVR) else y > 0
    model.fit(X, y)
    assert model.fit_report_.integer_values > 0
    assert model.kkt_gap_ == pytest.approx(true_gap(model, X, y), abs=0.02 * model.tol)
    assert model.kkt_gap_ <= model.tol


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("copies", [50, 1500])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_float32_errors_of_one_sign_among_repeated_rows_leave_the_gap_within_tol(tol, copies, kernel):
    X, y = make_classification(3000, 8, flip_y=0.3, random_state=copies)
    X[:1500] = X[np.arange(1500) // copies]
    model = SVC(C=30, kernel=kernel, coef0=1, tol=tol).fit(X, y)
    assert model.fit_report_.float32_values > 0
    assert true_gap(model, X, y) <= tol


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("model", [SVC(C=10), SVR(), NuSVC(nu=0.9), SVC(probability=True)], ids=str)
def test_with_more_features_than_rows_the_gap_holds_with_or_without_a_check(kind, model):
    X, y = wide(kind, 500, 1100)
    y = y if isinstance(model, SVR) else y > 0
    model.fit(X, y)
    assert model.kkt_gap_ == pytest.approx(true_gap(model, X, y), abs=0.02 * model.tol)
    assert model.kkt_gap_ <= model.tol
    assert kind != "embeddings" or model.fit_report_.float64_values == 0


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_exact_and_values_within_tol_in_any_batch(kind):
    X, y = wide(kind)
    model = SVC(C=10).fit(X, y > 0)
    # Rows on the way from one class to the other come ever closer to the boundary. Others leave the grid.
    first, second = X[model.predict(X)][0].astype(float), X[~model.predict(X)][0].astype(float)
    crossing = []
    for _ in range(24):
        crossing.append((first + second) / 2)
        first, second = (crossing[-1], second) if exact_values(model, crossing[-1][None]) > 0 else (first, crossing[-1])
    Z = np.r_[crossing, X[:200], X[:20] * 50.0, 0 * X[:1]]
    exact = exact_values(model, Z)
    for size in (1, 3, 12, 40, len(Z)):
        np.testing.assert_allclose(model.decision_function(Z[:size]), exact[:size], rtol=0, atol=model.tol / 2)
        np.testing.assert_array_equal(model.predict(Z[:size]), exact[:size] >= 0)


def test_votes_from_integers_are_those_of_float64():
    X, y = wide("embeddings", 1600)
    model = SVC().fit(X[:1000], np.digitize(y[:1000], [-1, -0.3, 0.3, 1]))
    np.testing.assert_array_equal(model.predict(X[1000:]), model.to_sklearn().predict(X[1000:]))


@pytest.mark.parametrize("kind", ["embeddings", "pixels"])
def test_wide_models_depend_on_neither_threads_nor_the_type_of_the_same_numbers(kind):
    X, y = wide(kind)
    one, three = SVC(n_jobs=1).fit(X, y > 0), SVC(n_jobs=3).fit(X.astype(float), y > 0)
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
    np.testing.assert_allclose(one.decision_function(X), three.decision_function(X), rtol=0, atol=1e-12)
    assert one.support_vectors_.dtype == np.float64


def peak_bytes(function):
    function()
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_mapped_input_gets_no_float64_copy(dtype, tmp_path):
    y = np.arange(20_000) % 2
    X = np.random.default_rng(0).random((20_000, 400)) < np.where(y, 0.1, 0.9)[:, None]
    np.save(tmp_path / "rows.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert peak_bytes(lambda: SVC(cache_size=5, n_jobs=1).fit(mapped, y).predict(mapped)) < 0.7 * 8 * X.size


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_thousand_classes_predict_in_little_memory(kernel):
    X = np.random.default_rng(0).normal(size=(2000, 12)) / 100
    X += np.repeat(X[::2] * 100, 2, axis=0)
    model, y = SVC(kernel=kernel, C=100), np.arange(2000) // 2
    model.fit(X, y)
    assert peak_bytes(lambda: np.testing.assert_array_equal(model.predict(X[:16]), y[:16])) < 50 * 2**20


@pytest.mark.parametrize("rows", [160, 400])
@pytest.mark.parametrize("cls", [SVR, NuSVR])
def test_regression_gives_the_same_model_in_any_small_unit(cls, rows):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    y = np.sin(X[:, 0]) + X[:, 1] / 2
    y[0] = 1e4  # A wild target hides the others' spread.

    def predictions(unit):
        model = cls(C=10 * unit, **{"epsilon": 0.05 * unit} if cls is SVR else {})
        return model.fit(X, (y + 3) * unit).predict(X) / unit

    for unit in (1e-2, 1e-4, 1e-12):
        np.testing.assert_allclose(predictions(unit), predictions(1), atol=0.02)


@pytest.mark.parametrize("nu", [1e-5, 0.002, 0.05, 0.5])
@pytest.mark.parametrize("kind", ["normal", "repeated bits", "wide"])
def test_at_most_a_share_nu_of_the_training_rows_are_outliers(nu, kind):
    X = np.random.default_rng(0).normal(size=(2000, 200 if kind == "wide" else 6))
    X = 1.0 * (X > 0) if kind == "repeated bits" else X
    model = OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) < 0) <= nu
    np.testing.assert_array_equal(model.predict(X) > 0, model.decision_function(X) > 0)


@pytest.mark.parametrize("rows", [1500, 20_000])
def test_the_gap_after_max_time_is_never_understated(rows):
    X, y = make_classification(rows, 10, flip_y=0.2, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(C=100, max_time=1e-4).fit(X, y)
    assert not model.kkt_gap_ < true_gap(model, X, y)
    assert rows > 1500 or model.kkt_gap_ < 1.01 * true_gap(model, X, y)


@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "tanimoto"])
@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("density", [0.06, 0.7])
def test_kernels_for_histograms_and_fingerprints(kernel, cls, density):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (800, 150)) * (rng.random((800, 150)) < density)
    X[::100] = 0
    y = X[:, :75].sum(axis=1) > X[:, 75:].sum(axis=1)
    given = sp.csr_array(X) if density < 0.1 else X
    model = pickle.loads(pickle.dumps(cls(kernel=kernel).fit(given, y)))
    assert true_gap(model, X, 1.0 * y) <= 1e-3
    method = "predict" if cls in (SVR, NuSVR) else "decision_function"
    K = kernel_product(X * 1.0, X[model.support_] * 1.0, np.eye(len(model.support_)), kernel, model._gamma)
    exact = (model.dual_coef_ @ K.T)[0] + model.intercept_
    for size in (1, 9, 800):
        np.testing.assert_allclose(getattr(model, method)(given[:size]), exact[:size], atol=5e-4)
    if kernel == "tanimoto":
        with pytest.raises(ValueError, match="scikit-learn has no tanimoto kernel"):
            model.to_sklearn()
    else:
        np.testing.assert_allclose(getattr(model.to_sklearn(), method)(X * 1.0), exact, atol=1e-9)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_chi2_refuses_negative_values(container):
    model = SVC(kernel="chi2").fit(container(np.eye(4)), [0, 0, 1, 1])
    for call in (model.predict, lambda X: model.fit(X, [0, 0, 1, 1])):
        with pytest.raises(ValueError, match="Negative values"):
            call(container(np.eye(4) - 1e-9))
