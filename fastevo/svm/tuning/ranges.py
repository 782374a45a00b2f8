"""Where to look for each parameter, judged from the data so that their units do not matter."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastevo.svm.data.rows import centered, median_row
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.functions import EXPONENTIAL, FUNCTIONS, IDENTITY, KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix, scale_gamma
from fastevo.svm.tuning.study import Study

_SAMPLE = 256  # rows
_NEGLIGIBLE_SHARE = 1e-12  # of the largest distance: rounding errors between equal rows


class Range(NamedTuple):
    """Base-2 logarithms."""

    start: float
    spread: float  # the standard deviation to start with
    low: float
    high: float

    def times(self, unit: float) -> Range:
        shift = math.log2(unit) if 0 < unit < math.inf else 0.0
        return Range(self.start + shift, self.spread, self.low + shift, self.high + shift)

    def values(self, count: int) -> list[float]:
        """Evenly spaced logarithms over the likely part."""
        low, high = max(self.start - 2 * self.spread, self.low), min(self.start + 2 * self.spread, self.high)
        return np.exp2(np.linspace(low, high, count) if count > 1 else [self.start]).tolist()


# C in units of the target's spread over the kernel's, gamma in units of one over a typical squared distance.
# The starts and spreads are tuned on samples of 14 problems.
_C = {"classes": Range(4.5, 3.5, -6.0, 16.0), "values": Range(2.5, 3.5, -6.0, 13.0)}
_LINEAR_C = Range(2.0, 3.5, -8.0, 14.0)
_RBF_GAMMA = Range(-0.25, 2.5, -14.0, 10.0)
_DOT_GAMMA = Range(-0.5, 1.0, -8.0, 2.0)
_EPSILON = Range(-3.5, 1.5, -10.0, 0.5)


def _typical(values: np.ndarray) -> float:
    positive = values[values > _NEGLIGIBLE_SHARE * values.max(initial=0)]
    return float(np.median(positive)) if len(positive) else 1.0


def _products(study: Study, rows: np.ndarray) -> np.ndarray:
    """Dot products of the rows; about their centre, if the kernel does not depend on the origin."""
    if study.is_precomputed:
        return study.X[np.ix_(rows, rows)]
    X = study.X[rows].astype(float, copy=False)
    X = centered(X, median_row(X)) if study.kernel_name in ("rbf", "linear") else X
    with np.errstate(over="ignore", invalid="ignore"):
        products = X @ X.T
    return np.nan_to_num(products.toarray() if sp.issparse(products) else products, posinf=0, neginf=0)


def _first_power_distances(X: Any, kernel: str) -> np.ndarray:
    """What gamma multiplies in the kernel's exponent, for each pair of rows."""
    gamma = scale_gamma(kernel, X)
    return -np.log(kernel_values(KernelMatrix(KernelSpec(kernel, gamma), X), 1)[:, : X.shape[0]]) / gamma


def target_spread(study: Study) -> float:
    """The unit of a regression's C, epsilon and tol. It is 1 for classes, and for a constant."""
    targets = study.targets[study.weights > 0]
    return (float(targets.std()) or 1.0) if study.classes is None and np.ptp(targets) else 1.0


def ranges(study: Study) -> dict[str, Range]:
    """The range of each parameter that the model depends on, from C, gamma and epsilon, in that order."""
    rows = np.flatnonzero(study.weights)
    kernel = study.kernel_name
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE)).astype(int)]
    products = _products(study, sample)
    norms = products.diagonal()
    distances = norms[:, None] + norms - 2 * products
    spread = target_spread(study)
    C = _C["values" if study.classes is None else "classes"]
    # Under a squared loss, the loss and the penalty grow alike with the target.
    unit = (1.0 if getattr(study.model, "loss", "").startswith("squared") else spread) / study.weights[rows].mean()
    function = FUNCTIONS[kernel]
    if getattr(study.model, "penalty", "l2") == "l1":
        found = {"C": _LINEAR_C.times(unit / math.sqrt(_typical(distances)))}
    elif function.link == IDENTITY:
        found = {"C": _LINEAR_C.times(unit / _typical(distances))}
    elif function.spread is None:
        found = {"C": C.times(unit)}
    elif function.link == EXPONENTIAL:
        if function.power == 1:
            distances = _first_power_distances(study.X[sample], kernel)
        found = {"C": C.times(unit), "gamma": _RBF_GAMMA.times(1 / _typical(distances))}
    else:
        found = {"C": C.times(unit), "gamma": _DOT_GAMMA.times(1 / float(norms.mean() or 1.0))}
    if study.classes is None:
        found["epsilon"] = _EPSILON.times(spread)
    return found
