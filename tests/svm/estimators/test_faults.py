"""Faults that users report against other SVM libraries."""

import _thread
import gc
import math
import multiprocessing
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_blobs, make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_validate

from fastevo._native.threads import usable_threads
from fastevo.reference.svm import kernel_product, kkt_gap
from fastevo.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.svm.oracle import true_gap

IRIS = load_iris(return_X_y=True)
NOISY = make_classification(1500, 10, flip_y=0.1, random_state=0)


def fit_noting_warnings(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    assert all(warning.category is ConvergenceWarning for warning in caught)
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (SVC(kernel="poly", gamma="auto"), np.array([[1e5, 1e5 + 1], [1e5 + 2, 1e5]]), np.array([0, 1])),
        (SVC(kernel="linear"), np.array([[1e5, 1e5 + 1], [1e5 + 2, 1e5]]), np.array([0, 1])),
        (SVC(kernel="poly", degree=7, gamma=4000), *IRIS),
        (SVC(kernel="linear"), NOISY[0][:200] * np.logspace(0, 5, 10), NOISY[1][:200]),
        (SVC(kernel="linear", C=np.inf), NOISY[0][:200], NOISY[1][:200]),
    ],
)
def test_unscaled_data_converges_or_says_why_not(model, X, y):
    message = fit_noting_warnings(model, X, y)
    if message:
        assert "scale the data" in message
        assert "KKT gap is" in message
        assert model.fit_status_ == 1
    else:
        assert true_gap(model, X, y) <= 1e-3


@pytest.mark.parametrize("model", [SVC(kernel="poly", degree=90, gamma=1e4), SVR(kernel="poly", degree=90, gamma=1e4)])
def test_overflow_is_an_error(model):
    with pytest.raises(ValueError, match="overflow"):
        model.fit(*IRIS)


def test_overflow_in_prediction_is_an_error():
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly").fit(*IRIS).predict(IRIS[0] * 1e120)


@pytest.mark.parametrize("parameters", [{"C": 1e5}, {"tol": 1e-8}, {"C": 1e3, "gamma": 0.01}, {"gamma": 1e4}])
def test_extreme_settings_meet_the_true_gap(parameters):
    model = SVC(**parameters)
    assert not fit_noting_warnings(model, *NOISY)
    assert true_gap(model, *NOISY) <= model.tol


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.array, sp.csr_matrix])
def test_a_column_with_a_large_offset_changes_nothing(kernel, container):
    X, y = make_classification(600, 60, random_state=0)
    X = np.round(X * (np.abs(X) > 1.5) * 64) / 64
    shifted = container(X + 2.0**30 * (np.arange(60) == 0))
    plain, model = SVC(kernel=kernel, gamma=0.05, tol=1e-6).fit(X, y), SVC(kernel=kernel, gamma=0.05, tol=1e-6)
    assert not fit_noting_warnings(model, shifted, y)
    np.testing.assert_allclose(model.decision_function(shifted), plain.decision_function(X), atol=1e-4)


def test_clusters_far_apart_keep_their_digits():
    X, y = NOISY[0][:400], NOISY[1][:400]
    both = SVC(gamma=0.1, tol=1e-6).fit(np.r_[X, X + 1e7], np.r_[y, y])
    expected = SVC(gamma=0.1, tol=1e-6).fit(X, y).decision_function(X)
    np.testing.assert_allclose(both.decision_function(X + 1e7), expected, atol=1e-4)


def test_float32_input_gives_the_model_of_the_same_numbers():
    X = NOISY[0].astype(np.float32)
    np.testing.assert_array_equal(SVC().fit(X, NOISY[1]).dual_coef_, SVC().fit(X.astype(float), NOISY[1]).dual_coef_)


def test_a_tolerance_below_rounding_warns():
    assert "Rounding errors" in fit_noting_warnings(SVC(tol=1e-18), *NOISY)


@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("container", [np.array, sp.csr_matrix])
def test_rows_of_weight_zero_are_as_good_as_absent(cls, container):
    X, y = make_blobs(200, 3, centers=4, cluster_std=3, random_state=0)
    kept = (y != 1) & (np.arange(200) % 7 > 0)
    model, without = cls(tol=1e-9).fit(container(X), y, kept * 1.0), cls(tol=1e-9).fit(X[kept], y[kept])
    np.testing.assert_array_equal(model.support_, np.flatnonzero(kept)[without.support_])
    output = "decision_function" if cls is OneClassSVM else "predict"
    np.testing.assert_allclose(getattr(model, output)(X), getattr(without, output)(X), atol=1e-6)
    if hasattr(model, "classes_"):
        assert (model.classes_.tolist(), model.n_support_[1]) == ([0, 1, 2, 3], 0)
        assert model.decision_function(X).shape == (200, 4)
        assert not model.set_params(probability=True).fit(X, y, kept * 1.0).predict_proba(X)[:, 1].any()


