"""Fits on generated data of the shapes that suit fastevo least, beside the peers."""

import pytest
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics.pairwise import rbf_kernel

from bench.svm_peers import CONTENDERS, agree


def classes(rows, features):
    return make_classification(rows, features, n_informative=20, random_state=1)


def precomputed():
    X, y = classes(4000, 30)
    return rbf_kernel(X / X.std()), y


SHAPES = {
    "precomputed, 4,000 rows": (precomputed, {"kernel": "precomputed"}),
    "100 classes, 4,000 x 30": (lambda: make_blobs(4000, 30, centers=100, cluster_std=6, random_state=0), {}),
    "100 classes, 4,000 x 512": (lambda: make_blobs(4000, 512, centers=100, cluster_std=20, random_state=0), {}),
    "300 x 12,000": (lambda: classes(300, 12_000), {}),
    "linear, 4,000 x 768": (lambda: classes(4000, 768), {"kernel": "linear", "C": 1e-3}),
}
answers = {}


@pytest.mark.full
@pytest.mark.parametrize("contender", ["scikit-learn", "intelex float32", "fastevo"])
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(measure, shape, contender):
    make, parameters = SHAPES[shape]
    (X, y), model = make(), CONTENDERS[contender].build("SVC", parameters)
    X = X.astype(CONTENDERS[contender].dtype)
    predicted = measure("SVM fit on other shapes", shape, contender, lambda: model.fit(X, y)).predict(X[:400])
    if not agree("SVC", predicted, answers.setdefault(shape, predicted)):
        assert contender != "fastevo"
        measure.discard()
