"""Contenders for expensive objectives, their BBOB figures, and two model fits from outside BBOB."""

import time
import warnings

import cma
import numpy as np
from scipy.integrate import odeint

from bench import es_bbob

SEPARABLE = 5  # BBOB's first functions


def fastevo(fun, n, budget, seed):
    es_bbob.fastevo(fun, n, budget, seed, x0=np.random.default_rng(seed).uniform(-4, 4, n), expensive=True)


def fastevo_from_centre(fun, n, budget, seed):
    es_bbob.fastevo(fun, n, budget, seed, expensive=True)


def lq_cma(fun, x0, sigma, options):
    with warnings.catch_warnings(action="ignore"):
        cma.fmin_lq_surr2(fun, x0, sigma, options | {"verbose": -9}, restarts=9)


def lq(fun, n, budget, seed):
    rng = np.random.default_rng(seed)
    lq_cma(fun, lambda: rng.uniform(-4, 4, n), 2, {"maxfevals": budget, "seed": seed + 1})


def trials(solve, n, instances, budget=1000):
    """For each function and instance, the errors in order. Also the processor time an evaluation."""
    start = time.process_time()
    errors = [[es_bbob.errors_of(solve, f, n, instance, budget * n) for instance in instances] for f in range(1, 25)]
    return errors, (time.process_time() - start) / sum(len(trial) for row in errors for trial in row)


def shares(errors, n, budgets=es_bbob.BUDGETS):
    """Percentages of the targets reached, with a row for each function and a column for each budget."""
    reached = [[[trial[: b * n].min() <= es_bbob.TARGETS for b in budgets] for trial in row] for row in errors]
    return 100 * np.mean(reached, axis=(1, 3))


def running_times(errors):
    """For each function, all evaluations over the trials that reached 1e-8. NaN if none did."""
    solved = np.array([sum(trial[-1] <= es_bbob.TARGETS[-1] for trial in row) for row in errors])
    return np.array([sum(map(len, row)) for row in errors]) / np.where(solved, solved, np.nan)


def evaluation_ratio(errors, others):
    """The geometric mean of the ratio of running times, over the functions that both solve."""
    return float(np.exp(np.nanmean(np.log(running_times(errors) / running_times(others)))))


def predator_and_prey():
    """Four rates and two initial populations of Lotka and Volterra's equations, from 42 noisy counts."""
    times, truth = np.linspace(0, 10, 21), np.array([1.1, 0.4, 0.1, 0.4, 10, 5])

    def counts(p):
        return odeint(lambda y, _: [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])], p[4:], times)

    data = counts(truth) + 0.1 * np.random.default_rng(0).standard_normal((len(times), 2))
    return (
        lambda p: ((counts(p) - data) ** 2).sum(),
        truth,
        [(0.1, 2), (0.05, 1), (0.02, 0.5), (0.1, 1), (2, 20), (1, 9)],
    )


def spectrum():
    """The height, place and width of three overlapping peaks, by least absolute deviations: not smooth."""
    grid, truth = np.linspace(0, 10, 200), np.array([3, 3, 0.6, 2, 4.5, 0.9, 1, 7.5, 0.4])

    def curve(p):
        return (p[::3] / (1 + ((grid[:, None] - p[1::3]) / p[2::3]) ** 2)).sum(axis=1)

    data = curve(truth) + 0.02 * np.random.default_rng(0).standard_t(2, len(grid))
    return lambda p: abs(curve(p) - data).sum(), truth, [(0, 5), (0, 10), (0.1, 2)] * 3


def evaluations_to_fit(solve, problem, seed, budget=10_000):
    """Until a fit is as good as the true parameters, from a random start in the unit cube. Infinite if never."""
    loss, truth, bounds = problem()
    (lower, upper), goal, count = np.transpose(bounds), loss(truth), 0

    def fun(unit):
        nonlocal count
        count, value = count + 1, loss(lower + unit * (upper - lower))
        if value <= goal or count > budget:
            raise es_bbob.Solved
        return value

    try:
        solve(fun, np.random.default_rng(seed).uniform(0.1, 0.9, len(truth)), 2 * budget, seed + 1)
    except es_bbob.Solved:
        return count if count <= budget else np.inf
    return np.inf
