import numpy as np
import pytest

from fastevo import CMAES, minimize


def sphere(X):
    return ((X - 1) ** 2).sum(axis=1)


@pytest.mark.parametrize("sigma0", [1e-8, 0.3, 1e3])
def test_any_initial_step_size_is_soon_mended_in_many_variables(sigma0):
    """With positive weights alone, the sphere's value can fall by at most exp(-0.5 evaluations / n)."""
    n, budget = 400, 8000
    result = minimize(sphere, np.zeros(n), sigma0, batched=True, max_evals=budget, rng=0)
    distance = max(1, sigma0**2)
    assert result.fun < n * distance * np.exp(-0.55 * budget / n)


def test_the_cumulative_path_takes_over_along_a_sharp_ridge():
    result = minimize(lambda x: abs(x[0]) + 10 * np.linalg.norm(x[1:]), np.ones(40), 0.5, target=1e-6, rng=0)
    assert result.fun <= 1e-6


def test_a_second_ask_does_not_repeat_the_mirrored_pair():
    optimiser = CMAES(np.zeros(50), 1.0, rng=0)
    X = optimiser.ask()
    optimiser.tell(X, sphere(X))
    first, second = optimiser.ask(), optimiser.ask()
    np.testing.assert_allclose(first[-2:].mean(axis=0), optimiser.mean, atol=1e-12)
    assert len(np.unique(np.vstack([first, second]), axis=0)) == 2 * optimiser.popsize
