"""CMA-ES in plain NumPy: the oracle for the compiled generation step, and its benchmark baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np


def evaluate(fun: Callable[[np.ndarray], float], points: np.ndarray) -> np.ndarray:
    """The value of each row."""
    return np.apply_along_axis(fun, 1, points)


def limited_memory_steps(normals: np.ndarray, directions: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """LM-MA-ES's samples: each normal vector, stretched along one direction after another."""
    steps = normals
    for direction, rate in zip(directions, rates, strict=True):
        steps = (1 - rate) * steps + rate * np.outer(steps @ direction, direction)
    return steps


class Distribution:
    """Active CMA-ES with diagonal decoding, which decomposes its matrix every `period` generations.

    `constants` are those of `fastevo.es.engine.parameters`. `root` is the symmetric root, from `eigh`, unless
    `triangular` asks for the Cholesky factor that the engine samples through.
    """

    def __init__(
        self,
        mean: np.ndarray,
        sigma: float,
        constants: dict[str, Any],
        period: int = 1,
        triangular: bool = False,
    ) -> None:
        n = len(mean)
        self.mean, self.sigma, self.constants = mean.copy(), sigma, constants
        self.period, self.triangular = period, triangular
        self.scales, self.correlation, self.root = np.ones(n), np.eye(n), np.eye(n)
        self.sigma_path, self.scale_path, self.path = np.zeros((3, n))
        self.pending_steps, self.decay = np.zeros((n, n)), 1.0
        self.generation, self.condition = 0, 1.0
        self.mean_step, self.rank_gap = np.zeros(n), 0.0

    def points(self, normals: np.ndarray) -> np.ndarray:
        return self.mean + self.sigma * self.scales * (normals @ self.root)

    def _has_pair(self) -> bool:
        """Whether two-point adaptation is at work in the generation being updated."""
        return 1 < self.generation <= self.constants["two_point_generations"]

    def with_pair(self, normals: np.ndarray) -> np.ndarray:
        """The next generation's normals, with the mirrored pair in its last two rows if one is due."""
        if not 0 < self.generation < self.constants["two_point_generations"]:
            return normals
        forward = np.linalg.solve(self.root.T, self.mean_step)
        forward *= np.sqrt(len(self.mean)) / np.linalg.norm(forward)
        return np.vstack([normals[:-2], forward, -forward])

    def update(self, normals: np.ndarray, values: np.ndarray) -> None:
        k, n = self.constants, len(self.mean)
        self.generation += 1
        z = normals[np.argsort(values)]
        y = z @ self.root
        self.mean_step = mean_step = k["weights"] @ y
        self.mean += self.sigma * self.scales * mean_step

        def follow(path: np.ndarray, rate: float, step: np.ndarray) -> np.ndarray:
            return (1 - rate) * path + np.sqrt(rate * (2 - rate) * k["mueff"]) * step

        cs, cc, c1 = k["sigma_path_rate"], k["path_rate"], k["rank_one_rate"]
        self.sigma_path = follow(self.sigma_path, cs, k["weights"] @ z)
        length, fill = np.linalg.norm(self.sigma_path), 1 - (1 - cs) ** (2 * self.generation)
        h_sigma = float(length**2 / fill <= n * (2 + 4 / (n + 1)))
        change = cs / k["sigma_damping"] * (length / k["expected_length"] - np.sqrt(fill))
        if self._has_pair():
            forward, backward = np.argsort(np.argsort(values))[-2:]
            self.rank_gap += 0.3 * ((backward - forward) / (len(z) - 1) - self.rank_gap)
            change = self.rank_gap * (min(0.06 + len(z) / n, 0.25) + 0.25 * abs(self.rank_gap))
            h_sigma = float(self.rank_gap < 0.5)
        self.sigma *= np.exp(min(1, change))

        shares = np.where(np.arange(len(z)) < k["parents"], 1, n / (z**2).sum(axis=1))
        if (damping := max(1, np.sqrt(self.condition) - 1)) <= 100:
            self.scale_path = follow(self.scale_path, k["scale_path_rate"], h_sigma * mean_step)
            change = k["scale_rank_one_rate"] * (self.scale_path**2 - 1)
            change += k["scale_weights"] @ (shares[:, None] * y**2 - 1)
            half = np.clip(change / (4 * damping), -0.5, 0.5)
            self.scales *= (1 + half) / (1 - half)

        self.path = follow(self.path, cc, h_sigma * self.scales * mean_step)
        path = self.path / self.scales
        self.pending_steps += c1 * np.outer(path, path) + (k["rank_mu_weights"] * shares * y.T) @ y
        self.decay *= 1 - c1 * (1 - (1 - h_sigma) * cc * (2 - cc)) - k["rank_mu_weights"].sum()
        if self.generation % self.period == 0:
            self._decompose()

    def _decompose(self) -> None:
        matrix = self.decay * self.correlation + self.pending_steps
        stds = np.sqrt(np.diag(matrix))
        self.correlation, self.scales = matrix / np.outer(stds, stds), self.scales * stds
        self.pending_steps, self.decay = np.zeros_like(matrix), 1.0
        variances, axes = np.linalg.eigh(self.correlation)
        self.condition = variances[-1] / variances[0]
        self.root = np.linalg.cholesky(self.correlation).T if self.triangular else axes * np.sqrt(variances) @ axes.T


def minimize(
    fun: Callable[[np.ndarray], float],
    distribution: Distribution,
    target: float,
    max_evals: int,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Run until the target or the budget. Returns the best value and the number of evaluations."""
    shape = len(distribution.constants["weights"]), len(distribution.mean)
    best, evaluations = np.inf, 0
    while best > target and evaluations < max_evals:
        normals = distribution.with_pair(rng.standard_normal(shape))
        values = evaluate(fun, distribution.points(normals))
        distribution.update(normals, values)
        best, evaluations = min(best, values.min()), evaluations + len(values)
    return best, evaluations
