import math
import pickle

import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

from fastevo import CMAES, Categorical, Integer, Real, minimize

CENTRES, COSTS = {"a": 0.0, "b": 2.0, "c": -3.0}, {"a": 1.0, "b": 0.5, "c": 0.0}
SPACE = {"x": Real(-5, 5), "rate": Real(1e-4, 1, log=True), "n": Integer(1, 9), "kind": Categorical(list(CENTRES))}


def loss(p):
    numbers = (p["x"] - CENTRES[p["kind"]]) ** 2 / 4 + math.log10(p["rate"] / 0.01) ** 2 + (p["n"] - 3) ** 2 / 8
    return numbers + COSTS[p["kind"]]


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_choice_that_needs_other_numbers_and_repeats_no_point(seed):
    calls = []
    result = minimize(lambda p: calls.append(p) or loss(p), bounds=SPACE, expensive=True, max_evals=70, rng=seed)
    assert result.fun < 0.01 and len({tuple(p.values()) for p in calls}) == 70 and not result.success


def test_cma_es_takes_over_and_converges():
    result = minimize(loss, bounds=SPACE, expensive=True, rng=0)
    assert result.success and result.fun < 1e-10 and result.nfev < 1000


def test_it_keeps_away_from_failures_and_meets_constraints():
    limit = NonlinearConstraint(lambda p: p["x"], -2, np.inf)
    result = minimize(
        lambda p: loss(p) if p["n"] < 7 else math.nan,
        bounds=SPACE,
        constraints=limit,
        expensive=True,
        max_evals=80,
        rng=0,
        record=True,
    )
    assert result.x["x"] >= -2 and result.fun < 0.3 and np.isnan(result.evaluations["fun"]).sum() < 15


def test_ask_and_tell_make_the_search_of_minimize_through_pickles():
    optimiser = CMAES(bounds=SPACE, expensive=True, max_evals=30, rng=0)
    while not optimiser.stop():
        points = optimiser.ask()
        optimiser = pickle.loads(pickle.dumps(optimiser))
        optimiser.tell(points, [loss(p) for p in points])
    assert optimiser.result.x == minimize(loss, bounds=SPACE, expensive=True, max_evals=30, rng=0).x


def test_points_that_are_asked_for_together_differ_and_all_help():
    optimiser, queue, rng = CMAES(bounds=SPACE, expensive=True, rng=0), [], np.random.default_rng(0)
    for _ in range(100):
        queue += optimiser.ask(8 - len(queue))
        assert len({tuple(p.values()) for p in queue}) == 8
        point = queue.pop(rng.integers(8))
        optimiser.tell(point, [loss(point)])
    assert optimiser.result.fun < 0.01


def test_expensive_and_noisy_together_beat_noisy_alone():
    def valley(x):
        return (x - 2) ** 2 @ [1, 5, 20, 100]

    def regret(seed, **options):
        rng = np.random.default_rng(seed)
        call = {"bounds": [(-5, 5)] * 4, "noisy": True, "max_evals": 100, "rng": seed}
        result = minimize(lambda x: valley(x) + 3 * rng.normal(), **call, **options)
        assert result.nfev == 100 and abs(result.fun - valley(result.x)) < 5 * result.fun_error
        return valley(result.x)

    assert sum(regret(seed, expensive=True) for seed in range(3)) < sum(map(regret, range(3))) / 2


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("penalty", "unit"), [(1e10, 1), (1.7e308, 1e-200)])
def test_a_penalty_over_most_of_the_space_does_not_blind_it(penalty, unit):
    options = {"bounds": SPACE, "expensive": True, "max_evals": 60, "rng": 0}
    with_penalty = minimize(lambda p: penalty if p["x"] > -1 else unit * loss(p), **options)
    assert with_penalty.fun < 0.3 * unit
