"""Fit and predict on twenty workloads, beside scikit-learn and scikit-learn-intelex."""

import time

import numpy as np
import pytest

from bench.svm_cases import BUILT_IN, CASES, FASHION_FOLDER, load
from bench.svm_peers import CONTENDERS, agree

QUICK = {"iris", "digits", "spambase", "pendigits-poly", "htru2-nu", "sms-csr"}
models, answers = {}, {}


def cases(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in names]


@pytest.fixture
def workload(name, request):
    if CASES[name].data == "fashion" and not FASHION_FOLDER.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return load(name, None if CASES[name].data in {*BUILT_IN, "fashion"} else request.getfixturevalue("data_folder"))


def warm_up_rows(y):
    """Enough rows for a warm-up to load the code that the real run uses."""
    return np.argsort(y, kind="stable")[:: max(len(y) // 1500, 1)]


@pytest.mark.parametrize("step", ["fit", "predict", "one row"])
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("name", cases(CASES))
def test_workload(measure, workload, name, contender, step):
    case, dtype = CASES[name], CONTENDERS[contender].dtype
    X, y, X_test = workload[0].astype(dtype, copy=False), workload[1], workload[2].astype(dtype, copy=False)
    if step == "fit":
        models.clear()
        model, few = CONTENDERS[contender].build(case.estimator, case.parameters), warm_up_rows(y)
        measure("SVM fit", name, contender, lambda: model.fit(X, y), warm_up=lambda: model.fit(X[few], y[few]))
        models[name, contender] = model, measure.discard
        return
    model, discard_fit = models.get((name, contender)) or pytest.skip("no fit that agrees")
    if step == "predict":
        predicted = measure(
            "SVM predict", name, contender, lambda: model.predict(X_test), warm_up=lambda: model.predict(X_test[:200])
        )
        if not agree(case.estimator, predicted, answers.setdefault(name, predicted)):
            assert contender != "fastevo"
            discard_fit(), measure.discard(), models.clear()
    elif contender.startswith("intelex"):
        pytest.skip("one row is measured against scikit-learn")
    else:
        row = X_test[:1]
        assert len(measure("SVM predict on one row", name, contender, lambda: model.predict(row))) == 1


@pytest.mark.parametrize("step", ["fit", "predict_proba"])
@pytest.mark.parametrize("contender", ["scikit-learn", "fastevo"])
@pytest.mark.parametrize("name", cases(["digits", "letter", "credit"]))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probability(measure, workload, name, contender, step):
    X, y, X_test, _ = workload
    table, few = "SVM with probability=True", warm_up_rows(y)
    if step == "fit":
        model = CONTENDERS[contender].build("SVC", CASES[name].parameters | {"probability": True, "random_state": 0})
        models[name, contender] = measure(
            table, f"{name} fit", contender, lambda: model.fit(X, y), warm_up=lambda: model.fit(X[few], y[few])
        )
        return
    model = models.pop((name, contender))
    shares = measure(
        table,
        f"{name} predict_proba",
        contender,
        lambda: model.predict_proba(X_test),
        warm_up=lambda: model.predict_proba(X_test[:200]),
    )
    assert np.abs(shares - answers.setdefault((name, step), shares)).mean() < 0.005


@pytest.mark.parametrize("name", cases(["a9a-hard", "ijcnn1", "fashion", "news20-csr", "casp-svr"]))
def test_two_cores_against_one(record, workload, name):
    def fitted(n_jobs):
        model = CONTENDERS["fastevo"].build(CASES[name].estimator, CASES[name].parameters | {"n_jobs": n_jobs})
        started = time.perf_counter()
        model.fit(*workload[:2])
        return time.perf_counter() - started, model

    (one, alone), (two, shared) = (min((fitted(n_jobs) for _ in range(2)), key=lambda run: run[0]) for n_jobs in (1, 2))
    np.testing.assert_array_equal(alone.intercept_, shared.intercept_)
    record("SVM fit on one and two cores (seconds)", name, one=one, two=two, ratio=f"{one / two:.2f}x")
