"""The linear workloads, and the peers that fit them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bench.svm_cases import Case, split

HINGE, L1, JOINT = {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}
SQUARED_ERROR = {"loss": "squared_epsilon_insensitive"}


class Generated(NamedTuple):
    rows: int
    features: int
    classes: int


class Workload(NamedTuple):
    source: Case | Generated
    parameters: dict
    dtype: type = np.float64
    in_two_classes: bool = False

    @property
    def estimator(self):
        return getattr(self.source, "estimator", "LinearSVC")


def _classes(name, **options):
    return Case(name, "LinearSVC", {}, **options)


def _values(name, **options):
    return Case(name, "LinearSVR", {}, **options)


A9A, NEWS20 = _classes("a9a", first=32561, sparse=True), _classes("news20", first=11314, sparse=True)
WORKLOADS = {
    "a9a": Workload(A9A, {}),
    "a9a-hinge": Workload(A9A, HINGE),
    "a9a-l1": Workload(A9A, L1),
    "ijcnn1": Workload(_classes("ijcnn1"), {}),
    "ijcnn1-hinge": Workload(_classes("ijcnn1"), HINGE),
    "credit": Workload(_classes("credit_default", standardize=True), {}),
    "spambase-unscaled-hinge": Workload(_classes("spambase"), HINGE),
    "letter": Workload(_classes("letter", standardize=True), {}),
    "pendigits-joint": Workload(_classes("pendigits", standardize=True), JOINT),
    "embeddings": Workload(_classes("rotten_minilm"), {}, np.float32),
    "embeddings-hinge": Workload(_classes("rotten_minilm"), HINGE, np.float32),
    "fashion": Workload(_classes("fashion", first=5000), {"C": 0.1}),
    "wide": Workload(Generated(1500, 5000, 2), {}),
    "sms": Workload(_classes("sms_spam", sparse=True), {}),
    "news20": Workload(NEWS20, {}),
    "news20-two-hinge": Workload(NEWS20, HINGE, in_two_classes=True),
    "news20-l1": Workload(NEWS20, L1),
    "news20-joint": Workload(NEWS20, JOINT),
    "casp": Workload(_values("casp", standardize=True), {}),
    "california-squared": Workload(_values("california", standardize=True), SQUARED_ERROR | {"epsilon": 0.1}),
    "fingerprints": Workload(_values("nci_morgan", sparse=True), {"C": 0.1}),
    "ten-million": Workload(Generated(10_000_000, 20, 2), {}),
}


def _generate(shape):
    """Normal rows around class centres, with features of falling spread that are correlated in pairs."""
    rng = np.random.default_rng(0)
    y = rng.integers(shape.classes, size=shape.rows)
    X = rng.standard_normal((shape.rows, shape.features))
    centres = 2 * rng.standard_normal((shape.classes, shape.features)) / shape.features**0.5
    for start in range(0, shape.rows, 10_000):
        block = X[start : start + 10_000]
        block += centres[y[start : start + 10_000]]
        block[:, 1::2] += block[:, ::2]
        block *= np.arange(1, shape.features + 1) ** -0.4
    return X, y


@lru_cache(maxsize=1)
def _rows(name, folder):
    source = WORKLOADS[name].source
    return _generate(source) if isinstance(source, Generated) else split(source, folder)[:2]


def load(name, folder):
    workload = WORKLOADS[name]
    X, y = _rows(name, folder)
    return X.astype(workload.dtype, copy=False), y > np.median(y) if workload.in_two_classes else y
