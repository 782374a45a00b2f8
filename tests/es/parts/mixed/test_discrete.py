from collections import Counter

import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

from fastevo import Categorical, Integer, Real, minimize


@pytest.mark.parametrize("seed", range(3))
def test_many_categories_are_learned_and_stay_explored(seed):
    space = {f"c{i}": Categorical(range(5)) for i in range(6)} | {f"x{i}": Real(-3, 3) for i in range(3)}
    calls = []

    def loss(p):
        calls.append(p)
        return sum(p[f"c{i}"] != i % 5 for i in range(6)) + sum((p[f"x{i}"] - 1) ** 2 for i in range(3))

    assert minimize(loss, bounds=space, rng=seed, target=1e-8, restarts=0).success and len(calls) < 3000
    counts = Counter(p["c1"] for p in calls[-400:])
    assert len(counts) >= 4 and counts[1] > 340


def test_restarts_find_a_choice_that_is_good_only_with_other_numbers():
    centres, costs = {"a": 0, "b": 1, "c": -4}, {"a": 1, "b": 2, "c": 0}
    space = {"kind": Categorical(list(centres)), "x": Real(-5, 5), "y": Real(-5, 5)}

    def loss(p):
        return np.hypot(p["x"] - centres[p["kind"]], p["y"] + centres[p["kind"]]) ** 2 + costs[p["kind"]]

    assert all(minimize(loss, bounds=space, max_evals=8000, target=1e-6, rng=seed).fun <= 1e-6 for seed in range(3))


def test_a_constrained_search_takes_no_logarithmic_integer_for_continuous():
    space = {"x": Real(-5, 5), "n": Integer(1, 50, log=True)}
    limit = NonlinearConstraint(lambda p: p["x"], -np.inf, 0.5)
    result = minimize(lambda p: (p["x"] - 1) ** 2 + np.log(p["n"] / 9) ** 2, bounds=space, constraints=limit, rng=0)
    assert result.success and result.x == {"x": pytest.approx(0.5), "n": 9}
