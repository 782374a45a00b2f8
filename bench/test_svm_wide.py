"""Embeddings, images and other wide float32 data, beside scikit-learn and scikit-learn-intelex."""

from functools import lru_cache

import numpy as np
import pytest
from scipy.fft import dct

from bench.svm_cases import FASHION_FOLDER, Case, split
from bench.svm_peers import CONTENDERS, agree


def embeddings(rows, features, classes):
    """Normal around class centres, with feature j scaled by `j ** -0.4`, then rotated and given unit length."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows + rows // 3)
    X = rng.normal(size=(classes, features))[y] / 4 + rng.normal(size=(len(y), features))
    X = dct(X * np.arange(1, features + 1) ** -0.4 * rng.choice([-1, 1], features), norm="ortho")
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X[:rows], y[:rows], X[rows:]


CASES = {
    "rotten_minilm": (Case("rotten_minilm", "SVC", {}), {}),
    "rotten_minilm, C=10": (Case("rotten_minilm", "SVC", {}), {"C": 10}),
    "fashion, 10,000 x 784": (Case("fashion", "SVC", {}, first=10_000), {"C": 10}),
    "6,000 x 768, 10 classes": ((6000, 768, 10), {}),
    "1,500 x 5,000": ((1500, 5000, 2), {}),
}
models, answers = {}, {}


@lru_cache(maxsize=1)
def load(name, folder):
    source = CASES[name][0]
    X, y, X_test, *_ = split(source, folder) if isinstance(source, Case) else embeddings(*source)
    return X.astype(np.float32), y, X_test.astype(np.float32)


# scikit-learn takes ten to a hundred times as long as intelex here, and so runs only with --full.
@pytest.mark.parametrize("step", ["fit", "predict", "16 rows", "one row"])
@pytest.mark.parametrize(
    "contender", [pytest.param("scikit-learn", marks=pytest.mark.full), "intelex float32", "fastevo"]
)
@pytest.mark.parametrize("name", CASES)
def test_wide(measure, request, name, contender, step):
    if name.startswith("fashion") and not FASHION_FOLDER.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    X, y, X_test = load(name, request.getfixturevalue("data_folder") if name.startswith("rotten") else None)
    table = f"SVM on wide data: {step}"
    if step == "fit":
        models.clear()
        model = CONTENDERS[contender].build("SVC", CASES[name][1])
        warm_up = None if contender == "fastevo" else lambda: model.fit(X[:500], y[:500])
        models[name, contender] = measure(table, name, contender, lambda: model.fit(X, y), warm_up=warm_up)
        return
    model = models.get((name, contender)) or pytest.skip("no fit")
    rows = X_test[: {"predict": None, "16 rows": 16, "one row": 1}[step]]
    predicted = measure(table, name, contender, lambda: model.predict(rows), warm_up=lambda: model.predict(rows[:200]))
    assert agree("SVC", predicted, answers.setdefault((name, step), predicted))
