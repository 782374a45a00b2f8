"""What `fastevo demo` measures."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
import sklearn.svm
from sklearn.datasets import load_digits

from fastevo import SVM, cma_es, simple_gaussian_es
from fastevo.es.engine.parameters import Rates, constants, default_popsize
from fastevo.reference import es as plain_es
from fastevo.reference import svm as plain_svm

TARGET = 1e-10  # where both strategies stop by default
VARIABLES = 20
STRATEGIES = {"CMA-ES": cma_es, "simple Gaussian": simple_gaussian_es}
_SIGMA = 0.3
_SECONDS_OF_REPEATS = 0.25
# `SVM`'s defaults, in scikit-learn's terms.
_KERNELS: dict[str, dict[str, Any]] = {
    "gauss": {"kernel": "rbf", "gamma": 0.005, "coef0": 0.0, "degree": 3},
    "poly": {"kernel": "poly", "gamma": 1.0, "coef0": 1.0, "degree": 3},
}
_ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(VARIABLES, VARIABLES)))[0]
_STRETCH = np.logspace(0, 3, VARIABLES)[:, None] * _ROTATION


class Training(NamedTuple):
    kernel: str
    accuracy: float
    n_support: int
    agreement: float  # with scikit-learn's predictions
    seconds: dict[str, float]  # by contender


class Run(NamedTuple):
    """One strategy on one problem. `best` is the best value so far after each of the `evaluations` counts."""

    problem: str
    strategy: str
    evaluations: np.ndarray
    best: np.ndarray
    means: np.ndarray


def root_error(x: np.ndarray) -> float:
    return abs(x[0] ** 5 + 3.4 * 4 ** x[0] - 6 * x[0] ** 2 + 4 * x[0] + 1)


def ellipsoid(x: np.ndarray) -> float:
    stretched = _STRETCH @ x
    return stretched @ stretched


_compiled_ellipsoid = numba.njit(ellipsoid)
PROBLEMS = {"root finding": (1, root_error), "ellipsoid": (VARIABLES, ellipsoid)}


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The best time of at least two calls, and the last one's result."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < _SECONDS_OF_REPEATS:
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
    return min(times), result


@cache
def digits() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training images, their labels, test images and theirs. Digits above 4 are 1, and the rest -1."""
    X, digit = load_digits(return_X_y=True)
    y = np.where(digit > 4, 1, -1)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [int(0.8 * len(y))])
    return X[train], y[train], X[test], y[test]


def warm_up() -> float:
    """Compile or load all that the demo runs. Returns the seconds taken."""
    X, y, X_test, _ = digits()
    started, svm = time.perf_counter(), SVM()
    svm.train(X, y)
    svm.predict(X_test)
    for fitness, callback in ((_compiled_ellipsoid, None), (ellipsoid, None), (ellipsoid, lambda **_: None)):
        cma_es(VARIABLES, fitness, max_generation=2, on_generation_finish=callback, rng=0)
    return time.perf_counter() - started


def train(kernel: str) -> Training:
    """Train on the digits, beside scikit-learn and the NumPy reference."""
    (X, y, X_test, y_test), svm = digits(), SVM(kernel_type=kernel)
    peer = sklearn.svm.SVC(C=svm.C, tol=svm.epsilon, cache_size=2000, **_KERNELS[kernel])

    def plain() -> None:
        plain_svm.smo(plain_svm.kernel_matrix(X, X, *_KERNELS[kernel].values()), y, svm.C, svm.epsilon)

    contenders: dict[str, Callable[[], Any]] = {
        "fastevo": partial(svm.train, X, y),
        "scikit-learn": partial(peer.fit, X, y),
        "NumPy": plain,
    }
    seconds = {name: _timed(run)[0] for name, run in contenders.items()}
    predicted = svm.predict(X_test)
    accuracy, agreement = (float(np.mean(predicted == other)) for other in (y_test, peer.predict(X_test)))
    return Training(kernel, accuracy, int(np.count_nonzero(svm.alphas)), agreement, seconds)


def race(problem: str, strategy: str) -> Run:
    """Run a strategy from the same start, and with the same population and budget, as the other."""
    (dim, fitness), history = PROBLEMS[problem], []
    means, _ = STRATEGIES[strategy](  # type: ignore[operator]
        dim,
        fitness,
        np.ones(dim),
        sample_size=default_popsize(dim),
        max_generation=3000,
        on_generation_finish=lambda best_fitness, **_: history.append(best_fitness),
        rng=0,
    )
    evaluations = default_popsize(dim) * np.arange(1, len(history) + 1)
    return Run(problem, strategy, evaluations, np.minimum.accumulate(history), means)


def time_to_target() -> dict[str, float]:
    """The seconds that CMA-ES takes to solve the ellipsoid, by contender."""
    start = np.ones(VARIABLES)

    def plain() -> None:
        # It decomposes its matrix as seldom as the usual rule allows.
        rates = constants(VARIABLES, default_popsize(VARIABLES), Rates())
        learning = rates["rank_one_rate"] + rates["rank_mu_weights"].clip(0).sum()
        distribution = plain_es.Distribution(start, _SIGMA, rates, math.ceil(0.5 / VARIABLES / learning))
        plain_es.minimize(ellipsoid, distribution, TARGET, 10**6, np.random.default_rng(0))

    ours = partial(cma_es, VARIABLES, init_means=start.tolist(), sigma=_SIGMA, max_generation=10**5, rng=0)
    contenders: dict[str, Callable[[], Any]] = {
        "NumPy reference": plain,
        "fastevo, Python objective": partial(ours, ellipsoid),
        "fastevo, jitted objective": partial(ours, _compiled_ellipsoid),
    }
    return {name: _timed(run)[0] for name, run in contenders.items()}
