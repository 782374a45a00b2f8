"""The covariance models: full, separable and limited-memory."""

import math
from typing import Any

import numpy as np

from fastevo._native.blas import (
    PLAIN,
    TRANSPOSED,
    add_scaled,
    cholesky,
    dot,
    eigenvalues,
    multiply,
    set_scaled,
    solve_triangular,
)
from fastevo._native.jit import helper
from fastevo._native.struct import Array, Scalar
from fastevo._stored import Schema
from fastevo.es.engine.parameters import default_popsize
from fastevo.es.engine.random import fill_normal
from fastevo.es.engine.run import Run

LARGEST_FULL = 1000  # variables, beyond which "auto" takes the limited-memory model
_SMALLEST_LIMITED = 100  # variables, up to which "auto" takes the full model whatever the budget
_PANEL = 64  # columns a product: narrow panels skip the empty half of a triangle
_STALENESS = 2.0  # the factor is refreshed once n (c_1 + c_mu) generations add up to this
_ORTHOGONAL_UP_TO = 40  # variables; beyond, random directions are nearly orthogonal anyway
_SLOWEST_CHANGE = 0.02  # the least n (c_1 + c_mu) that the period allows for, which bounds the pool's memory
_LEAST_VARIANCE = 0.01  # that one refresh may leave of a variable's own
_FIRST_SHRINKAGE = 1e-15  # of the correlations of an indefinite matrix: about their rounding error
_LAST_SHRINKAGE = 1e6
_GUESS_NOISE = 0.01  # in the guesses at the extreme axes, over n
_ESTIMATE_INTERVAL = 3  # generations, at least, between two estimates of the condition number
_EIGENVALUE_WORK = 40  # numbers for each variable, enough for LAPACK's blocked reduction
# From the paper on LM-MA-ES: each direction's rates are those of the one before, over these.
_DIRECTION_RATE_RATIO = 4.0
_STRETCH_RATE_RATIO = 1.5
# Its rates assume many variables.
_FASTEST_DIRECTION_RATE = 0.5
_FASTEST_STRETCH_RATE = 1 / 20
_STRETCH_FACTOR = 0.4  # on c_d, tuned on ellipsoids and cigars: the paper's stretches too far along paths of noise


class Separable(Run):
    """Learns a scale for each variable and no correlations, in linear time and memory."""

    name = "separable"

    def needs_blas_hold(self) -> bool:
        return False

    def draw(self) -> None:
        self.random_state = fill_normal(self.normals, self.random_state)
        for row in range(self.popsize):
            set_scaled(self.steps[row], 1.0, self.normals[row])