def test_untidy_sparse_input_is_read_right_and_left_alone():
    tidy = sp.random(300, 200, 0.05, "csr", random_state=0)
    y, order = (
        np.arange(300) % 2,
        np.concatenate([np.tile(row[::-1], 2) for row in np.split(np.arange(tidy.nnz), tidy.indptr[1:-1])]),
    )
    untidy = sp.csr_array((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), tidy.shape)
    untidy.indices, untidy.indptr = untidy.indices.astype(np.int64), untidy.indptr.astype(np.int64)
    for part in (untidy.data, untidy.indices, untidy.indptr):
        part.setflags(write=False)
    expected = SVC(tol=1e-8).fit(tidy.toarray(), y).decision_function(tidy.toarray())
    np.testing.assert_allclose(SVC(tol=1e-8).fit(untidy, y).decision_function(untidy), expected, atol=1e-6)
    np.testing.assert_array_equal(untidy.indices, tidy.indices[order])


def test_sparse_indices_out_of_range_are_refused():
    X = sp.random(300, 200, 0.05, "csr", random_state=0)
    X.indices[-1] = 10**6
    with pytest.raises(ValueError, match="indices"):
        SVC().fit(X, np.arange(300) % 2)


def test_one_class_at_the_ends_of_nu():
    X = NOISY[0]
    assert (OneClassSVM(nu=1e-6).fit(X).predict(X) == 1).mean() > 0.99
    assert np.isfinite(OneClassSVM(nu=1).fit(X).decision_function(X)).all()
    model = OneClassSVM(nu=0.1).fit(X)
    assert np.count_nonzero(model.predict(X) == -1) == pytest.approx(model.fit_report_.bounded_support, abs=2)
    assert model.fit_report_.bounded_support <= 0.1 * len(X) <= len(model.support_)


def test_infeasible_nu_is_refused_before_any_kernel_value():
    with pytest.raises(ValueError, match=r"infeasible.*nu=0\.2\b"):
        NuSVC(kernel=lambda *_: pytest.fail("computed")).fit(np.eye(10), [0] * 9 + [1])
    assert NuSVC(nu=0.2).fit(np.eye(10), [0] * 9 + [1]).fit_status_ == 0


@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1], [0, 1, 0, 1, 0, 1]])
@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_probability_never_falls_as_the_decision_value_rises(cls, y):
    model = cls(probability=True, **({"nu": 0.3} if cls is NuSVC else {})).fit(np.arange(6.0)[:, None], y)
    grid = np.linspace(-2, 7, 200)[:, None]
    rising = model.predict_proba(grid)[np.argsort(model.decision_function(grid)), 1]
    assert np.all(np.diff(rising) >= 0)
    assert y[1] or rising[-1] > rising[0]


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_regression_target_as_classes_is_refused():
    with pytest.raises(ValueError, match=r"50,000 classes.*SVR"):
        SVC().fit(np.zeros((50000, 1)), np.arange(50000))


