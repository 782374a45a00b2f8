"""A leader's own memory, and its accounts of time and work."""

from typing import Any, NamedTuple

import numpy as np

from fastevo._native.atomics import perf_counter
from fastevo._native.bare import bare_helper
from fastevo.svm.dual.kkt import Variables
from fastevo.svm.dual.newton import FreeSetFactor

PREPARATION, SELECTION, KERNEL_VALUES, SMO_STEPS, GRADIENT_UPDATES = range(5)

STATE = np.dtype(
    [
        # SolverLimits.
        ("leader", "i8"),  # the place in the job queue, or -1 for a thread that only helps
        ("max_steps", "i8"),
        ("max_block", "i8"),
        ("usual_block", "i8"),  # the most in a round without a Newton step
        ("deadline", "f8"),
        ("seconds_per_value", "f8", 2),  # by precision
        ("first_precision", "i8"),
        ("input_epsilon", "f8"),  # of the narrow precision, if it rounds rows to integers
        ("avoids_check", "?"),  # whether to bound errors by the cached values, which they are in proportion to
        ("shrinking", "?"),
        ("symmetric", "?"),  # whether the kernel matrix is known to be
        ("has_weight_vector", "?"),
        ("stored", "?"),  # whether the cache comes filled, with a row and a column for each row of the data
        # The program in hand.
        ("precision", "i8"),
        ("caching", "?"),  # whether the row cache serves the active variables
        ("traced", "?"),
        ("cache_columns", "i8"),
        ("groups", "i8"),
        ("steps", "i8"),
        ("depth", "i8"),  # of the active set
        ("block_size", "i8"),
        ("block_limit", "i8"),  # on a working set that is not in place
        ("spread", "f8"),  # how many violators there are to choose from, for each that is chosen
        ("gap", "f8"),
        ("work_since_progress", "i8"),  # since a gap last halved, in steps on a small working set
        ("steps_since_newton", "i8"),
        ("gradient_error_bound", "f8"),  # times a row's sensitivity. It only grows.
        ("narrow_travel", "f8"),  # all changes applied in the narrow precision since the last check, by sensitivity
        ("gap_noise_floor", "f8"),  # the error that even float64 leaves in a gap
        ("linear_noise_floor", "f8"),  # the linear term's part of that
        # Totals.
        ("rounds", "i8"),
        ("trace_length", "i8"),
        ("values", "i8", 2),  # kernel values computed, by precision
        ("seconds", "f8", 5),  # by phase
        ("phase_start", "f8"),
        ("next_signal_check", "f8"),
        ("padding", "u1", 64),  # keeps states on separate cache lines
    ],
    align=True,
)
ACTIVE_SET = np.dtype([("start", "i8"), ("stop", "i8"), ("goal", "f8"), ("best_gap", "f8")], align=True)


class SolverWorkspace(NamedTuple):
    state: np.ndarray  # one STATE record
    sensitivity: np.ndarray  # of each row's kernel values to rounding
    variables: Variables
    active_sets: np.ndarray  # ACTIVE_SET records, which cut the next two arrays into runs
    listed: np.ndarray  # each active set's variables, in order
    saved: np.ndarray  # their multipliers when it began
    chosen: np.ndarray  # the working set
    chosen_saved: np.ndarray
    members: np.ndarray  # MEMBER records
    smo_vectors: np.ndarray  # float64, or twice as many float32
    newton: FreeSetFactor
    slots: np.ndarray  # for each of the cache's columns, its row there or -1
    trace: np.ndarray  # (entries, 3): time, gap and active variables, of the first program only


@bare_helper
def add_phase_time(state: Any, phase: int) -> None:
    """Book the time since the last call to a phase."""
    now = perf_counter()
    state.seconds[phase] += now - state.phase_start
    state.phase_start = now


@bare_helper
def list_rows(variables: Variables, listed: np.ndarray, out: np.ndarray) -> int:
    """The rows behind the listed variables, and their count. Neighbours with the same row share an entry."""
    count = 0
    last_row = -1
    for variable in listed:
        row = variables.rows[variable]
        out[np.uint64(count)] = row
        count += row != last_row  # no branch to mispredict
        last_row = row
    return count
