"""Models that users have pickled open in every later release, and give the same answers."""

import pytest
from scipy import sparse
from sklearn.base import clone

from tests.stored.samples import FORMATS, QUERIES, TABLE_QUERIES, X, answers, assert_close, load


def assert_answers(model, queries, expected):
    for method, values in expected.items():
        actual = getattr(model, method)(queries)
        if actual.dtype.kind == "f":
            assert_close(actual, values)
        else:
            assert actual.tolist() == values


@pytest.mark.parametrize(("number", "name", "expected"), answers("estimators"))
def test_each_estimator_and_kernel(number, name, expected):
    model = load(f"estimators-{number}")[name]
    queries = {"precomputed": QUERIES @ X.T, "sparse": sparse.csr_matrix(QUERIES)}.get(name.split("-")[-1], QUERIES)
    assert_answers(model, queries, expected)
    assert clone(model).get_params().keys() == type(model)().get_params().keys()


def test_an_unfitted_estimator_keeps_its_parameters_and_fits():
    model = load("estimators-1")["SVC-unfitted"]
    assert (model.C, model.kernel) == (3, "poly")
    assert model.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9


@pytest.mark.parametrize(("number", "name", "expected"), answers("tables"))
def test_a_pipeline_that_a_command_saved(number, name, expected):
    assert_answers(load(f"{name}-{number}"), TABLE_QUERIES, expected)


def test_svc_with_probability():
    model = load("svc-1")
    assert model.predict(QUERIES).tolist() == ["high", "low", "middle"]
    assert_close(model.decision_function(QUERIES)[0], [2.229771, -0.219507, 0.925016])
    assert_close(model.predict_proba(QUERIES)[2], [0.148938, 0.306395, 0.544667])


def test_sparse_svr():
    assert_close(load("sparse-svr-1").predict(sparse.csr_matrix(QUERIES)), [2.316134, -1.373743, 0.195620])


@pytest.mark.parametrize("number", FORMATS)
def test_classic_svm(number):
    assert_close(load(f"classic-svm-{number}").decision_function(QUERIES), [0.846771, -1.468951, -0.620612])


def test_table_encoder():
    assert load("table-encoder-1").transform([["red", 2.5]]).tolist() == [[2.5, 0, 1]]


def test_svccv():
    search = load("svccv-1")
    assert search.best_params_ == {"C": 10, "gamma": 0.1} and search.best_score_ == pytest.approx(19 / 24)
    assert search.predict(QUERIES).tolist() == ["high", "low", "middle"]
    assert_close(search.decision_function(QUERIES)[0], [2.274088, -0.283753, 1.174359])