@pytest.mark.parametrize(
    "parameters", [{}, {"C": 1e3}, {"C": 1e4, "gamma": 1e-3}, {"kernel": "poly", "coef0": 1}, {"gamma": 2.0}]
)
def test_decision_values_are_within_tol_alone_or_in_a_batch(parameters):
    X, y = make_classification(2500, 10, flip_y=0.4, random_state=1)
    X[::3] = X[0]  # Rounding errors of equal rows add up, where others cancel.
    model = SVC(**parameters).fit(X, y)
    Z = np.r_[X, 30 * X[:300]]
    kernel = model.kernel, model._gamma, model.coef0, model.degree
    exact = kernel_product(Z, model.support_vectors_, model.dual_coef_[0], *kernel) + model.intercept_
    assert len(model.support_) > 512
    np.testing.assert_allclose(model.decision_function(Z), exact, rtol=1e-12, atol=model.tol / 2)
    np.testing.assert_allclose([model.decision_function(row[None])[0] for row in Z[:20]], exact[:20], atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ctrl_c_ends_a_long_fit_and_its_threads(n_classes):
    rng = np.random.default_rng(0)
    X, y, model = rng.normal(size=(150000, 30)), rng.integers(n_classes, size=150000), SVC(C=100, n_jobs=2).fit(*NOISY)
    threads, timer, started = (
        threading.active_count(),
        threading.Timer(0.5, _thread.interrupt_main),
        time.process_time(),
    )
    with pytest.raises(KeyboardInterrupt) as interrupt:
        timer.start()
        model.fit(X, y)
    timer.join()
    assert time.process_time() - started < 2 * (0.5 + 1)
    assert interrupt.value.fit_report.rounds > 0
    assert threading.active_count() == threads
    assert model.fit(*IRIS).score(*IRIS) > 0.95


def test_max_iter_counts_pair_updates():
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        model = SVC(max_iter=7).fit(*NOISY)
    assert (model.n_iter_.tolist(), model.fit_status_) == ([7], 1)
    assert len(model.support_) <= 14
    assert model.kkt_gap_ == pytest.approx(true_gap(model, *NOISY), abs=1e-5)


def test_memory_stays_flat_over_many_fits():
    SVC().fit(*IRIS).predict(IRIS[0])
    tracemalloc.start()
    for _ in range(2000):
        SVC().fit(*IRIS).predict(IRIS[0])
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 350_000  # The interpreter's own caches fill up to about half of this.


def test_millions_of_rows_from_a_read_only_file_with_a_huge_cache(tmp_path):
    X = np.random.default_rng(0).normal(size=(2_200_000, 2))
    y = X[:, 0] > 0
    X[:, 0] += 4 * y
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert np.array_equal(SVC(cache_size=10**5).fit(mapped, y).predict(mapped), y)


def _coefficients(_=None):
    return SVC(n_jobs=2).fit(*NOISY).dual_coef_


def test_fits_in_overlapping_threads():
    with ThreadPoolExecutor(6) as pool:
        assert all(np.array_equal(result, _coefficients()) for result in pool.map(_coefficients, range(12)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fits_in_a_forked_child():
    expected = _coefficients()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(_coefficients).get(60), expected)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_keep_to_the_threads_that_joblib_allows(backend, monkeypatch):
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert usable_threads(None) == joblib.cpu_count()
    with joblib.parallel_config(backend):
        fitted = cross_validate(SVC(), *NOISY, cv=4, n_jobs=-1, return_estimator=True)["estimator"]
    assert {model.fit_report_.threads for model in fitted} == {1}


def test_the_global_generator_is_untouched():
    np.random.seed(0)
    SVC(probability=True).fit(*IRIS)
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR])
def test_badly_conditioned_problems_converge(cls):
    X, y = load_breast_cancer(return_X_y=True)
    model = cls(kernel="linear", **({"nu": 0.12} if cls is NuSVC else {"C": 10}))
    assert not fit_noting_warnings(model, X, y)
    assert true_gap(model, X, y) <= 1e-3
    assert np.sum(model.n_iter_) < 10**6


@pytest.mark.parametrize("rows", [150, 400])
@pytest.mark.parametrize(("kernel", "offset", "C"), [("poly", 1e3, 1), ("precomputed", 1e4, 100)])
def test_a_kernel_that_drowns_in_its_offset_meets_the_gap_or_warns(rows, kernel, offset, C):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(rows, 5)) + offset, rng.random(rows) > 0.5
        K, model = X @ X.T, SVC(kernel=kernel, degree=1, gamma=1.0, C=C)
        message = fit_noting_warnings(model, K if kernel == "precomputed" else X, y)
        alpha, signs = np.zeros(rows), np.where(y, 1, -1)
        alpha[model.support_] = model.dual_coef_[0]
        gradient = signs - np.array([math.fsum(row * alpha) for row in K - K.mean()])
        assert message or kkt_gap(gradient, alpha, np.minimum(C * signs, 0), np.maximum(C * signs, 0)) <= 1e-3
        assert not (message and kernel == "poly")


@pytest.mark.parametrize("model", [NuSVR(tol=1e-4), SVR(epsilon=0, tol=1e-4), OneClassSVM(tol=1e-5)])
def test_float32_noise_on_a_kernel_of_low_rank_is_not_chased(model):
    X, y = make_regression(1500, 200, random_state=0)
    assert not fit_noting_warnings(model.set_params(kernel="linear"), X, y)
    assert model.n_iter_ < 200_000
    assert true_gap(model, X, y) <= model.tol


def test_a_narrow_nu_margin_is_resolved():
    X, y = load_wine(return_X_y=True)
    model = NuSVC(nu=0.2)
    assert not fit_noting_warnings(model, X, y)
    assert np.mean(model.predict(X) == NuSVC(nu=0.2, tol=1e-9).fit(X, y).predict(X)) > 0.98
    assert "raise nu" in fit_noting_warnings(NuSVC(kernel="linear", nu=0.05), *NOISY)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_a_billion_columns_cost_nothing_and_unseen_ones_count(kernel, scale):
    narrow, y = sp.random(300, 2000, 0.004, "csr", random_state=0) * scale, np.arange(300) % 3
    wide = sp.csr_array((narrow.data, narrow.indices * 500_000, narrow.indptr), (300, 10**9))
    parameters = {
        "kernel": kernel,
        "gamma": 0.5 if kernel == "rbf" else 0.5 / scale**2,
        "tol": 1e-7,
        "decision_function_shape": "ovo",
    }
    tracemalloc.start()
    model = SVC(**parameters).fit(wide[:200], y[:200])
    values, peak = model.decision_function(wide), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = SVC(**parameters).fit(narrow[:200].toarray(), y[:200])
    np.testing.assert_allclose(values, expected.decision_function(narrow.toarray()), atol=1e-5)
    assert peak < 2**28
    assert kernel != "linear" or model.coef_.shape == (3, 10**9)
