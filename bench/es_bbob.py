"""The BBOB score: the percentage of 51 targets reached within 10n, 100n and 1000n evaluations, averaged."""

import contextlib

import cma
import cocoex
import numpy as np

from fastevo import minimize

TARGETS = np.logspace(2, -8, 51)
BUDGETS = np.array([10, 100, 1000])  # times n


class Solved(Exception):
    """Ends a search that has nothing more to gain."""


def fastevo(fun, n, budget, seed, **options):
    minimize(fun, bounds=[(-5, 5)] * n, max_evals=budget, rng=seed, **options)


def fastevo_from_random_start(fun, n, budget, seed):
    fastevo(fun, n, budget, seed, x0=np.random.default_rng(seed).uniform(-4, 4, n))


def pycma(fun, n, budget, seed):
    rng = np.random.default_rng(seed)
    options = {"maxfevals": budget, "verbose": -9, "seed": seed + 1}
    cma.fmin2(fun, lambda: rng.uniform(-4, 4, n), 2, options, restarts=9)


def errors_of(solve, function, n, instance, budget=None):
    """How far above the optimum each evaluation was, in order."""
    problem = cocoex.BareProblem("bbob", function, n, instance)
    optimum, errors, budget = problem.best_value(), [], budget or int(BUDGETS[-1] * n)

    def fun(x):
        value = problem(x)
        errors.append(value - optimum)
        if errors[-1] <= TARGETS[-1] or len(errors) == budget:
            raise Solved
        return value

    with contextlib.suppress(Solved):
        solve(fun, n, budget, 100 * instance + function)
    return np.array(errors)


def scores(solve, n, instances=range(1, 6)):
    """Percentages, with a row for each function and a column for each budget."""
    table = np.zeros((24, len(BUDGETS)))
    for function in range(1, 25):
        for instance in instances:
            errors = errors_of(solve, function, n, instance)
            table[function - 1] += [(errors[: budget * n].min() <= TARGETS).mean() for budget in BUDGETS]
    return 100 * table / len(instances)
