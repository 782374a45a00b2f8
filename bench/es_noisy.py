"""Noisy objectives, and each contender's final mean on them."""

import cmaes
import cocoex
import numpy as np

from bench.es_bbob import TARGETS
from fastevo import minimize

N, START, SIGMA = 10, 3.0, 2.0
_SCALES = np.logspace(0, 6, N)
PROBLEMS = {  # each has a minimum of zero, and takes a row for each point
    "sphere": lambda X: (X * X).sum(axis=-1),
    "ellipsoid": lambda X: (X * X) @ _SCALES,
    "rastrigin": lambda X: (X * X + 10 - 10 * np.cos(2 * np.pi * X)).sum(axis=-1),
}
# Those of COCO's noisy functions that are a BBOB function with Gaussian, uniform and Cauchy noise, by the first of
# each three. BBOB then gives the noiseless value.
NOISELESS = {101: 1, 104: 8, 107: 1, 110: 8, 113: 7, 119: 14, 122: 17, 128: 21}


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


def coco_errors(solve, budget, instance=1):
    """The noiseless error at the returned point, by function. The start is moved to the centre."""
    suite, errors = cocoex.Suite("bbob-noisy", f"instances:{instance}", f"dimensions:{N}"), {}
    for problem in suite:
        number = problem.id_function
        if base := NOISELESS.get(number - (number - 101) % 3):
            x = solve(lambda X, problem=problem: np.array([problem(x - START) for x in X]), budget, instance)
            noiseless = cocoex.BareProblem("bbob", base, N, instance)
            errors[number] = noiseless(x - START) - noiseless.best_value()
    return errors


def coco_score(errors):
    """The percentage of COCO's targets that these errors meet."""
    return float(100 * np.mean(np.array(list(errors.values()))[:, None] <= TARGETS))
