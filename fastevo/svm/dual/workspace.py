"""A leader's own memory, and its accounts of time and work."""

from typing import Any, NamedTuple

import numpy as np

from fastevo._native.atomics import abandon, atomic_read, check_signals, perf_counter
from fastevo._native.bare import bare_helper
from fastevo.svm.dual import jobs
from fastevo.svm.dual.jobs import Bench, claim_item, post_job
from fastevo.svm.dual.kkt import Variables
from fastevo.svm.dual.newton import Face
from fastevo.svm.dual.smo import Block

PREPARATION, SELECTION, KERNEL_VALUES, SMO_STEPS, GRADIENT_UPDATES = range(5)
EPSILON_32, EPSILON_64 = 2.0**-24, 2.0**-53
FLOOR = 3 * EPSILON_64  # times a gradient's typical rounding error in epsilons, gives the error of a gap
SECONDS_A_CACHED_VALUE = 1e-10
SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1

LEDGER = np.dtype(
    [
        # Settings.
        ("leader", "i8"),  # the row of the board, or -1 for a thread that only helps
        ("max_steps", "i8"),
        ("max_block", "i8"),
        ("usual_block", "i8"),  # the most in a round without a Newton step
        ("deadline", "f8"),
        ("seconds_a_value", "f8"),
        ("shrinking", "?"),
        ("float32", "?"),  # whether the kernel allows it
        ("linear", "?"),
        ("stored", "?"),  # whether the cache comes filled, with a row and a column for each row of the data
        # The program in hand.
        ("wide", "?"),  # whether kernel values are float64 by now
        ("caching", "?"),  # whether the row cache serves the active variables
        ("cache_columns", "i8"),
        ("groups", "i8"),
        ("steps", "i8"),
        ("depth", "i8"),
        ("block_size", "i8"),
        ("spread", "f8"),  # how many violators there are to choose from, for each that is chosen
        ("gap", "f8"),
        ("effort", "i8"),  # since a gap last halved, in steps on a small working set
        ("creep", "i8"),  # steps since the last Newton step
        ("drift", "f8"),  # times a row's sensitivity, bounds the rounding error in its gradient
        ("floor", "f8"),  # the error that even float64 leaves in a gradient
        ("least_floor", "f8"),  # the linear term's part of that
        # Totals.
        ("rounds", "i8"),
        ("traced", "i8"),
        ("values", "i8", 2),  # kernel values computed in float32 and in float64
        ("seconds", "f8", 5),  # by phase
        ("since", "f8"),
        ("next_signal_check", "f8"),
        ("padding", "u1", 64),  # keeps ledgers on separate cache lines
    ],
    align=True,
)
LEVEL = np.dtype([("start", "i8"), ("stop", "i8"), ("goal", "f8"), ("best_gap", "f8")], align=True)


class Desk(NamedTuple):
    ledger: np.ndarray  # one LEDGER record
    sensitivity: np.ndarray  # of each row's kernel values to rounding
    variables: Variables
    levels: np.ndarray  # LEVEL records, which cut the next two arrays into runs
    listed: np.ndarray  # each level's variables, in order
    saved: np.ndarray  # their multipliers when the level began
    chosen: np.ndarray  # the working set
    chosen_saved: np.ndarray
    members: np.ndarray  # MEMBER records
    narrow: Block
    wide: Block
    face: Face
    slots: np.ndarray  # for each of the cache's columns, its row there or -1
    trace: np.ndarray  # (entries, 3): time, gap and active variables, of the first program only


@bare_helper
def charge(ledger: Any, phase: int) -> None:
    """Book the time since the last call to a phase."""
    now = perf_counter()
    ledger.seconds[phase] += now - ledger.since
    ledger.since = now


@bare_helper
def run_job(bench: Bench, ledger: Any, kind: int, wide: bool, shape: tuple[int, int]) -> None:
    """Post a job and see it through, with whichever threads help."""
    computes = kind <= jobs.CACHE_ALL
    cost = ledger.seconds_a_value if kind <= jobs.PROJECTION else SECONDS_A_CACHED_VALUE
    items = post_job(bench.board, ledger.leader, kind, wide, shape, cost)
    while atomic_read(bench.board.counters[ledger.leader], jobs.FINISHED) < items:
        if atomic_read(bench.board.signals, jobs.CANCELLED):
            abandon()
        if perf_counter() > ledger.next_signal_check:
            check_signals()
            ledger.next_signal_check = perf_counter() + SECONDS_BETWEEN_SIGNAL_CHECKS
        claim_item(bench, ledger.leader)
    ledger.values[1 if wide else 0] += computes * shape[0] * shape[1] // (2 if kind == jobs.CACHE_ALL else 1)
