import time

import cmaes
import numpy as np
import pytest

from fastevo import minimize


def noisy_sphere(seed, noise=1.0):
    rng = np.random.default_rng(seed)
    return lambda X: 5 + ((X - 1) ** 2).sum(axis=-1) + noise * rng.standard_normal(X.shape[:-1])


def error(x):
    return np.sum((x - 1) ** 2)


def solve(seed, **options):
    return minimize(noisy_sphere(seed), np.zeros(4), 1.0, **{"noisy": True, "batched": True, "rng": seed} | options)


def test_it_is_as_accurate_as_cmaes_and_far_beyond_the_plain_search():
    def peer(seed):
        fun, optimiser = noisy_sphere(seed), cmaes.CMA(np.zeros(4), 1.0, seed=seed, lr_adapt=True)
        for _ in range(4000 // optimiser.population_size):
            X = np.array([optimiser.ask() for _ in range(optimiser.population_size)])
            optimiser.tell(list(zip(X, fun(X), strict=True)))
        return error(optimiser.mean)

    ours, plain = (np.median([error(solve(s, max_evals=4000, noisy=on).x) for s in range(15)]) for on in (True, False))
    assert ours < 2.5 * np.median([peer(seed) for seed in range(9)]) and ours < plain / 4


def test_the_value_is_unbiased_and_its_error_is_honest():
    results = [solve(seed, max_evals=1000) for seed in range(100)]
    scores = [(result.fun - 5 - error(result.x)) / result.fun_error for result in results]
    assert abs(np.mean(scores)) < 0.35 and 0.75 < np.std(scores) < 1.3
    assert all(np.array_equal(result.x, result.mean) for result in results)


@pytest.mark.parametrize("budget", [1, 2, 9, 50, 777])
def test_the_budget_is_a_hard_cap(budget):
    fun, seen = noisy_sphere(0), []
    result = minimize(lambda x: seen.append(x) or fun(x), np.zeros(4), noisy=True, max_evals=budget, rng=0)
    assert result.nfev == len(seen) == budget and np.array_equal(seen[-1], result.x) and np.isfinite(result.fun)


def test_luck_does_not_meet_the_target():
    assert solve(0, target=4, max_evals=5000).stop == ["maxfevals"]
    result = solve(0, target=5.5, max_evals=50_000)
    assert result.stop == ["ftarget"] and result.success and error(result.x) < 0.5 and result.nfev < 10_000


def test_without_a_budget_it_ends_when_progress_does():
    result = solve(0)
    assert result.stop == ["tolnoise"] and result.success and error(result.x) < 0.05


@pytest.mark.parametrize("noise", [100, 1e4])
def test_noise_that_hides_the_slope_is_no_success(noise):
    for seed in range(4):
        result = minimize(noisy_sphere(seed, noise), np.zeros(4), noisy=True, batched=True, rng=seed)
        assert not result.success or error(result.x) < error(np.zeros(4)) / 4


def test_without_noise_it_converges():
    result = minimize(noisy_sphere(0, noise=0), np.zeros(4), noisy=True, rng=0)
    assert result.success and error(result.x) < 1e-9 and result.fun_error < 1e-14


def test_values_that_are_only_wins_and_losses():
    rng = np.random.default_rng(0)
    result = minimize(
        lambda x: rng.random() > 0.9 * np.exp(-error(x)), [0, 0], 1.0, noisy=True, max_evals=10_000, rng=0
    )
    assert error(result.x) < 0.05 and result.nfev == 10_000


@pytest.mark.parametrize("options", [{"model": "separable"}, {"integrality": [1, 0, 0, 1], "bounds": [(-3, 1)] * 4}])
def test_other_models_and_spaces(options):
    assert error(solve(0, max_evals=20_000, **options).x) < 0.1


@pytest.mark.parametrize("options", [{"callback": lambda result: result.nit == 30}, {"timeout": 0.05}])
def test_an_interrupted_run_is_valued_too(options):
    fun = noisy_sphere(0, noise=1e-3)
    result = minimize(lambda x: time.sleep(1e-4) or fun(x), np.zeros(4), noisy=True, rng=0, **options)
    assert result.stop == list(options) and result.fun == pytest.approx(5 + error(result.x), abs=5e-3)


def test_restarts_are_refused():
    with pytest.raises(ValueError, match="one run"):
        solve(0, restarts=2)


@pytest.mark.parametrize("seed", range(4))
def test_pass_or_fail_values_lead_to_the_most_passes(seed):
    def chance(x):
        return np.exp(-((x - 1) ** 2).sum())

    rng = np.random.default_rng(seed)
    result = minimize(lambda x: float(rng.random() > chance(x)), np.zeros(3), 1, noisy=True, max_evals=10_000, rng=seed)
    assert chance(result.x) > 0.9
