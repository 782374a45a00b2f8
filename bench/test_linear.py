"""Linear SVMs beside scikit-learn and other solvers, at the objective that scikit-learn's defaults reach."""

import copy
import time

import numpy as np
import pytest
import sklearn.svm

import fastevo.svm
from bench.linear_cases import WORKLOADS, Generated, load
from bench.linear_peers import PEERS
from bench.svm_cases import FASHION_FOLDER
from fastevo.reference.linear import objective

SLOW = {"news20-l1", "news20-joint", "fashion", "ten-million"}
SAME_OBJECTIVE = 1 + 1e-6
TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
SECONDS_TO_GIVE_UP = 1.0  # on a peer that is also this many times slower than scikit-learn:
SLOWNESS_TO_GIVE_UP = 1.5
AGAINST_SKLEARN, AGAINST_ALL = "linear fit against scikit-learn", "linear fit against the fastest peer"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
references = {}  # workload -> scikit-learn's model, its objective and its seconds
ratios = {}


def quickest_fit(fitters, reference, X, y):
    """The peer's quickest solver and tolerance that reach scikit-learn's objective, or None."""
    model, target, seconds = copy.copy(reference[0]), *reference[1:]
    found = []
    for fit in fitters:
        for tol in TOLERANCES:
            started = time.perf_counter()
            weights = fit(tol)
            spent = time.perf_counter() - started
            model.coef_, model.intercept_ = weights[:, :-1], weights[:, -1]
            if objective(model, X, y) <= target * SAME_OBJECTIVE:
                found.append((spent, lambda fit=fit, tol=tol: fit(tol)))
                break
            if spent > min([max(SLOWNESS_TO_GIVE_UP * seconds, SECONDS_TO_GIVE_UP), *(each[0] for each in found)]):
                break
    return min(found, key=lambda each: each[0])[1] if found else None


@pytest.mark.parametrize("contender", ["scikit-learn", "fastevo", *PEERS])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.full if name in SLOW else []) for name in WORKLOADS]
)
def test_fit(measure, record, request, name, contender):
    workload = WORKLOADS[name]
    if name == "fashion" and not FASHION_FOLDER.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    is_read = name != "fashion" and not isinstance(workload.source, Generated)
    X, y = load(name, request.getfixturevalue("data_folder") if is_read else None)
    if contender in PEERS:
        reference = references.get(name) or pytest.skip("needs scikit-learn's fit")
        fit = quickest_fit(PEERS[contender](reference[0], X, y), reference, X, y)
        measure(
            AGAINST_ALL, name, contender, fit or pytest.skip("it does not reach the objective in time"), warm_up=int
        )
        return

    library = fastevo.svm if contender == "fastevo" else sklearn.svm
    model, seconds = getattr(library, workload.estimator)(random_state=0, **workload.parameters), []

    def fit():
        started = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - started)

    measure(AGAINST_ALL, name, contender, fit, warm_up=None if contender == "fastevo" else int)
    value, spent = objective(model, X, y), float(np.median(seconds))
    if contender == "scikit-learn":
        references[name] = model, value, spent
        return
    assert model.duality_gap_ <= model.tol
    if name in references:
        _, target, their_seconds = references[name]
        assert value <= target * SAME_OBJECTIVE
        ratios[name] = their_seconds / spent
        record(
            AGAINST_SKLEARN, name, speed_up=ratios[name], objective_excess=value / target - 1, gap=model.duality_gap_
        )
        record(AGAINST_SKLEARN, "geometric mean", speed_up=float(np.exp(np.log(list(ratios.values())).mean())))
