"""The generation step that all covariance models share: `sample`, then `update`.

Between the two, the caller fills `run.keys`. Only their order matters to the distribution.
"""

import math

import numpy as np

from fastevo._native.blas import add_scaled, dot, set_scaled
from fastevo._native.jit import helper, jit
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import check_termination, record_values

_WIDENING = 1.25  # of sigma, for each generation on a plateau


@jit
def sample(run: Run) -> int:
    """Draw a population into the first n columns of `run.points`, in search coordinates."""
    run.draw()
    mean, stds = run.mean, run.sampled_stds
    set_scaled(stds, run.sigma, run.scales)
    for row in range(run.popsize):
        point, step = run.points[row], run.steps[row]
        for i in range(mean.size):
            point[i] = mean[i] + stds[i] * step[i]
        run.is_injected[row] = 0
    run.is_sampled = 1
    run.evaluated = 0
    return 0


@jit
def set_step(run: Run, row: int, position: np.ndarray, is_injected: bool) -> None:
    """Make a position the step of a row.

    If the distribution did not produce it, the step is clipped to a plausible length (Hansen 2011).
    """
    step, normal, n = run.steps[row], run.normals[row], run.n
    for i in range(n):
        ratio = (position[i] - run.mean[i]) / (run.sigma * run.scales[i])
        normal[i] = step[i] = min(max(ratio, -1e100), 1e100)
    run.whiten(normal)
    square = dot(normal, normal)
    run.is_injected[row] = is_injected or square == 0
    if is_injected:
        clip = min(1.0, (math.sqrt(n) + 2 * n / (n + 2)) / math.sqrt(square))
        set_scaled(step, clip, step)
        set_scaled(normal, clip, normal)


@jit
def update(run: Run) -> int:
    """Rank the population by `run.keys`, adapt the distribution, and return `run.stop`."""
    run.generation += 1
    run.is_sampled = 0
    rank_rows(run.keys, run.order)
    record_values(run)
    if not run.flat_generations:
        _recombine(run)
        h_sigma, growth = _follow_sigma_path(run)
        _adapt_scales(run, h_sigma)
        run.learn(h_sigma)
        if run.keys[run.order[run.popsize // 2]] <= run.best:
            growth = max(growth, _WIDENING)  # most samples share the best plateau
    elif run.keys[0] <= run.best:
        growth = _WIDENING  # equal values teach nothing: look further afield
    else:
        growth = 0.5  # the search has lost a better region than this plateau: go back and look closer
        set_scaled(run.mean, 1.0, run.best_position)
    _resize(run, growth)
    run.stop = check_termination(run)
    return run.stop


@helper
def rank_rows(values: np.ndarray, order: np.ndarray) -> None:
    """Shell-sort the rows by value, with failures last. `np.argsort` takes seconds to compile."""
    gap = 1
    for row in range(values.size):
        values[row] = values[row] if abs(values[row]) < math.inf else math.inf
        order[row] = row
        gap = 3 * gap + 1 if 9 * gap + 12 < row else gap
    while gap:
        for end in range(gap, values.size):
            row, place = order[end], end
            while place >= gap and values[order[place - gap]] > values[row]:
                order[place] = order[place - gap]
                place -= gap
            order[place] = row
        gap //= 3


@helper
def _recombine(run: Run) -> None:
    """Move the mean, and decide each step's share in the covariance updates."""
    mean, scales, mean_step, mean_normal, sigma = (
        run.mean,
        run.scales,
        run.mean_step,
        run.mean_normal,
        run.sigma,
    )
    for i in range(run.n):
        mean_step[i] = mean_normal[i] = 0.0
    for rank in range(run.popsize):
        row = run.order[rank]
        normal = run.normals[row]
        if rank < run.parents:
            add_scaled(mean_step, run.weights[rank], run.steps[row])
            add_scaled(mean_normal, run.weights[rank], normal)
            run.shares[rank] = 1.0
        else:
            # A bad step counts at a standard length, and not at all if the distribution did not produce it.
            run.shares[rank] = 0.0 if run.is_injected[row] else run.n / dot(normal, normal)
    for i in range(run.n):
        mean[i] += sigma * scales[i] * mean_step[i]


@helper
def _follow_sigma_path(run: Run) -> tuple[float, float]:
    """Cumulative step-size adaptation. Returns h_sigma and the factor on sigma."""
    rate, path = run.sigma_path_rate, run.sigma_path
    set_scaled(path, 1 - rate, path)
    add_scaled(path, math.sqrt(rate * (2 - rate) * run.mueff), run.mean_normal)
    run.sigma_path_fill = fill = (1 - rate) * (1 - rate) * run.sigma_path_fill + rate * (2 - rate)
    square = dot(path, path)
    h_sigma = 1.0 if square <= fill * run.n * (2 + 4 / (run.n + 1)) else 0.0
    change = rate / run.sigma_damping * (math.sqrt(square) / run.expected_length - math.sqrt(fill))
    return h_sigma, math.exp(min(change, 1.0))


@helper
def _adapt_scales(run: Run, h_sigma: float) -> None:
    """Diagonal decoding (Akimoto and Hansen 2020), damped once the model has learned strong correlations."""
    damping = max(1.0, math.sqrt(run.condition) - 1)
    if damping > 100:
        return
    rate, path, change, scales = run.scale_path_rate, run.scale_path, run.scale_change, run.scales
    gain, marginals = h_sigma * math.sqrt(rate * (2 - rate) * run.mueff), run.marginals()
    for i in range(run.n):
        path[i] *= 1 - rate
        change[i] = 0.0
    rank_one = expected = run.scale_rank_one_rate
    for rank in range(run.popsize):
        marginal = marginals[run.order[rank]]
        weight, pull = run.scale_weights[rank] * run.shares[rank], gain * run.weights[rank]
        expected += run.scale_weights[rank] if run.shares[rank] > 0 else 0.0
        for i in range(run.n):
            change[i] += weight * marginal[i] * marginal[i]
            path[i] += pull * marginal[i]
    for i in range(run.n):
        half = (change[i] + rank_one * path[i] * path[i] - expected) / (4 * damping)
        half = min(max(half, -0.5), 0.5)
        scales[i] *= (1 + half) / (1 - half)  # exp(2 half) to second order, and it vectorises


@helper
def _resize(run: Run, growth: float) -> None:
    """Change sigma, and keep each standard deviation within its limits."""
    # The outer limits keep everything finite for a caller who carries on long after a stop.
    run.sigma = sigma = min(max(run.sigma * growth, 1e-140 * run.initial_sigma), 1e140 * run.initial_sigma)
    scales, floors, ceilings = run.scales, run.min_stds, run.max_stds
    for i in range(run.n):
        scales[i] = min(max(scales[i], max(floors[i], 1e-155) / sigma), min(ceilings[i], 1e155) / sigma)
