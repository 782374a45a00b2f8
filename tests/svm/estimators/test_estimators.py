"""The five estimators against scikit-learn, the optimality conditions, and scikit-learn's tools."""

import pickle
import pickletools
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import sklearn.svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris, make_blobs, make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import fastevo.svm
from fastevo.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.svm.oracle import dense, gap_and_objective, true_gap

ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
IRIS = load_iris(return_X_y=True)


def _expected_failures(estimator):
    """A subset of those that scikit-learn declares for its own SVMs."""
    reason = "gamma='scale' and the stopping point differ between weighted and repeated rows"
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    if isinstance(estimator, NuSVC):
        failures["check_class_weight_classifiers"] = "class_weight is ignored"
        failures["check_classifiers_one_label_sample_weights"] = "nu is infeasible"
    return failures


@parametrize_with_checks([cls() for cls in ESTIMATORS], expected_failed_checks=_expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_feature_names_and_defaults_are_scikit_learns(cls):
    check_dataframe_column_names_consistency(cls.__name__, cls())
    theirs = getattr(sklearn.svm, cls.__name__)().get_params()
    theirs.pop("probability", None)
    assert theirs.items() <= cls().get_params().items()


def values(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def random_problem(seed):
    """An estimator's class and parameters, and data, over kernels, weights, sparsity and scale."""
    rng = np.random.default_rng(seed)
    cls, kernel = ESTIMATORS[seed % 5], ["rbf", "linear", "poly", "rbf", "precomputed", "sigmoid"][seed // 5 % 6]
    n, d = rng.choice([30, 150, 700, 2200], p=[0.2, 0.3, 0.4, 0.1]), rng.choice([3, 9, 40, 260])
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.choice([0.1, 1.0] if d > 9 else [1.0]))
    signal = X @ rng.normal(size=d)
    y = signal / signal.std() + 0.3 * rng.normal(size=n)
    X *= 1 / np.sqrt(d) if kernel == "linear" else 10.0 ** rng.integers(-3, 4)
    parameters = {"kernel": kernel, "coef0": 1.0 if kernel == "poly" else 0.0, "shrinking": bool(rng.random() < 0.8)}
    if cls in (SVC, NuSVC):
        y = np.searchsorted(np.quantile(y, np.linspace(0, 1, rng.integers(3, 6))[1:-1]), y)
        parameters["decision_function_shape"] = "ovo"
    if cls in (SVC, SVR, NuSVR):
        parameters["C"] = 10.0 ** rng.uniform(-1, 1)
    if cls is SVC and rng.random() < 0.3:
        parameters["class_weight"] = {0: 3.0}
    if kernel == "precomputed":
        X = rbf_kernel(X, gamma=1 / (d * X.var()))
    elif rng.random() < 0.4:
        X = sp.csr_matrix(X)
    return cls, parameters, X, y, rng.uniform(0.5, 2, n) if rng.random() < 0.5 else None


@pytest.mark.parametrize("seed", range(90))
def test_random_problems_meet_the_gap_and_agree_with_scikit_learn(seed):
    cls, parameters, X, y, weights = random_problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "At nu=")
        model = cls(tol=1e-5, **parameters).fit(X, y, weights)
    gap, objective = gap_and_objective(model, X, y, weights)
    assert gap <= 1e-5
    assert model.kkt_gap_ == pytest.approx(gap, abs=2e-7) or cls is NuSVR
    if parameters["kernel"] == "sigmoid":
        return  # An indefinite kernel has many local optima.
    peer = getattr(sklearn.svm, cls.__name__)(tol=1e-5, max_iter=10**6, **parameters).fit(X, y, weights)
    assert objective == pytest.approx(gap_and_objective(peer, X, y, weights)[1], rel=1e-5, abs=1e-4)
    # Nu-SVC divides its solution, and so its errors, by the margin.
    slack = 2e-3 * (max(np.abs(dense(peer.dual_coef_)).max(), 1) if cls is NuSVC else 1)
    np.testing.assert_allclose(values(model, X), values(peer, X), atol=slack, rtol=1e-3)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_fitted_attributes_have_scikit_learns_layout(cls, sparse):
    X, y = make_blobs(90, 4, centers=4, cluster_std=3, random_state=0)
    X = sp.csr_matrix(X) if sparse else X
    model, peer = cls(tol=1e-9).fit(X, y), getattr(sklearn.svm, cls.__name__)(tol=1e-9).fit(X, y)
    for name in (name for name in dir(peer) if name.endswith("_") and name[0] != "_" and hasattr(peer, name)):
        ours, theirs = getattr(model, name), getattr(peer, name)
        assert (type(ours), np.shape(ours), getattr(ours, "dtype", None)) == (
            type(theirs),
            np.shape(theirs),
            getattr(theirs, "dtype", None),
        ), name
        if name != "n_iter_":
            np.testing.assert_allclose(dense(ours), dense(theirs), atol=1e-3, rtol=1e-3, err_msg=name)
    np.testing.assert_allclose(values(model, X), values(peer, X), atol=1e-4)


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 6, 11, 15, 17])
def test_the_model_does_not_depend_on_the_thread_count(seed):
    cls, parameters, _, _, _ = random_problem(seed)
    X, y = make_classification(
        3000, 30 + 200 * (seed % 3 == 0), n_informative=8, n_classes=2 + seed % 2, random_state=seed
    )
    one, three = (cls(n_jobs=n_jobs, **parameters).fit(X / 5, y) for n_jobs in (1, 3))
    assert three.fit_report_.threads == 3
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
    np.testing.assert_array_equal(one.intercept_, three.intercept_)
    np.testing.assert_allclose(values(one, X / 5), values(three, X / 5), rtol=0, atol=1e-12)


