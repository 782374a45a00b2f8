"""COCO's measure: the percentage of 51 targets that a search reaches within so many evaluations a variable."""

import contextlib

import cma
import cocoex
import ioh
import numpy as np

from fastevo import minimize

TARGETS = np.logspace(2, -8, 51)
SEPARABLE = 5  # BBOB's first functions


class Solved(Exception):
    """Ends a search that has nothing more to gain."""


def fastevo(fun, box, budget, seed, **options):
    """It starts anywhere in the inner 80% of the bounds, since the centre is special in some functions."""
    lower, upper = np.transpose(box["bounds"])
    x0 = lower + (upper - lower) * np.random.default_rng(seed).uniform(0.1, 0.9, len(lower))
    minimize(fun, x0, max_evals=budget, rng=seed, **box, **options)


def expensive(fun, box, budget, seed):
    fastevo(fun, box, budget, seed, expensive=True)


def bipop(fun, box, budget, seed):
    """The same engine without the portfolio."""
    fastevo(fun, box, budget, seed, restarts=10**6)


def pycma(fun, box, budget, seed):
    rng = np.random.default_rng(seed)
    options = {"maxfevals": budget, "verbose": -9, "seed": seed + 1}
    cma.fmin2(fun, lambda: rng.uniform(-4, 4, len(box["bounds"])), 2, options, restarts=9)


def bbob(function, n, instance):
    """The objective, its least value, and the arguments that describe its variables."""
    problem = cocoex.BareProblem("bbob", function, n, instance)
    return problem, problem.best_value(), {"bounds": [(-5, 5)] * n}


def mixint(function, n, instance):
    """Four fifths of the variables are integers. The least value is that of BBOB's function, scaled."""
    suite = cocoex.Suite("bbob-mixint", f"instances:{instance}", f"dimensions:{n} function_indices:{function}")
    problem = suite.get_problem(0)
    box = {
        "bounds": list(zip(problem.lower_bounds, problem.upper_bounds, strict=True)),
        "integrality": np.arange(n) < problem.number_of_integer_variables,
    }
    return lambda x, _owner=suite: problem(x), problem._best_value, box


def many_affine(function, n, instance):
    """MA-BBOB: weighted mixtures of BBOB's functions, with the optimum anywhere in the box."""
    problem = ioh.problem.ManyAffine(24 * instance + function, n)
    return problem, problem.optimum.y, {"bounds": [(-5, 5)] * n}


def errors_of(solve, problem, budget, seed):
    """How far above the optimum each evaluation was, in order."""
    objective, optimum, box = problem
    errors = []

    def fun(x):
        value = objective(x)
        errors.append(value - optimum)
        if errors[-1] <= TARGETS[-1] or len(errors) == budget:
            raise Solved
        return value

    with contextlib.suppress(Solved):
        solve(fun, box, budget, seed)
    return np.array(errors)


def scores(solve, suite, n, instances, budgets):
    """Percentages, with a row for each of 24 functions and a column for each budget."""
    table = np.zeros((24, len(budgets)))
    for function in range(1, 25):
        for instance in instances:
            errors = errors_of(solve, suite(function, n, instance), budgets[-1] * n, 100 * instance + function)
            table[function - 1] += [(errors[: budget * n].min() <= TARGETS).mean() for budget in budgets]
    return 100 * table / len(instances)
