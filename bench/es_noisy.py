"""Noisy objectives, and each contender's final mean on them."""

import cmaes
import numpy as np

from fastevo import minimize

N, START, SIGMA = 10, 3.0, 2.0
_SCALES = np.logspace(0, 6, N)
PROBLEMS = {  # each has a minimum of zero, and takes a row for each point
    "sphere": lambda X: (X * X).sum(axis=-1),
    "ellipsoid": lambda X: (X * X) @ _SCALES,
    "rastrigin": lambda X: (X * X + 10 - 10 * np.cos(2 * np.pi * X)).sum(axis=-1),
}


def with_noise(fun, seed):
    rng = np.random.default_rng(seed)
    return lambda X: fun(X) + rng.standard_normal(len(X))


def fastevo(fun, budget, seed, noisy=True):
    return minimize(fun, np.full(N, START), SIGMA, max_evals=budget, batched=True, noisy=noisy, rng=seed).x


def fastevo_unaware(fun, budget, seed):
    return fastevo(fun, budget, seed, noisy=False)


def cmaes_lra(fun, budget, seed):
    optimiser = cmaes.CMA(np.full(N, START), SIGMA, seed=seed, lr_adapt=True)
    for _ in range(budget // optimiser.population_size):
        X = np.array([optimiser.ask() for _ in range(optimiser.population_size)])
        optimiser.tell(list(zip(X, fun(X), strict=True)))
    return optimiser.mean


def error(solve, name, budget, seeds=range(5)):
    """The median noiseless value at the returned point."""
    fun = PROBLEMS[name]
    return float(np.median([fun(solve(with_noise(fun, seed), budget, seed)) for seed in seeds]))