@pytest.mark.parametrize("cache_size", [0.01, 8, 200])
def test_any_cache_size_reaches_the_optimum_within_its_bound(cache_size):
    X, y = make_classification(2500, 300, n_informative=20, random_state=0)
    model = SVC(cache_size=cache_size).fit(X, y)
    assert true_gap(model, X, y) <= 1e-3
    assert model.fit_report_.memory_bytes <= cache_size * 2**20 + 200 * len(X)


def test_a_million_sparse_columns_stay_sparse():
    rng = np.random.default_rng(0)
    narrow = sp.random(400, 300, 0.05, "csr", random_state=0)
    columns = np.sort(rng.choice(10**6, 300, replace=False))
    wide, y = (
        sp.csr_matrix((narrow.data, columns[narrow.indices], narrow.indptr), (400, 10**6)),
        rng.integers(3, size=400),
    )
    for kernel in ("rbf", "linear"):
        model, small = (SVC(kernel=kernel, gamma=0.5, tol=1e-8).fit(X, y) for X in (wide, narrow.toarray()))
        np.testing.assert_allclose(model.decision_function(wide), small.decision_function(narrow.toarray()), atol=1e-6)
        assert model.fit_report_.memory_bytes < 2**24


def test_labels_of_any_type_and_data_frames():
    X, y = IRIS
    frame, expected = pd.DataFrame(X, columns=list("abcd")), SVC().fit(X, y).predict(X)
    for names in (np.array(["p", "q", "r"]), np.array([-7, 0, 2**60]), np.array([1.0, 2.0, 5.0])):
        np.testing.assert_array_equal(SVC().fit(frame, pd.Series(names[y])).predict(frame), names[expected])
    assert SVC().fit(frame, y > 0).predict(frame).dtype == bool


