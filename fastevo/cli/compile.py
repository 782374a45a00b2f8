"""Compile everything now and keep it on disk, so that no first call is slow."""

import argparse
import time
import warnings
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=PARTS, help="compile just this part")


def _svm() -> None:
    import numpy as np
    import scipy.sparse as sp

    from fastevo import SVM
    from fastevo.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

    # Enough support vectors and rows that prediction tries float32, beside float64 for a few rows.
    rng = np.random.default_rng(0)
    dense, y = rng.normal(size=(600, 12)), np.arange(600) % 3
    mostly_zero = dense * (rng.random(dense.shape) < 0.1)
    for X in (dense, mostly_zero, sp.csr_matrix(mostly_zero)):
        for model in (SVC(), SVC(kernel="linear"), NuSVC(), SVR(), NuSVR(), OneClassSVM()):
            model.fit(X, y).predict(X)
            model.predict(X[:1])
    for labels in (y, y > 0):
        model = SVC(probability=True).fit(dense, labels)
        model.decision_function(dense)
        model.predict_proba(dense)
    wide = 10 * rng.normal(size=(600, 240))  # packed as integers
    for dtype in (np.float64, np.float32, np.uint8, np.int64):
        SVC().fit(np.abs(wide).astype(dtype), y).predict(wide[:1])
    SVC().fit(wide, y).predict(wide[:20])
    SVC(kernel="precomputed").fit(np.eye(6), y[:6]).predict(np.eye(6))
    classic = SVM()
    classic.train(dense[:20], y[:20] > 0)
    _ = classic.gs, classic.kernel_values


def _linear() -> None:
    import numpy as np

    from fastevo.svm.linear.formulations import Objective, compile_methods

    for objective in (Objective(True), Objective(False), Objective(True, is_l1=True), Objective(False, is_joint=True)):
        for dtype in (np.float64, np.float32):
            compile_methods(objective, dtype)


def _optimiser() -> None:
    import numba
    import numpy as np

    from fastevo import CMAES, cma_es, minimize, simple_gaussian_es

    def sphere(x: np.ndarray) -> float:
        return x[0] ** 2 + x[1] ** 2 + x[2] ** 2

    start, box = np.ones(3), [(-5, 5)] * 3
    constraint = {"type": "ineq", "fun": lambda x: x[0] - 0.5}
    routes: list[dict] = [
        {},
        {"bounds": box, "integrality": [True, False, False]},
        {"constraints": constraint},
        {"callback": lambda _: False},
    ]
    for fun in (sphere, numba.njit(sphere)):
        for model in ("full", "separable", "limited"):
            for route in routes:
                minimize(fun, start, model=model, max_evals=100, rng=0, **route)
        minimize(fun, start, expensive=True, max_evals=60, rng=0)
        minimize(fun, start, noisy=True, max_evals=500, rng=0)
        for strategy in (cma_es, simple_gaussian_es):
            strategy(3, fun, max_generation=2, rng=0)
    optimiser = CMAES(start, bounds=box, rng=0)
    for count in (None, 2 * optimiser.popsize):
        points = optimiser.ask(count)
        optimiser.tell(points, [sphere(x) for x in points])


PARTS = {"svm": _svm, "linear": _linear, "optimiser": _optimiser}


def _require_cache() -> None:
    from fastevo._native.cache import writable_folder

    if writable_folder(Path(__file__)) is None:
        raise OSError("No folder for compiled code is writable. Name one in NUMBA_CACHE_DIR.")


def run(arguments: argparse.Namespace) -> None:
    from fastevo._native.dispatch import compile_lazy_units

    _require_cache()
    for name in [arguments.only] if arguments.only else PARTS:
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # Nothing need converge on made-up data.
            PARTS[name]()
        compile_lazy_units()
        print(f"{name:10}{time.perf_counter() - started:6.1f} s", flush=True)
