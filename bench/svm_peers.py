"""The SVM contenders, each with its best settings, and the check that two of them agree."""

from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest

from bench.peers import import_peer


class Contender(NamedTuple):
    module: str
    dtype: type = np.float64
    settings: dict = {"cache_size": 2000}  # noqa: RUF012

    def build(self, estimator, parameters):
        library = import_module(self.module) if self.module == "fastevo.svm" else import_peer(self.module)
        if not hasattr(library, estimator):
            pytest.skip(f"{self.module} has no {estimator}")
        return getattr(library, estimator)(**parameters, **self.settings)


# scikit-learn comes first, since the others are checked against it.
CONTENDERS = {
    "scikit-learn": Contender("sklearn.svm"),
    "intelex": Contender("sklearnex.svm"),
    "intelex float32": Contender("sklearnex.svm", np.float32),
    "fastevo": Contender("fastevo.svm", settings={}),
}


def agree(estimator, predicted, expected):
    """Whether 99.5% of labels are the same, or standardised values within 0.01 (root mean square)."""
    if estimator.endswith("SVR"):
        return np.sqrt(np.mean((predicted - expected) ** 2)) < 0.01
    return np.mean(predicted == expected) >= 0.995