def test_works_inside_scikit_learns_tools():
    X, y = IRIS
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.001, 10]}).fit(X, y)
    assert search.best_params_ == {"svc__C": 10}
    ours, theirs = (RFE(cls(kernel="linear"), n_features_to_select=2).fit(X, y) for cls in (SVC, sklearn.svm.SVC))
    np.testing.assert_array_equal(ours.ranking_, theirs.ranking_)
    assert BaggingClassifier(SVC(), random_state=0).fit(X, y).score(X, y) > 0.93
    assert CalibratedClassifierCV(SVC(), ensemble=False).fit(X, y).score(X, y) > 0.93
    assert cross_val_score(SVC(kernel="precomputed"), X @ X.T, y).mean() > 0.95
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(SVC().set_fit_request(sample_weight=True)).fit(X, y, sample_weight=1.0 * (y > 0))
    assert 0 not in routed.predict(X)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_pickles_are_plain_and_predict_the_same(cls, kernel, tmp_path):
    X, y = IRIS
    X = X @ X.T if kernel == "precomputed" else X
    model = cls(kernel=kernel).fit(X, y)
    stored = pickle.dumps(model, protocol=2)
    named = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL" and "fastevo" in name}
    assert named == {f"fastevo.svm {cls.__name__}"}
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(stored), joblib.load(tmp_path / "model", mmap_mode="r")):
        np.testing.assert_array_equal(values(copy, X), values(model, X))
        assert repr(copy.fit_report_) == repr(model.fit_report_)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade fastevo"):
        SVC().__setstate__(SVC().__getstate__() | {"_format": 99})


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("form", ["dense", "sparse", "linear", "precomputed", "callable"])
def test_to_sklearn_predicts_the_same(cls, form):
    X, y = IRIS
    X = sp.csr_matrix(X) if form == "sparse" else rbf_kernel(X) if form == "precomputed" else X
    model = cls(kernel={"dense": "rbf", "sparse": "rbf", "callable": rbf_kernel}.get(form, form)).fit(X, y)
    twin = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert type(twin) is getattr(sklearn.svm, cls.__name__)
    np.testing.assert_allclose(values(twin, X), values(model, X), atol=1e-8)
    np.testing.assert_array_equal(twin.n_support_, model.n_support_)


