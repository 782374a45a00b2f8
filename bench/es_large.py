"""Problems in hundreds and thousands of variables, and the evaluations needed to match pycma's diagonal mode.

Each problem takes a row for each point. None has its optimum near the start.
"""

import cma
import numpy as np
from scipy.fft import dct

from fastevo import minimize

BUDGET = 10_000


def _shifted(fun, n, rotated=False):
    """`fun` about a random optimum. The rotation is a cosine transform of the variables with random signs."""
    rng = np.random.default_rng(n)
    optimum, signs = rng.standard_normal(n), rng.choice([-1.0, 1.0], n)
    if rotated:
        return lambda X: fun(dct(signs * (X - optimum), norm="ortho")), np.zeros(n), 0.5
    return lambda X: fun(X - optimum), np.zeros(n), 0.5


def sphere(n):
    return _shifted(lambda Z: (Z * Z).sum(axis=1), n)


def ellipsoid(n, rotated=False):
    curvatures = np.logspace(0, 6, n)
    return _shifted(lambda Z: (Z * Z) @ curvatures, n, rotated)


def rotated_ellipsoid(n):
    return ellipsoid(n, rotated=True)


def rotated_rosenbrock(n):
    def rosenbrock(Z):
        head = Z[:, :-1]
        return (100 * (head * head + 2 * head - Z[:, 1:]) ** 2 + head * head).sum(axis=1)

    return _shifted(rosenbrock, n, rotated=True)


def rotated_cone(n):
    return _shifted(lambda Z: abs(Z).sum(axis=1), n, rotated=True)


def rotated_rastrigin(n):
    return _shifted(lambda Z: (Z * Z + 10 - 10 * np.cos(2 * np.pi * Z)).sum(axis=1), n, rotated=True)


def _layers(X, inputs, outputs):
    """The two weight matrices that each row holds."""
    hidden = X.shape[1] // (inputs + outputs)
    first, second = np.split(X[:, : hidden * (inputs + outputs)], [hidden * inputs], axis=1)
    return first.reshape(-1, inputs, hidden) / inputs**0.5, second.reshape(-1, hidden, outputs) / hidden**0.5


def network(n):
    """The squared error of a network with one hidden layer, on 48 examples of a smooth function."""
    rng = np.random.default_rng(n)
    inputs = rng.standard_normal((48, 19))
    targets = np.sin(inputs[:, :1] * inputs[:, 1:2]) + np.tanh(inputs[:, 2:5].sum(axis=1, keepdims=True))

    def loss(X):
        first, second = _layers(X, 19, 1)
        return ((np.maximum(inputs @ first, 0) @ second - targets) ** 2).mean(axis=(1, 2))

    return loss, rng.standard_normal(n), 0.1


def controller(n):
    """The cost of a network that steers a chain of four coupled pendulums to rest with two motors."""
    rng = np.random.default_rng(n)
    starts = rng.uniform(-1, 1, (3, 8))
    springs = np.eye(4, k=1) + np.eye(4, k=-1) - np.eye(4)
    motors = np.eye(4)[[0, 3]]

    def cost(X):
        first, second = _layers(X, 8, 2)
        angles, speeds = np.split(np.tile(starts, (len(X), 1, 1)), 2, axis=2)
        total = np.zeros(len(X))
        for _ in range(12):
            torques = np.tanh(np.maximum(np.concatenate([angles, speeds], axis=2) @ first, 0) @ second)
            speeds = speeds + 0.3 * (angles @ springs - np.sin(angles) + torques @ motors)
            angles = angles + 0.3 * speeds
            total += (angles**2 + speeds**2).sum(axis=(1, 2))
        return total

    return cost, 0.3 * rng.standard_normal(n), 0.1


PROBLEMS = [
    sphere,
    ellipsoid,
    rotated_ellipsoid,
    rotated_rosenbrock,
    rotated_cone,
    rotated_rastrigin,
    network,
    controller,
]


def pycma_value(fun, x0, sigma0, seed=1):
    """The best value of pycma's diagonal mode within the budget."""
    optimiser = cma.CMAEvolutionStrategy(x0, sigma0, {"CMA_diagonal": True, "seed": seed, "verbose": -9})
    while optimiser.countevals < BUDGET:
        X = optimiser.ask()
        optimiser.tell(X, fun(np.array(X)).tolist())
    return optimiser.result.fbest


def evaluation_ratio(fun, x0, sigma0, value, seed=1):
    """The evaluations that `minimize` takes to reach `value`, over the budget. Infinite beyond three budgets."""
    result = minimize(fun, x0, sigma0, batched=True, target=value, max_evals=3 * BUDGET, rng=seed)
    return result.nfev / BUDGET if result.fun <= value else np.inf
