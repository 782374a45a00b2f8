"""Step-size adaptation: cumulative, and by two points while a run in many variables is young.

The cumulative path (Hansen's tutorial) needs about n generations to mend a wrong step size. Two mirrored samples along
the mean's last shift (Akimoto and Hansen 2016) need a few, whatever n is. But they favour the greedy step, which
shrinks to nothing along a sharp ridge, so the path takes over once it has had time to fill.
"""

import math

from fastevo._native.blas import add_scaled, dot, set_scaled
from fastevo._native.jit import helper
from fastevo.es.engine.run import Run

_MOST_LOG_GROWTH = 1.0  # of sigma in one generation, as in pycma
_RANK_GAP_RATE = 0.3  # c_sigma of Akimoto and Hansen (2016)
_RANK_GAP_STALL = 0.5  # above this the steps are far too short, and the paths stall; from the same paper
# The gain on the rank gap, tuned on rotated functions and small networks. It is low while the gap is small, so that
# noise moves sigma little, but enough to follow convergence, whose rate is about popsize / n.
_LEAST_GAIN = 0.06
_MOST_STEADY_GAIN = 0.25
_GAIN_PER_GAP = 0.25


@helper
def place_mirrored_pair(run: Run) -> None:
    """Make the last two rows steps of a typical length, with and against the mean's last shift."""
    forward, backward = run.popsize - 2, run.popsize - 1
    normal = run.normals[forward]
    set_scaled(normal, 1.0, run.mean_step)
    run.whiten(normal)
    factor = math.sqrt(run.n / dot(normal, normal))
    set_scaled(normal, factor, normal)
    set_scaled(run.normals[backward], -1.0, normal)
    set_scaled(run.steps[forward], factor, run.mean_step)
    set_scaled(run.steps[backward], -factor, run.mean_step)
    run.pair_is_due = 0


@helper
def adapt_step_size(run: Run) -> tuple[float, float]:
    """Returns h_sigma, which is 0 while the paths should stall and otherwise 1, and the factor on sigma."""
    rate, path = run.sigma_path_rate, run.sigma_path
    set_scaled(path, 1 - rate, path)
    add_scaled(path, math.sqrt(rate * (2 - rate) * run.mueff), run.mean_normal)
    fill = (1 - rate) * (1 - rate) * run.sigma_path_fill + rate * (2 - rate)
    run.sigma_path_fill = fill
    forward, backward = run.popsize - 2, run.popsize - 1
    if run.normals[forward, 0] == -run.normals[backward, 0] and run.generation <= run.two_point_generations:
        # The pair is there: no other point has taken the place of either.
        gap = 0
        for rank in range(run.popsize):
            if run.order[rank] == backward:
                gap += rank
            elif run.order[rank] == forward:
                gap -= rank
        run.rank_gap += _RANK_GAP_RATE * (gap / (run.popsize - 1) - run.rank_gap)
        steady_gain = min(_LEAST_GAIN + run.popsize / run.n, _MOST_STEADY_GAIN)
        change = run.rank_gap * (steady_gain + _GAIN_PER_GAP * abs(run.rank_gap))
        is_steady = run.rank_gap < _RANK_GAP_STALL
    else:
        square = dot(path, path)
        change = rate / run.sigma_damping * (math.sqrt(square) / run.expected_length - math.sqrt(fill))
        is_steady = square <= fill * run.n * (2 + 4 / (run.n + 1))
    run.pair_is_due = run.generation < run.two_point_generations and run.mean_step[0] != 0
    return 1.0 if is_steady else 0.0, math.exp(min(change, _MOST_LOG_GROWTH))
