"""Other linear solvers. Each gives `fit(tol)`, which returns a row of weights for each problem, the intercept's last.

Converting the data to a peer's own format is left out of its time.
"""

import numpy as np
import pytest
import scipy.sparse as sp

from bench.peers import import_peer
from fastevo._native.threads import usable_threads

# LIBLINEAR's solvers for each loss: it gets the best of them.
_SOLVERS = {"squared_hinge": (2, 1), "hinge": (3,), "epsilon_insensitive": (13,), "squared_epsilon_insensitive": (11,)}
_PARALLEL_SOLVERS = {1, 2, 3, 5, 11}


def liblinear(model, X, y):
    library = import_peer("liblinear.liblinearutil")
    classes = getattr(model, "classes_", None)
    targets = y.astype(float) if classes is None else np.searchsorted(classes, y).astype(float)
    problem = library.problem(targets, sp.csr_matrix(X, dtype=float))
    solvers = _SOLVERS[model.loss]
    if getattr(model, "penalty", "l2") == "l1":
        solvers = (5,)
    elif getattr(model, "multi_class", "ovr") != "ovr":
        solvers = (4,)

    def fitter(solver):
        threads = f"-m {usable_threads(None)}" if solver in _PARALLEL_SOLVERS else ""

        def fit(tol):
            options = f"-q -B 1 -s {solver} -c {model.C} -p {getattr(model, 'epsilon', 0)} -e {tol} {threads}"
            fitted = library.train(problem, library.parameter(options))
            count = 1 if classes is None or len(classes) == 2 else len(classes)
            weights = np.ctypeslib.as_array(fitted.w, (X.shape[1] + 1, count)).T.copy()
            if classes is None:
                return weights
            labels = fitted.get_labels()
            return weights[np.argsort(labels)] if count > 1 else weights * (1 if labels[0] == 1 else -1)

        return fit

    return [fitter(solver) for solver in solvers]


def rehline(model, X, y):
    library = import_peer("rehline")
    if model.loss != "hinge" or len(model.classes_) > 2 or X.shape[0] * X.shape[1] > 10**8:
        pytest.skip("ReHLine is measured on the hinge with two classes, where the rows fit in a dense array")
    rows = np.column_stack([X.toarray() if sp.issparse(X) else X, np.ones(len(y))])
    slopes, offsets = model.C * np.where(y == model.classes_[1], -1.0, 1.0)[None], np.full((1, len(y)), float(model.C))
    return [lambda tol: np.array([library.ReHLine_solver(rows, slopes, offsets, tol=tol, verbose=0).beta])]


PEERS = {"LIBLINEAR": liblinear, "ReHLine": rehline}
