"""The generation step that all covariance models share: `sample`, then `update`.

Between the two, the caller fills `run.keys`. Only their order matters to the distribution.
"""

import math

import numpy as np

from fastevo._native.blas import add_scaled, dot, set_scaled
from fastevo._native.jit import helper, jit
from fastevo.es.engine.run import Run
from fastevo.es.engine.step_size import adapt_step_size, place_mirrored_pair
from fastevo.es.engine.termination import check_termination, record_values

# Factors on sigma, tuned on terraced objectives.
_WIDENING = 1.25  # for each generation on a plateau
_NARROWING = 0.5  # on going back to a better region
_MOST_SCALE_DAMPING = 100  # beyond this the scales would hardly move, and their update is skipped
_MOST_SCALE_CHANGE = 0.5  # half the logarithm of a scale's factor, to second order
# These keep everything finite for a caller who carries on long after a stop.
_SIGMA_RANGE = 1e140  # about its initial value
_STD_RANGE = 1e155
_LONGEST_STEP = 1e100


@jit
def sample(run: Run) -> int:
    """Draw a population into the first n columns of `run.points`, in search coordinates."""
    run.draw()
    if run.pair_is_due:
        place_mirrored_pair(run)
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
        normal[i] = step[i] = min(max(ratio, -_LONGEST_STEP), _LONGEST_STEP)
    run.whiten(normal)
    square = dot(normal, normal)
    run.is_injected[row] = is_injected or square == 0
    if is_injected:
        clip = min(1.0, (math.sqrt(n) + 2 * n / (n + 2)) / math.sqrt(square))
        set_scaled(step, clip, step)
        set_scaled(normal, clip, normal)


@jit
def update(run: Run) -> int:
    """Rank the population by `run.keys`, adapt the distribution, and return whether a stop or a review is due."""
    run.generation += 1
    run.is_sampled = 0
    rank_rows(run.keys, run.order)
    record_values(run)
    if not run.flat_generations:
        _recombine(run)
        h_sigma, growth = adapt_step_size(run)
        _adapt_scales(run, h_sigma)
        run.learn(h_sigma)
        if run.keys[run.order[run.popsize // 2]] <= run.best:
            growth = max(growth, _WIDENING)  # most samples share the best plateau
    elif run.keys[0] <= run.best:
        growth = _WIDENING  # equal values teach nothing: look further afield
    else:
        growth = _NARROWING  # the search has lost a better region than this plateau: go back and look closer
        set_scaled(run.mean, 1.0, run.best_position)
    _resize(run, growth)
    run.stop = check_termination(run)
    return int(run.stop != 0 or run.generation == run.next_review)


@helper
def rank_rows(values: np.ndarray, order: np.ndarray) -> None:
    """Shell-sort the rows by value, with failures last. `np.argsort` takes seconds to compile."""
    for row in range(values.size):
        values[row] = values[row] if abs(values[row]) < math.inf else math.inf
        order[row] = row
    gap = 1
    while 9 * gap + 13 < values.size:  # Knuth's gaps, up to a third of the length
        gap = 3 * gap + 1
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
    mean, scales, mean_step, mean_normal = run.mean, run.scales, run.mean_step, run.mean_normal
    for i in range(run.n):
        mean_step[i] = mean_normal[i] = 0.0
    weight_squares = 0.0
    for rank in range(run.popsize):
        row, weight = run.order[rank], run.weights[rank]
        normal = run.normals[row]
        if rank < run.parents:
            run.shares[rank] = 1.0
        elif run.is_injected[row]:
            run.shares[rank] = 0.0  # a bad step that the distribution did not produce says nothing about it
            continue
        else:
            run.shares[rank] = run.n / dot(normal, normal)  # a bad step counts at a standard length
        add_scaled(mean_step, weight, run.steps[row])
        add_scaled(mean_normal, weight, normal)
        weight_squares += weight * weight
    run.mueff = 1 / weight_squares
    sigma = run.sigma
    for i in range(run.n):
        mean[i] += sigma * scales[i] * mean_step[i]


@helper
def _adapt_scales(run: Run, h_sigma: float) -> None:
    """Diagonal decoding (Akimoto and Hansen 2020), damped once the model has learned strong correlations."""
    damping = max(1.0, math.sqrt(run.condition) - 1)
    if damping > _MOST_SCALE_DAMPING:
        return
    path, change, scales, marginals = run.scale_path, run.scale_change, run.scales, run.marginals()
    rate = run.scale_path_rate
    gain = h_sigma * math.sqrt(rate * (2 - rate) * run.mueff)
    for i in range(run.n):
        path[i] *= 1 - rate
        change[i] = 0.0
    rank_one = expected = run.scale_rank_one_rate
    for rank in range(run.popsize):
        marginal = marginals[run.order[rank]]
        if run.shares[rank] == 0:
            continue
        weight = run.scale_weights[rank] * run.shares[rank]
        pull = gain * run.weights[rank]
        expected += run.scale_weights[rank]
        for i in range(run.n):
            change[i] += weight * marginal[i] * marginal[i]
            path[i] += pull * marginal[i]
    for i in range(run.n):
        half = (change[i] + rank_one * path[i] * path[i] - expected) / (4 * damping)
        half = min(max(half, -_MOST_SCALE_CHANGE), _MOST_SCALE_CHANGE)
        scales[i] *= (1 + half) / (1 - half)  # exp(2 half) to second order, and it vectorises


@helper
def _resize(run: Run, growth: float) -> None:
    """Change sigma, and keep each standard deviation within its limits."""
    sigma = min(max(run.sigma * growth, run.initial_sigma / _SIGMA_RANGE), run.initial_sigma * _SIGMA_RANGE)
    run.sigma = sigma
    scales, floors, ceilings = run.scales, run.min_stds, run.max_stds
    for i in range(run.n):
        scales[i] = min(max(scales[i], max(floors[i], 1 / _STD_RANGE) / sigma), min(ceilings[i], _STD_RANGE) / sigma)