class Full(Run):
    """Learns the whole correlation matrix, and samples through its Cholesky factor.

    The factor is refreshed every `period` generations. All the samples of a period come from one product,
    and all its updates are folded into the matrix by one more.
    """

    name = "full"
    schema = Run.schema + Schema("""
        period pool_size pending_capacity guess_count correlation factor path drawn pool_normals pool_steps
        pending_count pending_steps weighted_pending_steps decay axis_guesses next_estimate
    """)

    period = Scalar(int)
    pool_size = Scalar(int)
    pending_capacity = Scalar(int)
    guess_count = Scalar(int)
    correlation = Array("n", "n")  # C, upper triangle
    factor = Array("n", "n")  # U, with C = U.T @ U
    path = Array("n")  # p_c, times the scales
    drawn = Scalar(int)  # rows of the pool already used
    pool_normals = Array("pool_size", "n")
    pool_steps = Array("pool_size", "n")
    pending_count = Scalar(int)  # rows of `pending_steps` not yet folded in
    pending_steps = Array("pending_capacity", "n")
    weighted_pending_steps = Array("pending_capacity", "n")
    decay = Scalar(float)  # what the pending steps leave of the matrix
    axis_guesses = Array("guess_count", "n")  # guesses at the longest and shortest axis, and room for one more
    next_estimate = Scalar(int)

    @classmethod
    def model_extents(cls, n: int, popsize: int, values: dict[str, Any]) -> dict[str, int]:
        rate = values["rank_one_rate"] + values["rank_mu_weights"][: values["parents"]].sum()
        period = max(1, int(min(_STALENESS, n / 2) / max(n * rate, _SLOWEST_CHANGE)))
        return {
            "period": period,
            "pool_size": period * popsize,
            "pending_capacity": period * (popsize + 1),
            "guess_count": 3,
        }

    def reset_model(self) -> None:
        self.correlation.flat[:: self.n + 1] = self.factor.flat[:: self.n + 1] = 1.0
        self.drawn = self.pool_size
        self.decay = 1.0

    def set_shape(self, matrix: np.ndarray) -> None:
        """Make `matrix`, which must be positive definite, the covariance over `sigma ** 2`."""
        scales = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(scales, scales)
        factor = np.linalg.cholesky(correlation).T
        self.assign({"scales": scales, "correlation": correlation, "factor": factor})
        self.condition = float(np.linalg.cond(correlation))
        self.drawn = self.pool_size
        self.pending_count = 0
        self.decay = 1.0

    def copy_correlations(self, other: Full) -> None:
        """Begin with what another run has learned."""
        self.assign({name: getattr(other, name) for name in ("correlation", "factor", "condition", "axis_guesses")})

    def blas_is_due(self) -> bool:
        return self.drawn == self.pool_size or self.pending_count + self.popsize + 1 == self.pending_capacity

    def shape_matrix(self) -> np.ndarray:
        root = self.factor * self.scales
        return root.T @ root

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        return normals @ self.factor

    def draw(self) -> None:
        if self.drawn == self.pool_size:
            _fill_pool(self)
        first = self.drawn
        for row in range(self.popsize):
            set_scaled(self.normals[row], 1.0, self.pool_normals[first + row])
            set_scaled(self.steps[row], 1.0, self.pool_steps[first + row])
        self.drawn = first + self.popsize

    def whiten(self, vector: np.ndarray) -> None:
        solve_triangular(vector, self.factor, PLAIN)

    def marginals(self) -> np.ndarray:
        # Whitening by a triangular factor would make the scales depend on the order of the variables.
        return self.steps

    def learn(self, h_sigma: float) -> None:
        rate, first = self.path_rate, self.pending_count
        path, scales, mean_step, path_step = self.path, self.scales, self.mean_step, self.pending_steps[first]
        gain = h_sigma * math.sqrt(rate * (2 - rate) * self.mueff)
        for i in range(self.n):
            path[i] = (1 - rate) * path[i] + gain * scales[i] * mean_step[i]
            path_step[i] = path[i] / scales[i]
        set_scaled(self.weighted_pending_steps[first], self.rank_one_rate, path_step)
        forgotten = self.rank_one_rate * (1 - (1 - h_sigma) * rate * (2 - rate))
        for rank in range(self.popsize):
            step, weight = self.steps[self.order[rank]], self.rank_mu_weights[rank]
            set_scaled(self.pending_steps[first + 1 + rank], 1.0, step)
            set_scaled(self.weighted_pending_steps[first + 1 + rank], weight * self.shares[rank], step)
            forgotten += weight if self.shares[rank] > 0 else 0.0
        self.decay *= 1 - forgotten
        self.pending_count = first + 1 + self.popsize
        if self.pending_count == self.pending_capacity:
            _refresh_factor(self)
            if self.generation >= self.next_estimate:
                _estimate_condition(self)

    def measure_axes(self, out: np.ndarray) -> None:
        n, scales = self.n, self.scales
        matrix, variances = np.empty((n, n)), self.scale_change
        for i in range(n):
            for j in range(i, n):
                matrix[i, j] = self.correlation[i, j] * scales[i] * scales[j]
        eigenvalues(matrix, variances, np.empty(_EIGENVALUE_WORK * n))
        for i in range(out.size):
            out[i] = math.sqrt(abs(variances[i * (n - 1) // max(out.size - 1, 1)]))


@helper
def _fill_pool(run: Full) -> None:
    normals = run.pool_normals
    run.random_state = fill_normal(normals, run.random_state)
    if run.n <= _ORTHOGONAL_UP_TO:
        _orthogonalise(run)
    for start in range(0, run.n, _PANEL):
        end = min(start + _PANEL, run.n)
        multiply(normals[:, :end], PLAIN, run.factor[:end, start:end], PLAIN, run.pool_steps[:, start:end], 0.0)
    run.drawn = 0


@helper
def _orthogonalise(run: Full) -> None:
    """Make each generation's directions orthogonal, n at a time. Every row stays standard normal."""
    normals, squares = run.pool_normals, run.shares
    for first in range(0, run.pool_size, run.popsize):
        for row in range(run.popsize):
            squares[row] = dot(normals[first + row], normals[first + row])
        for block in range(0, run.popsize, run.n):
            end = min(block + run.n, run.popsize)
            for row in range(block, end):
                pivot = normals[first + row]
                inverse_square = 1 / dot(pivot, pivot)
                for later in range(first + row + 1, first + end):
                    add_scaled(normals[later], -dot(normals[later], pivot) * inverse_square, pivot)
                set_scaled(pivot, math.sqrt(squares[row] * inverse_square), pivot)


@helper
def _refresh_factor(run: Full) -> None:
    """Fold the pending steps into the matrix, move its diagonal into the scales, and factorise it."""
    n, matrix, factor, inverse_stds = run.n, run.correlation, run.factor, run.scale_change
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        weighted, pending_steps = run.weighted_pending_steps[:, :end], run.pending_steps[:, start:end]
        multiply(weighted, TRANSPOSED, pending_steps, PLAIN, matrix[:end, start:end], run.decay)
    run.pending_count = 0
    run.decay = 1.0
    run.drawn = run.pool_size
    for i in range(n):
        std = math.sqrt(max(matrix[i, i], _LEAST_VARIANCE))
        run.scales[i] *= std
        inverse_stds[i] = 1 / std
    # Should the matrix have lost definiteness, shrink its correlations ever harder until it is regained.
    shrinkage = 0.0
    while shrinkage < _LAST_SHRINKAGE:
        for i in range(n):
            row, copy, others = matrix[i, i:], factor[i, i:], inverse_stds[i:]
            own = others[0] / (1 + shrinkage)
            for j in range(row.size):
                copy[j] = row[j] = row[j] * own * others[j]
            copy[0] = row[0] = others[0] = 1.0
        if cholesky(factor):
            break
        shrinkage = max(10 * shrinkage, _FIRST_SHRINKAGE)


@helper
def _estimate_condition(run: Full) -> None:
    """Take one step of power iteration towards each extreme eigenvalue, in place of a decomposition."""
    axis_guesses, n = run.axis_guesses, run.n
    longest, shortest = axis_guesses[0], axis_guesses[1]
    # A little of a random direction starts the iteration, and lets it follow axes that turn.
    add_scaled(longest, _GUESS_NOISE / n, run.pool_normals[0])
    add_scaled(shortest, _GUESS_NOISE / n, run.pool_normals[1])
    squares = dot(longest, longest) * dot(shortest, shortest)
    multiply(axis_guesses[:1, :n], PLAIN, run.factor[:n, :n], TRANSPOSED, axis_guesses[2:, :n], 0.0)
    multiply(axis_guesses[2:, :n], PLAIN, run.factor[:n, :n], PLAIN, axis_guesses[:1, :n], 0.0)
    solve_triangular(shortest, run.factor, PLAIN)
    solve_triangular(shortest, run.factor, TRANSPOSED)
    stretch, inverse_stretch = math.sqrt(dot(longest, longest)), math.sqrt(dot(shortest, shortest))
    set_scaled(longest, 1 / stretch, longest)
    set_scaled(shortest, 1 / inverse_stretch, shortest)
    run.condition = max(stretch * inverse_stretch / math.sqrt(squares), 1.0)
    run.next_estimate = run.generation + _ESTIMATE_INTERVAL


class LimitedMemory(Run):
    """LM-MA-ES (Loshchilov, Glasmachers and Beyer 2017): stretches samples along O(log n) evolution paths."""

    name = "limited"
    schema = Run.schema + Schema("memory directions direction_rates stretch_rates")

    memory = Scalar(int)
    directions = Array("memory", "n")  # M
    direction_rates = Array("memory")  # c_c
    stretch_rates = Array("memory")  # c_d
    overlaps = Array("memory", "memory", scratch=True)  # M @ M.T
    amounts = Array("popsize", "memory", scratch=True)  # of each direction in each step
    direction_amounts = Array("memory", scratch=True)

    @classmethod
    def model_extents(cls, n: int, popsize: int, values: dict[str, Any]) -> dict[str, int]:
        return {"memory": default_popsize(n)}

    def reset_model(self) -> None:
        ages = np.arange(self.memory)
        self.direction_rates[:] = min(self.popsize / self.n, _FASTEST_DIRECTION_RATE) / _DIRECTION_RATE_RATIO**ages
        first_rate = _STRETCH_FACTOR * min(1 / self.n, _FASTEST_STRETCH_RATE)
        self.stretch_rates[:] = first_rate / _STRETCH_RATE_RATIO**ages

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        steps = normals
        for direction, rate in zip(self.directions, self.stretch_rates, strict=True):
            steps = (1 - rate) * steps + rate * np.outer(steps @ direction, direction)
        return steps

    def draw(self) -> None:
        # The paper applies the stretches in turn. Tracking only each direction's amount needs three products.
        self.random_state = fill_normal(self.normals, self.random_state)
        multiply(self.directions, PLAIN, self.directions, TRANSPOSED, self.overlaps, 0.0)
        multiply(self.normals, PLAIN, self.directions, TRANSPOSED, self.amounts, 0.0)
        # How far a direction is itself stretched says how strong the correlations are.
        direction_amounts, overlaps = self.direction_amounts, self.overlaps[1]
        set_scaled(direction_amounts, 1.0, overlaps)
        kept = _stretch(self, direction_amounts)
        self.condition = (1 + dot(direction_amounts, overlaps) / (kept * overlaps[1] + 1e-300)) ** 2
        for row in range(self.popsize):
            set_scaled(self.steps[row], _stretch(self, self.amounts[row]), self.normals[row])
        multiply(self.amounts, PLAIN, self.directions, PLAIN, self.steps, 1.0)

    def whiten(self, vector: np.ndarray) -> None:
        for j in range(self.memory - 1, -1, -1):
            direction, rate = self.directions[j], self.stretch_rates[j]
            along = rate * dot(vector, direction) / (1 - rate + rate * dot(direction, direction))
            add_scaled(vector, -along, direction)
            set_scaled(vector, 1 / (1 - rate), vector)

    def learn(self, h_sigma: float) -> None:
        for j in range(self.memory):
            direction, rate = self.directions[j], self.direction_rates[j]
            set_scaled(direction, 1 - rate, direction)
            add_scaled(direction, h_sigma * math.sqrt(self.mueff * rate * (2 - rate)), self.mean_normal)


@helper
def _stretch(run: LimitedMemory, amounts: np.ndarray) -> float:
    """Turn a vector's products with the directions into their amounts in its image. Returns its own."""
    kept = 1.0
    for j in range(run.memory):
        rate = run.stretch_rates[j]
        amounts[j] = rate * (kept * amounts[j] + dot(amounts[:j], run.overlaps[j]))
        set_scaled(amounts[:j], 1 - rate, amounts)
        kept *= 1 - rate
    return kept


MODELS: dict[str, type[Run]] = {model.name: model for model in (Full, Separable, LimitedMemory)}


def model_depends_on_budget(n: int) -> bool:
    return _SMALLEST_LIMITED < n <= LARGEST_FULL


def model_for_budget(n: int, max_evals: float) -> str:
    """A full matrix takes some n² evaluations to overtake the limited-memory model, and far more time for each."""
    return Full.name if max_evals >= n * n else LimitedMemory.name


def choose_model(name: str, n: int) -> type[Run]:
    if name == "auto":
        return Full if n <= LARGEST_FULL else LimitedMemory
    if name not in MODELS:
        raise ValueError(f"model must be 'auto' or one of {sorted(MODELS)}, not {name!r}")
    if name == Full.name and n > 10 * LARGEST_FULL:
        raise ValueError(f"model='full' takes up to {10 * LARGEST_FULL} variables, not {n}: use 'limited'")
    return MODELS[name]
