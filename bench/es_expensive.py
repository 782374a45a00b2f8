"""pycma's surrogate method, and two model fits from outside BBOB."""

import warnings

import cma
import numpy as np
from scipy.integrate import odeint

from bench import es_bbob


def lq_cma(fun, x0, sigma, options):
    with warnings.catch_warnings(action="ignore"):
        cma.fmin_lq_surr2(fun, x0, sigma, options | {"verbose": -9}, restarts=9)


def lq(fun, box, budget, seed):
    rng = np.random.default_rng(seed)
    lq_cma(fun, lambda: rng.uniform(-4, 4, len(box["bounds"])), 2, {"maxfevals": budget, "seed": seed + 1})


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
