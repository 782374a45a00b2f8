"""What `minimize` does with a budget and no options."""

import itertools

import numba
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp, rosen

from fastevo import minimize

BOX = [(-5, 5)] * 6
RNG = np.random.default_rng(0)
ROTATION = np.linalg.qr(RNG.normal(size=(6, 6)))[0]
WELLS = RNG.uniform(-4, 4, (12, 6))


@numba.njit
def rastrigin(x, matrix):
    total = 0.0
    for row in matrix:
        z = 0.0
        for i in range(x.size):
            z += row[i] * (x[i] - 1.7)
        total += z * z + 10 - 10 * np.cos(2 * np.pi * z)
    return total


def wells(X):
    """Twelve smooth wells. The deepest is the narrowest, and nothing at large leads to it."""
    widths = np.linspace(0.7, 1.3, 12)
    return (((X[:, None] - WELLS) ** 2).sum(axis=2) / (30 * widths) + np.arange(12) / 20).min(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_separable_function_is_solved_axis_by_axis(seed):
    assert minimize(rastrigin, bounds=BOX, args=(np.eye(6),), max_evals=6000, target=1e-8, rng=seed).fun <= 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_ripples_on_a_bowl_are_seen_through(seed):
    assert minimize(rastrigin, bounds=BOX, args=(ROTATION,), max_evals=100_000, target=1e-8, rng=seed).fun <= 1e-8


def test_wells_without_a_structure_are_found_by_descents():
    results = [minimize(wells, bounds=BOX, batched=True, max_evals=9000, target=1e-8, rng=seed) for seed in range(6)]
    assert sum(result.fun <= 1e-8 for result in results) >= 5


@pytest.mark.parametrize("seed", range(4))
def test_a_search_with_one_minimum_ends_by_itself(seed):
    result = minimize(rosen, np.zeros(3), max_evals=1e9, rng=seed)
    assert result.success and result.fun < 1e-15 and result.restarts == 4


def test_batches_keep_workers_busy():
    sizes = []
    minimize(lambda X: sizes.append(len(X)) or wells(X), bounds=BOX, batched=True, max_evals=9000, rng=0)
    assert sum(sizes) / (4 * np.ceil(np.array(sizes) / 4).sum()) > 0.7


@pytest.mark.parametrize("integrality", [None, [1, 1, 1, 0, 0, 0]])
def test_a_checkpoint_resumes_within_any_kind_of_run(integrality, tmp_path):
    call = {"bounds": BOX, "integrality": integrality, "batched": True, "rng": 1, "tolerances": {"tolfun": 1e-4}}
    for budget in range(300, 3001, 300):
        resumed = minimize(wells, max_evals=budget, checkpoint=tmp_path / "saved", **call)
    whole = minimize(wells, max_evals=3000, **call)
    assert (resumed.fun, resumed.nit, resumed.restarts) == (whole.fun, whole.nit, whole.restarts)


@pytest.mark.parametrize("seed", range(3))
def test_a_knapsack_is_packed_to_within_a_percent(seed):
    weights, values = np.random.default_rng(seed).uniform(1, 10, (2, 40))
    room = weights.sum() / 3
    most = -milp(-values, integrality=1, bounds=(0, 1), constraints=LinearConstraint(weights, ub=room)).fun
    call = {"bounds": [(0, 1)] * 40, "integrality": True, "batched": True, "max_evals": 20_000, "rng": seed}
    assert -minimize(lambda X: 20 * np.maximum(X @ weights - room, 0) - X @ values, **call).fun > 0.99 * most


def test_one_run_on_integers_ends_where_no_two_changes_gain():
    root = np.random.default_rng(1).normal(size=(8, 8))

    def fun(X):
        return (((X - 0.4) @ root) ** 2).sum(axis=1)

    result = minimize(fun, bounds=[(-30, 30)] * 8, integrality=True, batched=True, rng=0)
    moves = np.array([a + b for a, b in itertools.combinations([np.zeros(8), *np.eye(8), *-np.eye(8)], 2)])
    assert result.success and fun(result.x + moves).min() >= result.fun - 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_continuous_variables_follow_an_integer(seed):
    def fun(x):
        return 1e4 * ((x[:2] - x[2:]) ** 2).sum() + ((x[:2] - [7, -6]) ** 2).sum()

    call = {"bounds": [(-9, 9)] * 4, "integrality": [1, 1, 0, 0], "sigma0": 0.1, "rng": seed}
    assert minimize(fun, max_evals=4000, target=1e-8, **call).fun <= 1e-8
