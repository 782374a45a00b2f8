import pickle

import numpy as np
import pytest
import sklearn
import sklearn.svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import fastevo.svm

X, y = make_classification(120, 8, n_informative=4, flip_y=0.05, random_state=0)
REAL = {name: getattr(sklearn.svm, name) for name in sklearn.svm.__all__}


@pytest.fixture
def installed():
    fastevo.svm.install()
    yield
    fastevo.svm.uninstall()


def test_installing_twice_is_undone_at_once(installed):
    fastevo.svm.install()
    assert all(getattr(sklearn.svm, name) is getattr(fastevo.svm, name) for name in REAL)
    fastevo.svm.uninstall()
    assert all(getattr(sklearn.svm, name) is real for name, real in REAL.items())


@pytest.mark.parametrize("name", sorted(REAL.keys() - {"l1_min_c"}))
def test_exports_and_their_pickles_stay_scikit_learns(installed, name):
    exported = getattr(sklearn.svm, name)().fit(X, y).to_sklearn()
    assert type(exported) is REAL[name]
    assert type(pickle.loads(pickle.dumps(exported))) is REAL[name]


def _routed(model):
    with sklearn.config_context(enable_metadata_routing=True):
        model = model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        weights = {"sample_weight": np.where(y, 9.0, 0.5)}
        return cross_validate(model, X, y, params=weights, cv=2, return_estimator=True)["estimator"][0].coef_


USES = {
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2).fit(X, y).predict_proba(X),
    "elimination": lambda model: RFE(model).fit(X, y).ranking_,
    "selection": lambda model: make_pipeline(SelectFromModel(model), model).fit(X, y).decision_function(X),
    "bagging": lambda model: BaggingClassifier(model, 3, random_state=0).fit(X, y).decision_function(X),
    "stacking": lambda model: StackingClassifier([("svm", model)], cv=2).fit(X, y).predict_proba(X),
    "metadata routing": _routed,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_meta_estimators_give_scikit_learns_answers(installed, use, name):
    settings = {"kernel": "linear", "tol": 1e-6} if name == "SVC" else {"tol": 1e-6}
    ours, theirs = (USES[use](cls(**settings)) for cls in (getattr(sklearn.svm, name), REAL[name]))
    np.testing.assert_allclose(ours, theirs, atol=5e-3)