@pytest.mark.parametrize("model", [SVC(), SVC(probability=True), NuSVR()])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_to_onnx(model):
    # skl2onnx can lag behind scikit-learn, and then fails to import.
    skl2onnx, onnxruntime = pytest.importorskip("skl2onnx", exc_type=ImportError), pytest.importorskip("onnxruntime")
    X, y = IRIS[0].astype(np.float32), IRIS[1]
    model = clone(model).fit(X, y)
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1], options={"zipmap": False} if isinstance(model, SVC) else None)
    outputs = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, {"X": X}
    )
    np.testing.assert_allclose(outputs[0].ravel(), model.predict(X), atol=1e-4)
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(outputs[1], model.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_warm_start_reaches_the_same_optimum_from_any_earlier_fit(cls):
    X, y = make_classification(900, 8, n_informative=6, n_classes=3, random_state=0)
    model = cls(warm_start=True).fit(X, y)
    cold_steps = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold_steps / 20
    model.set_params(**{"nu": 0.3} if hasattr(model, "nu") else {"C": 0.3})
    for rows, labels in ((X, y), (X[:500], y[:500]), (X[::-1], y), (X, y % 2)):
        assert true_gap(model.fit(rows, labels), rows, labels) <= 1e-3


def test_max_time_ends_a_fit_with_a_usable_model():
    X, y = make_classification(30000, 20, n_informative=6, n_classes=3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(max_time=1e-3).fit(X, y)
    assert (model.fit_status_, model.fit_report_.rounds <= 6, model.score(X, y) > 0.45) == (1, True, True)


def test_verbose_draws_the_gap_and_the_default_is_silent(capsys):
    SVC().fit(*IRIS)
    assert capsys.readouterr() == ("", "")
    SVC(verbose=True).fit(*IRIS)
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert "gap" in shown


def test_the_report_adds_up():
    X, y = load_digits(return_X_y=True)
    model = SVC().fit(X, y > 4)
    report = model.fit_report_
    assert report.steps == model.n_iter_.sum()
    assert report.bounded_support == np.count_nonzero(np.abs(model.dual_coef_) == 1)
    assert report.free_support + report.bounded_support == len(model.support_)
    assert report.trace[0, 1:].tolist() == [2, len(X)]
    assert report.trace[-1, 1] == pytest.approx(model.kkt_gap_)
    assert report.kernel_values > len(model.support_) * len(X) / 2
    assert "gradient updates" in str(report)
    assert len(pickle.dumps(model)) < len(pickle.dumps(model.support_vectors_)) + 12 * len(model.support_) + 8000


def test_a_failed_fit_leaves_the_last_model():
    model = SVC().fit(*IRIS)
    expected = model.predict(IRIS[0])
    with pytest.raises(ValueError, match="greater than one"):
        model.fit(np.eye(3), [1, 1, 1])
    np.testing.assert_array_equal(model.predict(IRIS[0]), expected)


@pytest.mark.parametrize(
    "bad", [{"C": 0}, {"C": np.nan}, {"gamma": "big"}, {"kernel": "gauss"}, {"degree": 2.5}, {"tol": 0}, {"n_jobs": 0}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"The '{next(iter(bad))}' parameter of SVC must be"):
        fastevo.svm.SVC(**bad).fit(*IRIS)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(("rows", "features", "density"), [(400, 1500, 1.0), (3400, 300, 1.0), (2000, 3000, 0.05)])
def test_many_features_meet_the_gap_on_every_route(cls, rows, features, density):
    """In turn: stored dot products, cached rows, and a cache that is filled whole."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, features)) + 1) * (rng.random((rows, features)) < density)
    y = (X[:, :20].sum(axis=1) > np.median(X[:, :20].sum(axis=1))) * 1
    model = cls().fit(X, y)
    assert true_gap(model, X, y) <= 1e-3
    assert model.fit_status_ == 0


@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_a_kernel_matrix_stored_for_several_solves_gives_the_same_optimum(cls):
    X, y = make_classification(1200, 50, n_informative=10, random_state=0)
    weights = 1.0 * (np.arange(1200) % 9 > 0)
    model = cls(probability=True).fit(X, y, weights)
    assert model.fit_report_.memory_bytes > 4 * 1200**2
    assert true_gap(model, X, y, weights) <= 1e-3


@pytest.mark.filterwarnings("error")
def test_hundreds_of_free_multipliers_settle_on_looked_up_values():
    """SMO alone needs tens of millions of steps here. Newton's step must get all free variables at once."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, 480)) / 22, rng.normal(size=900)
    gram = X @ X.T
    model = SVR(kernel="precomputed", C=100, tol=1e-6, max_iter=4_000_000).fit(gram, y)
    assert model.fit_report_.free_support > 400
    assert true_gap(model, gram, y) <= 1e-6


@pytest.mark.parametrize("field", ["support_counts", "support", "support_vectors", "dual_coefficients", "intercepts"])
def test_a_stored_model_whose_arrays_disagree_is_refused(field):
    state = SVC().fit(*IRIS).__getstate__()
    model = state["fitted"]["model"]
    model[field] = model[field] + [1, 0, 0] if field == "support_counts" else model[field][1:]
    with pytest.raises(ValueError, match="damaged"):
        SVC.__new__(SVC).__setstate__(state)


def test_a_stored_model_keeps_what_was_attached_and_defaults_what_is_new():
    model = SVC(C=3).fit(*IRIS)
    model.note = "mine"
    state, copy = model.__getstate__(), SVC.__new__(SVC)
    del state["parameters"]["max_time"]
    copy.__setstate__(state)
    assert (copy.get_params(), copy.note, state["attached"]) == (model.get_params(), "mine", {"note": "mine"})
